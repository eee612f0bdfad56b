// Package gitfile reads git's configuration and index without running git and
// without trusting the bytes:
//
//	settings, err := gitfile.ParseConfig(data)
//	hooks := gitfile.Last(settings, "core.hooksPath")
//
// It opens no files, so it does not follow includes or split indexes.
package gitfile

import (
	"bytes"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// Setting is one assignment in a configuration file. Section and Name are lower
// case. Git tells [a ""] from [a], so the former has the Section "a.".
type Setting struct {
	Section, Subsection, Name, Value string
}

// Key returns the name that git config --list prints, such as "core.hookspath"
// or "remote.origin.url".
func (s Setting) Key() string {
	switch {
	case s.Subsection != "":
		return s.Section + "." + s.Subsection + "." + s.Name
	case s.Section != "":
		return s.Section + "." + s.Name
	}
	return s.Name
}

// Last returns the value that counts for key, or "" if it is not set. As in
// git, case matters only in the subsection.
func Last(settings []Setting, key string) string {
	if first, last := strings.Index(key, "."), strings.LastIndex(key, "."); first >= 0 {
		key = strings.ToLower(key[:first]) + key[first:last] + strings.ToLower(key[last:])
	}
	for _, s := range slices.Backward(settings) {
		if s.Key() == key {
			return s.Value
		}
	}
	return ""
}

// ParseConfig returns the settings of a configuration file in order. A name
// without a value has the value "true".
//
// It is stricter than git in one way: it refuses NUL bytes. Git cuts a key
// short at one, which would let a harmless-looking key stand for another.
func ParseConfig(data []byte) ([]Setting, error) {
	text := strings.ReplaceAll(string(bytes.TrimPrefix(data, []byte("\ufeff"))), "\r\n", "\n")
	p := configParser{text: text}
	if i := strings.IndexByte(text, 0); i >= 0 {
		p.read = i + 1
		return nil, p.refuse("a NUL byte")
	}
	var (
		settings []Setting
		current  Setting
		err      error
	)
	for p.read < len(text) {
		switch c := p.next(); {
		case isSpace(c):
		case c == '#' || c == ';':
			p.skipLine()
		case c == '[':
			current.Section, current.Subsection, err = p.header()
		case isLetter(c):
			current.Name, current.Value, err = p.assignment()
			settings = append(settings, current)
		default:
			err = p.refuse("a name that does not start with a letter")
		}
		if err != nil {
			return nil, err
		}
	}
	return settings, nil
}

type configParser struct {
	text string
	read int // the number of bytes consumed
}

// next consumes a byte. The end of the text reads as endless newlines.
func (p *configParser) next() byte {
	if p.read == len(p.text) {
		return '\n'
	}
	p.read++
	return p.text[p.read-1]
}

// span consumes the bytes that ok accepts.
func (p *configParser) span(ok func(byte) bool) string {
	start := p.read
	for p.read < len(p.text) && ok(p.text[p.read]) {
		p.read++
	}
	return p.text[start:p.read]
}

func (p *configParser) skipLine() { p.span(func(c byte) bool { return c != '\n' }) }

// refuse blames the line of the byte consumed last.
func (p *configParser) refuse(what string) error {
	line := 1 + strings.Count(p.text[:p.read-1], "\n")
	return fault.New(fault.Invalid, "line %d of the git configuration has %s", line, what).
		WithHint("correct or remove that line")
}

// header reads what follows "[".
func (p *configParser) header() (section, subsection string, err error) {
	name := strings.ToLower(p.span(isSectionByte))
	if p.span(isBlank) != "" {
		quoted, ok := p.quotedSubsection()
		if !ok {
			return "", "", p.refuse("a malformed subsection name")
		}
		name += "." + quoted
	}
	if p.next() != ']' || name == "" {
		return "", "", p.refuse("a malformed section header")
	}
	if section, subsection, _ = strings.Cut(name, "."); subsection == "" {
		section = name
	}
	return section, subsection, nil
}

func (p *configParser) quotedSubsection() (string, bool) {
	if p.next() != '"' {
		return "", false
	}
	var name []byte
	for c := p.next(); c != '"'; c = p.next() {
		if c == '\\' {
			c = p.next()
		}
		if c == '\n' {
			return "", false
		}
		name = append(name, c)
	}
	return string(name), true
}

// assignment reads a name, whose first letter is consumed, and its value.
func (p *configParser) assignment() (name, value string, err error) {
	p.read--
	name = strings.ToLower(p.span(isNameByte))
	p.span(func(c byte) bool { return c == ' ' || c == '\t' })
	switch p.next() {
	case '\n':
		return name, "true", nil
	case '=':
		value, err = p.value()
		return name, value, err
	}
	return "", "", p.refuse(`a name that is not followed by "="`)
}

// value reads what follows "=". An unquoted tab between words becomes a space,
// as it does in git 2.39.
func (p *configParser) value() (string, error) {
	var value []byte
	quoted, spaces := false, 0
	for {
		c := p.next()
		switch {
		case c == '\n' && quoted:
			return "", p.refuse("a quote that is not closed")
		case c == '\n':
			return string(value), nil
		case !quoted && isBlank(c):
			if len(value) > 0 {
				spaces++
			}
			continue
		case !quoted && (c == '#' || c == ';'):
			p.skipLine()
			continue
		}
		for ; spaces > 0; spaces-- {
			value = append(value, ' ')
		}
		switch c {
		case '"':
			quoted = !quoted
		case '\\':
			c = p.next()
			if i := strings.IndexByte(escapeLetters, c); i >= 0 {
				value = append(value, escapedBytes[i])
			} else if c != '\n' {
				return "", p.refuse("an unknown escape")
			}
		default:
			value = append(value, c)
		}
	}
}

// In a value, a backslash and escapeLetters[i] stand for escapedBytes[i].
const (
	escapeLetters = `ntb"\`
	escapedBytes  = "\n\t\b\"\\"
)

func isBlank(c byte) bool       { return c == ' ' || c == '\t' || c == '\r' }
func isSpace(c byte) bool       { return isBlank(c) || c == '\n' }
func isLetter(c byte) bool      { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }
func isNameByte(c byte) bool    { return isLetter(c) || '0' <= c && c <= '9' || c == '-' }
func isSectionByte(c byte) bool { return isNameByte(c) || c == '.' }
