package code

import (
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// fit gives a declaration the indentation of the symbol that it replaces. What
// is inside a string stays as it is, but for a docstring.
func (s *source) fit(old symbol, body string) (string, error) {
	body = strings.TrimRight(strings.ReplaceAll(strings.TrimPrefix(body, bom), "\r\n", "\n"), " \t\n")
	body = body[strings.LastIndexByte(body[:len(body)-len(strings.TrimLeft(body, " \t\n"))], '\n')+1:]
	fresh := lexer{language: s.language, jsx: s.jsx, text: body, flaw: -1}
	if fresh.code(0, false); fresh.flaw >= 0 || fresh.exhausted() {
		return "", fault.New(fault.Invalid, "a bracket, a string or a comment on line %d of the body is not closed or not opened",
			strings.Count(body[:max(fresh.flaw, 0)], "\n")+1).WithHint("give the whole new declaration")
	}
	former := lexer{language: s.language, jsx: s.jsx, text: s.text[old.start:old.end]}
	former.code(0, false)
	want := indentOf(strings.TrimPrefix(s.text[strings.LastIndexByte(s.text[:old.start], '\n')+1:], bom))
	have := fresh.baseIndent()
	ours, theirs := former.indentStep(want), fresh.indentStep(have)
	convert := ours != "" && theirs != "" && ours[0] != theirs[0]

	var out strings.Builder
	at, next := 0, 0 // the line's offset, and the first token that does not end before it
	for line := range strings.Lines(body) {
		for next < len(fresh.tokens) && int(fresh.tokens[next].end) <= at {
			next++
		}
		start := at
		switch at += len(line); {
		case start == 0:
			line = indentOf(former.text) + line[len(indentOf(line)):]
		case line == "\n" || !strings.HasPrefix(line, have):
		case next < len(fresh.tokens) && int(fresh.tokens[next].start) < start && fresh.isVerbatim(next):
		default:
			indent := indentOf(line)
			extra := indent[len(have):]
			if convert {
				extra = strings.ReplaceAll(extra, theirs, ours)
			}
			line = want + extra + line[len(indent):]
		}
		out.WriteString(line)
	}
	// Another declaration may follow on the same line.
	rest := s.text[old.end:s.endOfLine(old.end)]
	if n := len(fresh.tokens); strings.TrimSpace(rest) != "" && (n == 0 || int(fresh.tokens[n-1].end) < len(body)) {
		out.WriteString("\n" + want) // which the body's last comment would swallow
	}
	return out.String(), nil
}

func indentOf(line string) string { return line[:len(line)-len(strings.TrimLeft(line, " \t"))] }

// baseIndent returns a declaration's own indentation. Its first line may have lost
// that, so it goes by a closing brace, or in Python by the line after the decorators.
func (l *lexer) baseIndent() string {
	anchor := len(l.tokens) - 1
	if l.language == python {
		for anchor = 0; anchor < len(l.tokens) && !among(l.word(anchor), "def class async"); {
			anchor++
		}
	} else if l.word(anchor) == ";" {
		anchor--
	}
	if among(l.word(anchor), "} def class async") && indentOf(l.text) == "" {
		if indent, startsLine := l.indentAt(int(l.tokens[anchor].start)); startsLine {
			return indent
		}
	}
	return indentOf(l.text)
}

// indentStep returns the least by which a line of code is indented beyond base, or "".
func (l *lexer) indentStep(base string) (step string) {
	for _, t := range l.tokens {
		indent, startsLine := l.indentAt(int(t.start))
		if extra, ok := strings.CutPrefix(indent, base); ok && startsLine && extra != "" && (step == "" || len(extra) < len(step)) {
			step = extra
		}
	}
	return step
}

// isVerbatim reports whether the indentation in a token of several lines means something.
func (l *lexer) isVerbatim(i int) bool {
	docstring := l.language == python && l.tokens[i].fresh && l.word(i-1) == ":"
	return !docstring && !strings.HasPrefix(l.word(i), "<")
}
