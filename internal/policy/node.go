package policy

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/tailscale/hujson"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// node is a value in a policy file that knows where it stands.
type node struct {
	src   source
	path  string // such as "limits.memory"; empty for the whole file
	value hujson.Value
}

// reader checks a value and stores it.
type reader func(node) error

// key is a name that an object may have. Its value is a section if keys is set,
// goes to read if that is set, and is otherwise ignored.
type key struct {
	name string
	keys []key
	read reader
}

func (n node) errorf(format string, args ...any) *fault.Error {
	message := fmt.Sprintf(format, args...)
	if n.path != "" {
		message = n.path + ": " + message
	}
	return n.src.errorAt(n.value.StartOffset, "%s", message)
}

// locate puts the position of n in front of err, which may be nil.
func (n node) locate(err error) error {
	if err == nil {
		return nil
	}
	return n.errorf("%v", err).WithHint("%s", fault.From(err).Hint)
}

func (n node) wrongType(want string) *fault.Error {
	found := "null"
	switch n.value.Value.Kind() {
	case '{':
		found = "an object"
	case '[':
		found = "a list"
	case '"':
		found = "a string"
	case '0':
		found = "a number"
	case 't', 'f':
		found = "a boolean"
	}
	return n.errorf("expected %s, found %s", want, found).WithHint("write %s here", want)
}

// literal returns the source of a string, number, boolean or null, or else nil.
func (n node) literal() hujson.Literal {
	literal, _ := n.value.Value.(hujson.Literal)
	return literal
}

func (n node) text() (string, error) {
	if n.value.Value.Kind() != '"' {
		return "", n.wrongType("a string")
	}
	return n.literal().String(), nil
}

func (n node) child(name string, value hujson.Value) node {
	if n.path != "" {
		name = n.path + "." + name
	}
	return node{n.src, name, value}
}

// member returns the value of a key, if n is an object that has it.
func (n node) member(name string) (node, bool) {
	if object, ok := n.value.Value.(*hujson.Object); ok {
		for _, member := range object.Members {
			if (node{value: member.Name}).literal().String() == name {
				return n.child(name, member.Value), true
			}
		}
	}
	return node{}, false
}

// each reads every element of a list.
func (n node) each(read reader) error {
	list, ok := n.value.Value.(*hujson.Array)
	if !ok {
		return n.wrongType("a list").WithHint("put the entries in [ ], even if there is only one")
	}
	for _, element := range list.Elements {
		if err := read(node{n.src, n.path, element}); err != nil {
			return err
		}
	}
	return nil
}

// object reads an object that has some of the keys, each at most once.
func (n node) object(keys []key) error {
	object, ok := n.value.Value.(*hujson.Object)
	if !ok {
		return n.wrongType("an object")
	}
	seen := make([]bool, len(keys))
	for _, member := range object.Members {
		label := node{n.src, n.path, member.Name}
		name := label.literal().String()
		i := slices.IndexFunc(keys, func(k key) bool { return k.name == name })
		if i < 0 && n.src.warn != nil {
			n.src.warn(unknownKey(label, keys))
			continue
		} else if i < 0 {
			return unknownKey(label, keys)
		}
		if seen[i] {
			return label.errorf("key %q appears twice", name).WithHint("keep one of them, or join the two")
		}
		seen[i] = true

		var err error
		switch value := n.child(name, member.Value); {
		case keys[i].keys != nil:
			err = value.object(keys[i].keys)
		case keys[i].read != nil:
			err = keys[i].read(value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// stringList appends to a list the strings that pass check.
func stringList(to *[]string, check func(string) error) reader {
	return func(list node) error {
		return list.each(func(n node) error {
			entry, err := n.text()
			if err != nil {
				return err
			}
			*to = append(*to, entry)
			return n.locate(check(entry))
		})
	}
}

func boolean(to *bool) reader {
	return func(n node) error {
		if kind := n.value.Value.Kind(); kind != 't' && kind != 'f' {
			return n.wrongType("true or false")
		}
		*to = n.literal().Bool()
		return nil
	}
}

func integer(to *int, least, most int) reader {
	return func(n node) error {
		if n.value.Value.Kind() != '0' {
			return n.wrongType("a whole number")
		}
		number, err := strconv.ParseFloat(string(n.literal()), 64)
		if err != nil || number != math.Trunc(number) || number < float64(least) || number > float64(most) {
			return n.errorf("%.40s is out of range", string(n.literal())).
				WithHint("use a whole number from %d to %d", least, most)
		}
		*to = int(number)
		return nil
	}
}

// quantity reads a number, or a string that may carry a unit.
func quantity[T any](to *T, parse func(string) (T, error)) reader {
	return func(n node) (err error) {
		if kind := n.value.Value.Kind(); kind != '"' && kind != '0' {
			return n.wrongType("a string or a number")
		}
		*to, err = parse(n.literal().String())
		return n.locate(err)
	}
}

// list appends to a list what parse makes of each number or string.
func list[T any](to *[]T, parse func(string) (T, error)) reader {
	return func(entries node) error {
		return entries.each(func(n node) error {
			*to = append(*to, *new(T))
			return quantity(&(*to)[len(*to)-1], parse)(n)
		})
	}
}

// unavailable accepts a key only while it asks for nothing.
func unavailable(why, hint string) reader {
	return func(n node) error {
		empty := false
		switch value := n.value.Value.(type) {
		case *hujson.Array:
			empty = len(value.Elements) == 0
		case *hujson.Object:
			empty = len(value.Members) == 0
		case hujson.Literal:
			empty = slices.Contains([]string{"false", "null", "0", `""`}, string(value))
		}
		if empty {
			return nil
		}
		return n.errorf("%s", why).WithHint("%s", hint)
	}
}

// unknownKey explains a key that is not among those of its object. The likely
// spelling is part of the message, which some callers show without the hint.
func unknownKey(label node, siblings []key) error {
	name := label.literal().String()
	var near, all []string
	for _, k := range siblings {
		near = append(near, k.name)
	}
	home := map[string]string{}
	format := label.src.format
	if format == nil {
		format = new(merger).keys()
	}
	for _, top := range format {
		all, home[top.name] = append(all, top.name), "at the top level"
		for _, k := range top.keys {
			all, home[k.name] = append(all, k.name), "under "+top.name
			if name == top.name+"."+k.name {
				return label.errorf("unknown key %q", name).WithHint("write %q: {%q: ...}", top.name, k.name)
			}
		}
	}
	if place, ok := home[name]; ok {
		return label.errorf("key %q belongs %s", name, place).WithHint("move it there")
	}
	if likely := Closest(name, near); likely != "" {
		return label.errorf("unknown key %.80q, probably %q", name, likely).WithHint("correct the spelling")
	}
	if likely := Closest(name, all); likely != "" {
		return label.errorf("unknown key %.80q, probably %q, which belongs %s", name, likely, home[likely]).
			WithHint("correct the spelling and move it there")
	}
	return label.errorf("unknown key %.80q", name).WithHint("remove it, or make it a // comment")
}
