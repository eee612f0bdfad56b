package code

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

type language string

const (
	python     language = "python"
	golang     language = "go"
	javascript language = "javascript"
	typescript language = "typescript"
	rust       language = "rust"
	java       language = "java"
)

func (l language) isScript() bool { return l == javascript || l == typescript }

const (
	kindFunction  = "function"
	kindMethod    = "method"
	kindClass     = "class" // also a struct, an enum, a union or a record
	kindInterface = "interface"
	kindTrait     = "trait"
	kindType      = "type"
)

const (
	maxSymbols = 50_000
	maxChoices = 20
)

// source is a file, and what it declares.
type source struct {
	lexer
	symbols []symbol
	breaks  []int // the offsets of its newlines
	broken  int   // the line of its flaw, or 0
}

// symbol is a declaration. Its offsets take in its indentation, and a comment after it on its last line.
type symbol struct {
	wire.Symbol
	start, end int
}

func (s symbol) fullName() string { return join(s.Parent, s.Name) }

func join(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}

// scope is the tokens between two brackets, and whose they are.
type scope struct {
	from, to int
	parent   string
	members  bool // whether a function here is a method
}

func (sc scope) function() string {
	if sc.members {
		return kindMethod
	}
	return kindFunction
}

// parse reads a text in the language that its name implies.
func parse(name, text string) (*source, error) {
	s := &source{lexer: lexer{text: text, flaw: -1}}
	var read func(scope)
	switch extension := strings.ToLower(path.Ext(name)); extension {
	case ".py", ".pyi", ".pyw":
		s.language, read = python, s.readPython
	case ".go":
		s.language, read = golang, s.readGo
	case ".js", ".jsx", ".mjs", ".cjs":
		s.language, s.jsx, read = javascript, true, s.readScript
	case ".ts", ".tsx", ".mts", ".cts":
		s.language, s.jsx, read = typescript, extension == ".tsx", s.readScript
	case ".rs":
		s.language, read = rust, s.readRust
	case ".java":
		s.language, read = java, s.readJava
	default:
		return nil, fault.New(fault.Unsupported, "the language of %s is not known", printable.Argument(name)).
			WithHint("symbols are known for Python, Go, JavaScript, TypeScript, Rust and Java, by a file's extension")
	}
	for at := s.endOfLine(0); at < len(text) && len(s.breaks) <= maxTokens; at = s.endOfLine(at + 1) {
		s.breaks = append(s.breaks, at)
	}
	s.code(0, false)
	if read(scope{to: len(s.tokens)}); s.exhausted() || len(s.breaks) > maxTokens || len(s.symbols) > maxSymbols {
		return nil, fault.New(fault.TooLarge, "%s is too long or too deeply nested to find its symbols", printable.Argument(name)).
			WithHint("the limits are %d tokens, %d symbols and %d levels; search it instead", maxTokens, maxSymbols, maxNesting)
	}
	if s.flaw >= 0 {
		s.broken = s.lineAt(s.flaw)
	}
	return s, nil
}

func (s *source) lineAt(offset int) int {
	n, _ := slices.BinarySearch(s.breaks, offset)
	return n + 1
}

// indentAt returns the spaces and tabs that end at an offset, and whether they start its line.
func (l *lexer) indentAt(offset int) (indent string, startsLine bool) {
	before := strings.TrimRight(l.text[:offset], " \t")
	return l.text[len(before):offset], before == "" || before == bom || strings.HasSuffix(before, "\n")
}

// after returns the index that follows a token, or the brackets that it opens.
func (s *source) after(i int) int {
	if s.steps++; i >= len(s.tokens) || s.exhausted() {
		return max(i, len(s.tokens)) + 1
	}
	return int(s.tokens[i].partner) + 1
}

func (s *source) isName(i int) bool {
	word := s.word(i)
	return word != "" && !s.tokens[i].literal && (isWordByte(word[0]) || word[0] == '#' && len(word) > 1)
}

// enter reads what is between the bracket at an index and its partner.
func (s *source) enter(read func(scope), open int, parent string, members bool) {
	if s.descend(); !s.exhausted() && s.after(open) > open+2 {
		read(scope{open + 1, s.after(open) - 1, parent, members})
	}
	s.depth--
}

