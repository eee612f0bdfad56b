package code

import "strings"

// Each reader goes through the statements of a scope, and declares those that are symbols.

// readPython takes each token that starts a line outside brackets for a statement.
func (s *source) readPython(sc scope) {
	s.descend()
	defer func() { s.depth-- }()
	for i, first := sc.from, sc.from; i < sc.to; {
		head, next := i, s.pythonLineEnd(i, sc.to)
		if s.word(i) == "async" {
			i++
		}
		if keyword := s.word(i); (keyword == "def" || keyword == "class") && i+1 < next && s.isName(i+1) {
			colon, inner := i, next
			for colon < next && s.word(colon) != ":" {
				colon = s.after(colon)
			}
			for next < sc.to && s.pythonIndent(next) > s.pythonIndent(head) {
				next = s.pythonLineEnd(next, sc.to)
			}
			kind := kindClass
			if keyword == "def" {
				kind = sc.function()
			}
			s.declare(sc.parent, s.word(i+1), kind, span{first, head, colon, next})
			s.readPython(scope{inner, next, join(sc.parent, s.word(i+1)), kind == kindClass})
		}
		if i = next; s.word(head) != "@" {
			first = next
		}
	}
}

func (s *source) pythonLineEnd(i, to int) int {
	for i = s.after(i); i < to && !s.tokens[i].fresh; {
		i = s.after(i)
	}
	return min(i, to)
}

func (s *source) pythonIndent(i int) (columns int) {
	indent, _ := s.indentAt(int(s.tokens[i].start))
	for _, c := range indent {
		if columns++; c == '\t' {
			columns = (columns + 7) &^ 7
		}
	}
	return columns
}

func (s *source) readGo(sc scope) {
	for i := sc.from; i < sc.to; {
		next := s.goStatementEnd(i, sc.to)
		switch s.word(i) {
		case "func":
			name, parent, kind := i+1, "", kindFunction
			if s.word(name) == "(" {
				for j := name + 1; j < s.after(name); j = s.after(j) {
					if s.isName(j) {
						parent = s.word(j)
					}
				}
				name, kind = s.after(name), kindMethod
			}
			if s.isName(name) {
				s.declare(parent, s.word(name), kind, span{i, i, s.lastBlock(i, next), next})
			}
		case "type":
			if s.word(i+1) != "(" {
				s.goType(i, i+1, next)
				break
			}
			for j, to := i+2, s.after(i+1)-1; j < to; j = s.goStatementEnd(j, to) {
				s.goType(j, j, s.goStatementEnd(j, to))
			}
		}
		i = next
	}
}

func (s *source) goType(first, name, next int) {
	if !s.isName(name) {
		return
	}
	kind, body, keyword := kindType, next, name+1
	if s.word(keyword) == "[" && s.after(keyword) > keyword+3 { // parameters, and not a slice or an array
		keyword = s.after(keyword)
	}
	switch s.word(keyword) {
	case "struct":
		kind, body = kindClass, keyword+1
	case "interface":
		kind, body = kindInterface, keyword+1
	}
	s.declare("", s.word(name), kind, span{first, first, body, next})
}

// goStatementEnd goes by where Go puts semicolons.
func (s *source) goStatementEnd(i, to int) int {
	for i = s.after(i); i < to && s.word(i-1) != ";"; i = s.after(i) {
		if last := s.word(i - 1); s.tokens[i].fresh && (s.isName(i-1) && !among(last, "func type") || s.tokens[i-1].literal || among(last, ") ] } ++ --")) {
			break
		}
	}
	return min(i, to)
}

// lastBlock returns the brace that opens a statement's last block, or else its end.
func (s *source) lastBlock(i, next int) int {
	for ; i < next; i = s.after(i) {
		if s.word(i) == "{" && s.after(i) == next {
			return i
		}
	}
	return next
}

// blockOrSemicolon returns the first of either from an index on, and the index after that.
func (s *source) blockOrSemicolon(i, to int) (body, next int) {
	for ; i < to; i = s.after(i) {
		if s.word(i) == ";" || s.word(i) == "{" && s.word(i-1) != "<" && s.word(s.after(i)) != ">" { // not a constant among type arguments
			return i, s.after(i)
		}
	}
	return to, to
}

// afterAngles skips the type parameters at an index, if there are any.
func (s *source) afterAngles(i, to int) int {
	for depth := 0; i < to && (depth > 0 || s.word(i) == "<"); {
		word := s.word(i)
		if i = s.after(i); word == "<" {
			depth++
		} else if word == ">" {
			if depth--; depth == 0 {
				break
			}
		}
	}
	return i
}

