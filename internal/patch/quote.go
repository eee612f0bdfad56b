package patch

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Quote returns path as git shows it: unchanged if it is plain, and otherwise
// in double quotes with C escapes. Printable characters beyond ASCII count as
// plain, as with core.quotePath off. The result is safe to show on a terminal.
func Quote(path string) string {
	const special, letters = "\a\b\t\n\v\f\r\"\\", `abtnvfr"\`
	var out []byte
	for rest := path; rest != ""; {
		r, size := utf8.DecodeRuneInString(rest)
		switch i := strings.IndexByte(special, rest[0]); {
		case i >= 0:
			out = append(out, '\\', letters[i])
		case r != utf8.RuneError && unicode.IsPrint(r):
			out = append(out, rest[:size]...)
		default:
			for _, c := range []byte(rest[:size]) {
				out = fmt.Appendf(out, `\%03o`, c)
			}
		}
		rest = rest[size:]
	}
	if len(out) == len(path) {
		return path
	}
	return `"` + string(out) + `"`
}
