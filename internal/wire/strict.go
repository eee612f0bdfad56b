package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// Decode reads a client's parameters, and refuses any that the primitive does not have.
func (p Primitive[In, Out]) Decode(params json.RawMessage) (in In, err error) {
	err = decodeStrictly(p.Name, params, &in)
	return in, err
}

func decodeStrictly(method string, params json.RawMessage, in any) error {
	if len(params) == 0 {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(params))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(in)
	if err == nil {
		return nil
	}
	names := fieldNames(reflect.TypeOf(in).Elem())
	hint := "it takes no parameters"
	if len(names) > 0 {
		hint = "its parameters are " + strings.Join(names, ", ")
	}
	problem := strings.TrimPrefix(err.Error(), "json: ")
	if quoted, ok := strings.CutPrefix(problem, "unknown field "); ok {
		name, _ := strconv.Unquote(quoted)
		if problem = "unknown parameter " + quoted; policy.Closest(name, names) != "" {
			hint = "did you mean " + policy.Closest(name, names) + "?"
		}
	} else if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		problem = wrong.Field[strings.LastIndexByte(wrong.Field, '.')+1:] + " cannot be a JSON " + wrong.Value
	}
	return fault.New(fault.Invalid, "%s: %.200s", method, problem).WithHint("%s", hint)
}

// Has reports whether the primitive has a parameter of that name.
func (p Primitive[In, Out]) Has(name string) bool {
	return slices.Contains(fieldNames(reflect.TypeFor[In]()), name)
}

func fieldNames(t reflect.Type) (names []string) {
	if t.Kind() != reflect.Struct {
		return nil
	}
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			names = append(names, name)
		}
	}
	return names
}
