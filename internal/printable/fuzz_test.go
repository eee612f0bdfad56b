package printable

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func FuzzLine(f *testing.F) {
	f.Add("a\x1b[2J\u009b\u202e\xff\r\n\t'é")
	f.Fuzz(func(t *testing.T, text string) {
		line := Line(text)
		if !utf8.ValidString(line) || Line(line) != line || strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) }) {
			t.Errorf("%q is shown as %q", text, line)
		}
		if strings.ReplaceAll(Text(text), "\n", `\n`) != line {
			t.Errorf("%q is the line %q, and the text %q", text, line, Text(text))
		}
	})
}
