package policy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/tailscale/hujson"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// MaxFileSize is the size of the largest policy file that Merge reads.
const MaxFileSize = 1 << 20

// maxNesting bounds the parser's recursion. No valid file comes near it.
const maxNesting = 32

// source is a policy file as UTF-8 text in which every line ends in "\n".
type source struct {
	name string
	text []byte
	// format holds the keys that the file may have. Nil stands for a policy's.
	format []key
	warn   func(error) // if set, it is told of unknown keys, which are then passed over
}

// errorAt returns an error that starts with NAME:LINE for an offset in the text.
func (s source) errorAt(offset int, format string, args ...any) *fault.Error {
	return s.errorOnLine(1+bytes.Count(s.text[:offset], []byte("\n")), format, args...)
}

func (s source) errorOnLine(line int, format string, args ...any) *fault.Error {
	return fault.New(fault.Invalid, "%s:%d: %s", s.name, line, fmt.Sprintf(format, args...))
}

// decodeSource undoes what editors do to a file: byte order marks, UTF-16 and
// other line endings.
func decodeSource(name string, data []byte) (source, error) {
	if len(data) > MaxFileSize {
		return source{}, fault.New(fault.Invalid, "%s: a policy file may not be larger than %v", name, Size(MaxFileSize)).
			WithHint("check that this is the right file; a glob can replace a long list of paths")
	}
	switch {
	case bytes.HasPrefix(data, []byte("\xff\xfe")):
		data = fromUTF16(data, binary.LittleEndian)
	case bytes.HasPrefix(data, []byte("\xfe\xff")):
		data = fromUTF16(data, binary.BigEndian)
	}
	text := bytes.TrimLeft(data, "\ufeff")
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	// With bare carriage returns, one // comment would swallow the whole file.
	text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	if !bytes.HasSuffix(text, []byte("\n")) {
		text = append(text, '\n') // ReplaceAll made a copy
	}
	s := source{name: name, text: text}
	for i := 0; i < len(text); {
		r, size := utf8.DecodeRune(text[i:])
		if r == 0 || r == utf8.RuneError && size == 1 {
			return source{}, s.errorAt(i, "the file is not UTF-8 text").WithHint("save it as UTF-8")
		}
		i += size
	}
	return s, nil
}

// DecodeText does the same for another program's file of at most MaxFileSize bytes.
func DecodeText(name string, data []byte) (string, error) {
	s, err := decodeSource(name, data)
	return string(s.text), err
}

// fromUTF16 returns UTF-8 that ends in an invalid byte if data was cut short.
func fromUTF16(data []byte, order binary.ByteOrder) []byte {
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	text := []byte(string(utf16.Decode(units)))
	if len(data)%2 != 0 {
		text = append(text, 0xff)
	}
	return text
}

// parse returns the file's one value. A file with only comments is an empty object.
func (s source) parse() (hujson.Value, error) {
	blank, err := s.scan()
	if err != nil || blank {
		return hujson.Value{Value: &hujson.Object{}}, err
	}
	root, err := hujson.Parse(s.text)
	if err != nil {
		return root, s.syntaxError(err)
	}
	return root, nil
}

// scan refuses deep nesting before the parser recurses into it, and reports
// whether the text is only spaces and comments.
func (s source) scan() (blank bool, err error) {
	blank = true
	depth := 0
	for i := 0; i < len(s.text); i++ {
		switch rest := s.text[i:]; {
		case rest[0] == ' ' || rest[0] == '\t' || rest[0] == '\n':
			continue
		case bytes.HasPrefix(rest, []byte("//")):
			end := bytes.IndexByte(rest, '\n')
			if bytes.ContainsAny(rest[:end], "\u2028\u2029") {
				blank = false // editors show a line break here; the parser refuses it
			}
			i += end
			continue
		case bytes.HasPrefix(rest, []byte("/*")):
			end := bytes.Index(rest[2:], []byte("*/"))
			if end < 0 {
				return false, s.errorAt(i, "a comment is never closed").WithHint("end it with */")
			}
			i += end + len("/**/") - 1
			continue
		case rest[0] == '"':
			length, closed := stringLength(rest)
			if !closed {
				return false, s.errorAt(i, "a string is not closed on its line").WithHint(`end it with a double quote`)
			}
			i += length - 1
		case rest[0] == '{' || rest[0] == '[':
			if depth++; depth > maxNesting {
				return false, s.errorAt(i, "values are nested more than %d deep", maxNesting).
					WithHint("check that this is the right file")
			}
		case rest[0] == '}' || rest[0] == ']':
			depth--
		}
		blank = false
	}
	return blank, nil
}

// stringLength measures the string, quotes included, that text starts with.
func stringLength(text []byte) (length int, closed bool) {
	for i := 1; i < len(text) && text[i] != '\n'; i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return i + 1, true
		}
	}
	return 0, false
}

// syntaxError rewords an error of hujson, which gives its position only as text.
func (s source) syntaxError(err error) error {
	line, cause := 1, err
	if _, scanErr := fmt.Sscanf(err.Error(), "hujson: line %d,", &line); scanErr == nil && errors.Unwrap(err) != nil {
		cause = errors.Unwrap(err)
	}
	line = min(line, bytes.Count(s.text, []byte("\n")))
	literal, badLiteral := strings.CutPrefix(cause.Error(), "invalid literal: ")
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return s.errorOnLine(line, "the file ends too early").WithHint("close each { and [")
	case badLiteral && strings.HasPrefix(literal, `"`):
		// The string is not quoted back: it may hold a secret.
		return s.errorOnLine(line, "a string has a control character or an unknown escape").
			WithHint(`write a backslash as \\ and a tab as \t`)
	case badLiteral:
		return s.errorOnLine(line, "%.40s is not a JSON value", literal).
			WithHint(`put keys, sizes and durations in double quotes, as in "memory": "512M"`)
	}
	return s.errorOnLine(line, "%v", cause).WithHint("a policy file is JSON; // comments and trailing commas are allowed")
}
