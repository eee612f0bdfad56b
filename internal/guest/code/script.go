package code

import "strings"

// readScript reads statements of JavaScript or TypeScript.
func (s *source) readScript(sc scope) {
	for i := sc.from; i < sc.to; {
		at := span{first: i, head: s.afterDecorators(i)}
		for i = at.head; among(s.word(i), "export default declare abstract async") || s.word(i) == "const" && s.word(i+1) == "enum"; {
			i = s.afterDecorators(i + 1)
		}
		next := 0
		if i < sc.to {
			next = s.scriptDeclaration(sc, at, i)
		}
		if next == 0 {
			next = s.scriptOther(sc, at.first)
		}
		i = next
	}
}

// scriptOther looks for declarations in the brackets of a statement that is none, and returns its end.
func (s *source) scriptOther(sc scope, i int) int {
	for {
		if among(s.word(i), "{ ( [") {
			s.enter(s.readScript, i, sc.parent, false)
		}
		if i = s.after(i); i >= sc.to || among(s.word(i-1), "; }") || s.startsStatement(i) {
			return i
		}
	}
}

// scriptDeclaration returns the end of the declaration whose keyword is at an index, or 0 if it is none.
func (s *source) scriptDeclaration(sc scope, at span, i int) (next int) {
	named := s.isName(i+1) && !s.tokens[i+1].fresh && i+1 < sc.to
	switch keyword, name := s.word(i), s.word(i+1); {
	case keyword == "function" || keyword == "class":
		if name == "*" {
			name = s.word(i + 2)
		}
		if among(name, "( < { extends implements") {
			if name = "default"; s.word(i-1) != "default" && s.word(i-2) != "default" {
				return 0
			}
		}
		return s.scriptValue(sc, at, name, i, false)
	case named && among(keyword, "interface enum namespace module"):
		if at.body, at.next = s.scriptBody(i+1, sc.to); keyword == "interface" {
			s.declare(sc.parent, name, kindInterface, at)
		} else if keyword == "enum" {
			s.declare(sc.parent, name, kindClass, at)
		} else {
			s.enter(s.readScript, at.body, join(sc.parent, name), false)
		}
		return at.next
	case named && keyword == "type" && s.word(s.afterAngles(i+2, sc.to)) == "=":
		at.body, at.next = s.afterAngles(i+2, sc.to), s.scriptEnd(i, sc.to, false)
		s.declare(sc.parent, name, kindType, at)
		return at.next
	case named && among(keyword, "const let var"):
		return s.scriptValue(sc, at, name, s.assigned(i+2, sc.to), true)
	case s.word(i-1) == "default" && i > at.head:
		return s.scriptValue(sc, at, "default", i, true)
	}
	// An assignment to a property, such as exports.f or C.prototype.f.
	owner := ""
	for ; s.isName(i) && s.word(i+1) == "."; i += 2 {
		if s.word(i) == "prototype" {
			sc.members = true
		} else if !among(s.word(i), "module exports this") && len(owner) < maxShown {
			owner = join(owner, s.word(i))
		}
	}
	if !s.isName(i) || s.word(i-1) != "." || s.word(i+1) != "=" {
		return 0
	} else if owner != "" {
		sc.parent = join(sc.parent, owner)
	}
	return s.scriptValue(sc, at, s.word(i), i+2, true)
}

// assigned returns where the value of a variable or a field starts, after any type, or else the scope's end.
func (s *source) assigned(i, to int) int {
	if !among(s.word(i), "= : !") {
		return to
	}
	for end := s.scriptEnd(i, to, true); i < end; i = s.after(i) {
		if s.word(i) == "=" {
			return i + 1
		}
	}
	return to
}

// scriptValue declares the function or class at an index, or the methods of the object there, and returns
// the declaration's end. That is 0 if it is none of these. If it is an expression, more may follow its body.
func (s *source) scriptValue(sc scope, at span, name string, i int, expression bool) (next int) {
	if s.word(i) == "async" && s.word(i+1) != "=>" {
		i++
	}
	if i >= sc.to {
		return 0
	}
	kind, read, arrow := sc.function(), s.readScript, s.arrow(i, sc.to)
	switch {
	case s.word(i) == "{":
		s.enter(s.readObject, i, join(sc.parent, name), true)
		return s.scriptEnd(i, sc.to, true)
	case s.word(i) == "class":
		kind, read = kindClass, s.readClass
		fallthrough
	case s.word(i) == "function":
		at.body, at.next = s.scriptBody(i, sc.to)
	case arrow > 0:
		at.body = arrow + 1
	default:
		return 0
	}
	if expression {
		at.next = s.scriptEnd(at.body, sc.to, true)
	}
	if s.declare(sc.parent, name, kind, at); s.word(at.body) == "{" {
		s.enter(read, at.body, join(sc.parent, name), kind == kindClass)
	}
	return at.next
}