// span is a declaration's tokens: decorators from first, a signature from head, a body from body, and nothing from next on.
type span struct{ first, head, body, next int }

func (s *source) declare(parent, name, kind string, at span) {
	if len(parent)+len(name) > maxShown || len(s.symbols) > maxSymbols {
		return
	}
	at.next = min(at.next, len(s.tokens))
	start, end := int(s.tokens[at.first].start), int(s.tokens[at.next-1].end)
	if indent, startsLine := s.indentAt(start); startsLine {
		start -= len(indent)
	}
	if rest := strings.TrimLeft(s.text[end:], " \t"); strings.HasPrefix(rest, "//") || s.language == python && strings.HasPrefix(rest, "#") {
		end = len(strings.TrimSuffix(s.text[:s.endOfLine(end)], "\r"))
	}
	s.symbols = append(s.symbols, symbol{wire.Symbol{
		Name: name, Parent: parent, Kind: kind, StartLine: s.lineAt(start), EndLine: s.lineAt(end), Signature: s.signature(at.head, min(at.body, at.next)),
	}, start, end})
}

// signature writes tokens on one line, without comments.
func (s *source) signature(from, to int) string {
	var line []byte
	for i := from; i < to && len(line) <= maxShown; i++ {
		word := s.word(i)
		if t := s.tokens[i]; t.fresh && among(word, ") ]") {
			line = []byte(strings.TrimSuffix(string(line), ","))
		} else if i > from && t.start > s.tokens[i-1].end && (!t.fresh || !among(s.word(i-1), "( [")) {
			line = append(line, ' ')
		}
		line = append(line, word[:min(len(word), maxShown+1)]...)
	}
	return strings.TrimRight(excerpt(line, 0), ";")
}

// lookUp finds the one symbol that has a name in full or else, failing that, ends with it.
func lookUp(in wire.SymbolParams, text string) (*source, symbol, error) {
	src, err := parse(string(in.Path), text)
	if err != nil {
		return nil, symbol{}, err
	}
	file, name := printable.Argument(string(in.Path)), strings.ReplaceAll(in.Symbol, "::", ".")
	if src.broken > 0 {
		return nil, symbol{}, fault.New(fault.Invalid, "a bracket, a string or a comment on line %d of %s is not closed or not opened", src.broken, file).
			WithHint("where its symbols end cannot be told: go by lines, or mend it first")
	}
	var exact, partial []symbol
	var names []string
	for _, s := range src.symbols {
		switch names = append(names, s.fullName()); {
		case in.Line != 0 && (in.Line < s.StartLine || in.Line > s.EndLine):
		case s.fullName() == name:
			exact = append(exact, s)
		case strings.HasSuffix(s.fullName(), "."+name):
			partial = append(partial, s)
		}
	}
	if exact == nil {
		exact = partial
	}
	switch {
	case len(exact) == 1:
		return src, exact[0], nil
	case len(exact) > 1:
		err = fault.New(fault.Invalid, "%.100q is ambiguous in %s: %s", name, file, choices(exact)).WithHint("give the name in full, or one of its lines")
	case in.Line != 0:
		err = fault.New(fault.Invalid, "%s has no symbol %.100q at line %d", file, name, in.Line).WithHint("it has %s", choices(src.symbols))
	default:
		hint := "it has " + choices(src.symbols)
		if closest := policy.Closest(name, names); closest != "" {
			hint = "did you mean " + closest + "?"
		}
		err = fault.New(fault.Invalid, "%s has no symbol %.100q", file, name).WithHint("%s", hint)
	}
	return nil, symbol{}, err
}

func choices(symbols []symbol) string {
	var list []string
	for _, s := range symbols[:min(len(symbols), maxChoices)] {
		list = append(list, fmt.Sprintf("%s (line %d)", s.fullName(), s.StartLine))
	}
	if more := len(symbols) - len(list); more > 0 {
		list = append(list, fmt.Sprintf("and %d more", more))
	} else if list == nil {
		return "none"
	}
	return strings.Join(list, ", ")
}