func (s *source) readRust(sc scope) {
	for i := sc.from; i < sc.to; {
		first := i
		if s.word(i) == "#" && s.word(i+1) == "!" { // the scope's own attribute
			i = s.after(i + 2)
			continue
		}
		for s.word(i) == "#" && s.word(i+1) == "[" {
			i = s.after(i + 1)
		}
		head := i
		for i < sc.to && (among(s.word(i), "pub const async unsafe safe extern default auto") || i > head && (s.word(i) == "(" || s.tokens[i].literal)) {
			i = s.after(i)
		}
		body, next := s.blockOrSemicolon(i, sc.to)
		name, at := s.word(i+1), span{first, head, body, next}
		if name == "r" && s.word(i+2) == "#" {
			name = s.word(i + 3)
		}
		switch keyword := s.word(i); {
		case keyword == "impl":
			s.enter(s.readRust, body, join(sc.parent, s.implemented(i+1, body)), true)
		case keyword == "{" && i > head: // extern
			s.enter(s.readRust, body, sc.parent, false)
		case i+1 >= next || !s.isName(i+1):
		case keyword == "fn":
			s.declare(sc.parent, name, sc.function(), at)
			s.enter(s.readRust, body, join(sc.parent, name), false)
		case keyword == "trait":
			s.declare(sc.parent, name, kindTrait, at)
			s.enter(s.readRust, body, join(sc.parent, name), true)
		case keyword == "mod":
			s.enter(s.readRust, body, join(sc.parent, name), false)
		case keyword == "type":
			s.declare(sc.parent, name, kindType, at)
		case among(keyword, "struct enum union"):
			s.declare(sc.parent, name, kindClass, at)
		}
		i = max(next, first+1)
	}
}

// implemented returns the name of the type that an impl block is for.
func (s *source) implemented(i, to int) (name string) {
	for i = s.afterAngles(i, to); i < to && s.word(i) != "where"; i = s.afterAngles(s.after(i), to) {
		if s.isName(i) && s.word(i) != "for" && s.word(i-1) != "+" {
			name = s.word(i)
		}
	}
	return name
}

// afterDecorators skips Java's annotations, or JavaScript's decorators.
func (s *source) afterDecorators(i int) int {
	for s.word(i) == "@" && s.word(i+1) != "interface" {
		for i = s.after(i + 1); s.word(i) == "."; {
			i += 2
		}
		if s.word(i) == "(" {
			i = s.after(i)
		}
	}
	return i
}

func (s *source) readJava(sc scope) {
	for i := sc.from; i < sc.to; {
		first, head := i, s.afterDecorators(i)
		// What a member is shows at its first keyword, parenthesis, block or equals sign.
		for i = head; i < sc.to && !among(s.word(i), "class interface enum ( { = ;") && !s.isRecord(i); {
			i = s.afterDecorators(s.after(i))
		}
		body, next := s.blockOrSemicolon(i, sc.to)
		name, at := s.word(i+1), span{first, head, body, next}
		switch keyword := s.word(i); {
		case i >= sc.to:
		case keyword == "=", keyword == "(" && s.word(s.after(i)) == "default":
			for next = i; next < sc.to && s.word(next-1) != ";"; {
				next = s.after(next)
			}
			if keyword == "(" && i > head {
				s.declare(sc.parent, s.word(i-1), kindMethod, span{first, head, s.after(i), next})
			}
		case keyword == "(" && i > head && s.isName(i-1),
			keyword == "{" && i > head && strings.HasSuffix("."+sc.parent, "."+s.word(i-1)): // a record's constructor
			s.declare(sc.parent, s.word(i-1), kindMethod, at)
		case keyword == "interface":
			s.declare(sc.parent, name, kindInterface, at)
			s.enter(s.readJava, body, join(sc.parent, name), true)
		case keyword == "enum":
			s.declare(sc.parent, name, kindClass, at)
			s.enter(s.readJavaEnum, body, join(sc.parent, name), true)
		case keyword == "class", keyword == "record":
			s.declare(sc.parent, name, kindClass, at)
			s.enter(s.readJava, body, join(sc.parent, name), true)
		}
		i = max(next, first+1)
	}
}

func (s *source) isRecord(i int) bool {
	return s.word(i) == "record" && s.isName(i+1) && among(s.word(i+2), "( <")
}

// readJavaEnum skips the constants, which look like methods.
func (s *source) readJavaEnum(sc scope) {
	for sc.from < sc.to && s.word(sc.from) != ";" {
		sc.from = s.after(sc.from)
	}
	s.readJava(sc)
}