// arrow returns the index of the => of the function that starts at an index, or 0.
func (s *source) arrow(i, to int) int {
	if i = s.afterAngles(i, to); s.word(i) != "(" && !s.isName(i) {
		return 0
	}
	if i = s.after(i); s.word(i) == ":" && s.word(i-1) == ")" {
		for end := s.scriptEnd(i, to, true); i < end && s.word(i) != "=>"; {
			i = s.afterAngles(s.after(i), to)
		}
	}
	if i >= to || s.word(i) != "=>" {
		return 0
	}
	return i
}

func (s *source) readClass(sc scope)  { s.readMembers(sc, false) }
func (s *source) readObject(sc scope) { s.readMembers(sc, true) }

func (s *source) readMembers(sc scope, object bool) {
	for i := sc.from; i < sc.to; {
		at := span{first: i, head: s.afterDecorators(i)}
		for i = at.head; among(s.word(i), "public private protected static readonly abstract override declare async accessor get set *") &&
			!among(s.word(i+1), "( < = : ; , ? ! }"); {
			i++
		}
		if i >= sc.to {
			return
		}
		rest := min(s.after(i), sc.to)
		name := strings.Trim(s.text[s.tokens[i].start:s.tokens[rest-1].end], `"'`)
		if s.word(rest) == "?" {
			rest++
		}
		switch {
		case among(s.word(i), "; , {"): // or a static block
			at.next = s.after(i)
		case s.word(s.afterAngles(rest, sc.to)) == "(":
			at.body, at.next = s.scriptBody(rest, sc.to)
			s.declare(sc.parent, name, kindMethod, at)
			s.enter(s.readScript, at.body, join(sc.parent, name), false)
		case object && s.word(rest) == ":":
			at.next = s.scriptValue(sc, at, name, rest+1, true)
		case !object:
			at.next = s.scriptValue(sc, at, name, s.assigned(rest, sc.to), true)
		}
		if at.next == 0 {
			at.next = s.scriptEnd(i, sc.to, true)
		}
		i = max(at.next, i+1)
	}
}

// scriptBody returns the block of the function or class whose signature is at an index, and the
// index after that. If it has none, both are its end.
func (s *source) scriptBody(i, to int) (body, next int) {
	for start := i; i < to; i = s.after(i) {
		switch i = s.afterAngles(i, to); {
		case i >= to:
		case s.word(i) == "{" && !among(s.word(i-1), ": | & ? => extends keyof is readonly"): // or else it is a type
			return i, s.after(i)
		case s.word(i) == ";":
			return i, i + 1
		case i > start && s.startsStatement(i):
			return i - 1, i
		}
	}
	return to, to
}

// scriptEnd returns the end of the statement or, with commas, of the list's item that is at an index.
func (s *source) scriptEnd(i, to int, commas bool) int {
	angles := 0
	for i = s.after(i); i < to && s.word(i-1) != ";" && !s.startsStatement(i); i = s.after(i) {
		switch s.word(i) {
		case "<":
			if s.tokens[i].start == s.tokens[i-1].end || among(s.word(i-1), "= :") { // and so no comparison
				angles++
			}
		case ">":
			angles = max(angles-1, 0)
		case ",":
			if commas && angles == 0 {
				return i
			}
		}
	}
	return min(i, to)
}

// startsStatement reports whether a line break before a token stands for a semicolon.
func (s *source) startsStatement(i int) bool {
	last, word := s.word(i-1), s.word(i)
	switch {
	case !s.tokens[i].fresh, among(word, ". , ? : = => | & + - / % < > == ( extends implements as satisfies instanceof in"):
		return false
	case word == "*": // a generator, unless a space follows
		return i+1 < len(s.tokens) && s.tokens[i+1].start == s.tokens[i].end
	case last == ">": // of type arguments, unless it is a comparison
		return s.tokens[i-1].fresh || i > 1 && s.tokens[i-1].start == s.tokens[i-2].end
	case s.isName(i - 1):
		return !among(last, "extends implements new typeof keyof as satisfies instanceof in await")
	}
	return s.tokens[i-1].literal || among(last, ") ] } ; ++ -- !")
}
