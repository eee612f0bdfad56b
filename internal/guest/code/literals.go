package code

import (
	"strings"
	"unicode/utf8"
)

// quoting is how a string is written.
type quoting struct {
	closer    string
	escapes   bool
	multiline bool
	embeds    string // what starts code in it, if anything does
}

// literal returns the end of the literal at an offset, or that offset if none starts there.
func (l *lexer) literal(at int, wantsValue bool) (end int) {
	switch c := l.text[at]; {
	case wantsValue && c == '/':
		return l.regex(at)
	case wantsValue && c == '<' && l.jsx:
		flaw := l.flaw
		if end, ok := l.element(at); ok {
			return end
		}
		l.flaw = flaw
		return at
	}
	quote := at
	if l.language == python || l.language == rust {
		quote = l.endOfWord(at)
	}
	prefix, rest := l.text[at:quote], l.text[quote:]
	if l.language == rust && (prefix == "r" || prefix == "br" || prefix == "cr") {
		if hashes := len(rest) - len(strings.TrimLeft(rest, "#")); strings.HasPrefix(rest[hashes:], `"`) {
			return l.quoted(at, quote+hashes+1, quoting{closer: `"` + rest[:hashes], multiline: true})
		}
	}
	if rest == "" || strings.IndexByte("\"'`", rest[0]) < 0 || prefix != "" && !among(strings.ToLower(prefix), "b c f r t u br rb fr rf tr rt") {
		return at
	}
	q := quoting{closer: rest[:1], escapes: true, multiline: l.language == rust}
	switch {
	case rest[0] == '`' && l.language == golang:
		q.escapes, q.multiline = false, true
	case rest[0] == '`' && l.language.isScript():
		q.multiline, q.embeds = true, "${"
	case rest[0] == '\'' && l.language == rust:
		if _, size := utf8.DecodeRuneInString(rest[1:]); !strings.HasPrefix(rest[1:], `\`) && !strings.HasPrefix(rest[1+size:], "'") {
			return at // a lifetime
		}
	case (l.language == python || l.language == java) && strings.HasPrefix(rest, strings.Repeat(q.closer, 3)):
		q.closer, q.multiline = rest[:3], true
	}
	if l.language == python && strings.ContainsAny(prefix, "fFtT") {
		q.embeds = "{"
	}
	return l.quoted(at, quote+len(q.closer), q)
}

// quoted returns the end of a string whose contents begin at an offset.
func (l *lexer) quoted(start, at int, q quoting) int {
	for at < len(l.text) && !l.exhausted() && (q.multiline || l.text[at] != '\n') {
		switch rest := l.text[at:]; {
		case strings.HasPrefix(rest, q.closer):
			return at + len(q.closer)
		case q.embeds == "{" && strings.HasPrefix(rest, `\{`):
			at++
		case q.escapes && strings.HasPrefix(rest, "\\\r\n"):
			at += 3
		case q.escapes && rest[0] == '\\', q.embeds == "{" && strings.HasPrefix(rest, "{{"):
			at += 2
		case q.embeds != "" && strings.HasPrefix(rest, q.embeds):
			at = l.code(at+len(q.embeds), true)
		default:
			at++
		}
	}
	l.flawAt(start)
	return min(at, len(l.text))
}

// formatSpec returns the end of the field in an f-string whose colon is at an offset.
func (l *lexer) formatSpec(at int) int {
	for at < len(l.text) && l.text[at] != '}' && !l.exhausted() {
		if at++; l.text[at-1] == '{' {
			at = l.code(at, true)
		}
	}
	return min(at+1, len(l.text))
}

// regex returns the end of a regular expression, or its start if the line does not close it.
func (l *lexer) regex(start int) int {
	inSet := false
	for at := start + 1; at < len(l.text) && l.text[at] != '\n'; at++ {
		switch l.steps++; l.text[at] {
		case '\\':
			at++
		case '[', ']':
			inSet = l.text[at] == '['
		case '/':
			if !inSet {
				return l.endOfWord(at + 1)
			}
		}
	}
	return start
}

// element returns the end of a JSX element, unless it is something else, such as a type's parameters.
func (l *lexer) element(start int) (end int, ok bool) {
	l.descend()
	defer func() { l.depth-- }()
	at, empty, ok := l.tag(start + 1)
	for ok && !empty && at < len(l.text) && !l.exhausted() {
		switch l.steps++; l.text[at] {
		case '{':
			at = l.code(at+1, true)
		case '<':
			if strings.HasPrefix(l.text[at:], "</") {
				at, _, ok = l.tag(at + 2)
				return at, ok
			}
			at, ok = l.element(at)
		case '>', '}':
			return at, false
		default:
			at++
		}
	}
	return at, ok && empty
}

// tag reads a name and attributes, up to the end of a tag. It is empty if that is />.
func (l *lexer) tag(at int) (end int, empty, ok bool) {
	for start := at; at < len(l.text) && !l.exhausted(); l.steps++ {
		switch c, next := l.text[at], l.blank(at); {
		case next > at:
			at = next
		case c == '>':
			return at + 1, false, true
		case strings.HasPrefix(l.text[at:], "/>"):
			return at + 2, true, true
		case c == '{':
			at = l.code(at+1, true)
		case c == '"' || c == '\'':
			at = l.quoted(at, at+1, quoting{closer: string(c), multiline: true})
		case c == '<' && at > start && isWordByte(l.text[at-1]): // a component's type arguments
			for depth := 1; depth > 0 && at+1 < len(l.text); l.steps++ {
				if at++; l.text[at] == '<' {
					depth++
				} else if l.text[at] == '>' && l.text[at-1] != '=' {
					depth--
				}
			}
			at++
		case isWordByte(c) || strings.IndexByte("=.-:", c) >= 0:
			at++
		default:
			return at, false, false
		}
	}
	return at, false, false
}
