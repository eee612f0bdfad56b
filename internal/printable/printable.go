// Package printable makes untrusted text safe to show on a terminal:
//
//	fmt.Println(printable.Line(fileName))
//
// Characters that could move the cursor, reorder the line or hide in it become
// escapes such as \x1b and \u202e. Backslashes are left alone, so the result is
// for reading and cannot be decoded. Look-alike letters are not detected.
package printable

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line escapes invalid UTF-8 and all control and invisible formatting
// characters other than tabs.
func Line(s string) string { return escape(s, false) }

// Text is like Line, but keeps newlines too.
func Text(s string) string { return escape(s, true) }

func escape(s string, keepNewlines bool) string {
	var out strings.Builder
	copied := 0
	for i := 0; i < len(s); {
		r, size := utf8.DecodeRuneInString(s[i:])
		invalid := r == utf8.RuneError && size == 1
		if !invalid && (harmless(r) || r == '\n' && keepNewlines) {
			i += size
			continue
		}
		out.WriteString(s[copied:i])
		switch {
		case r == '\n':
			out.WriteString(`\n`)
		case r == '\r':
			out.WriteString(`\r`)
		case size == 1:
			fmt.Fprintf(&out, `\x%02x`, s[i])
		case r <= 0xffff:
			fmt.Fprintf(&out, `\u%04x`, r)
		default:
			fmt.Fprintf(&out, `\U%08x`, r)
		}
		i += size
		copied = i
	}
	if copied == 0 {
		return s
	}
	return out.String() + s[copied:]
}

func harmless(r rune) bool {
	switch {
	case r < utf8.RuneSelf:
		return r >= ' ' && r != 0x7f || r == '\t'
	case r == '\u200c' || r == '\u200d':
		return true // emoji and several scripts are spelled with the two joiners
	}
	return !unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp)
}

// Argument quotes s, if need be, so that a shell reads it back as one word. A
// leading "~/" is left for the shell to expand.
func Argument(s string) string {
	plain := func(r rune) bool {
		return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("%+,-./:=@_", r)
	}
	if rest, ok := strings.CutPrefix(s, "~/"); ok && rest != "" {
		return "~/" + Argument(rest)
	}
	if s == "~" || s != "" && !strings.ContainsFunc(s, func(r rune) bool { return !plain(r) }) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// Command writes arguments as a shell would take them, on one line of at most
// width characters.
func Command(argv []string, width int) string {
	words := make([]string, len(argv))
	for i, arg := range argv {
		words[i] = Argument(arg)
	}
	line := []rune(Line(strings.Join(words, " ")))
	if len(line) > width {
		line = append(line[:width-1], '…')
	}
	return string(line)
}

// List joins the first few names, and says how many more there are. It escapes nothing.
func List(names []string, few int) string { return strings.Join(First(names, few), ", ") }

// First returns the first few names, and then how many more there are.
func First(names []string, few int) []string {
	if len(names) <= few {
		return names
	}
	return append(names[:few:few], fmt.Sprintf("and %d more", len(names)-few))
}
