package printable

import "testing"

func TestEscaping(t *testing.T) {
	for _, tc := range []struct{ name, in, line, text string }{
		{"empty", "", "", ""},
		{"plain", "a\tb \\ é 日本 \ufffd", "a\tb \\ é 日本 \ufffd", "a\tb \\ é 日本 \ufffd"},
		{"joined emoji", "👩\u200d💻", "👩\u200d💻", "👩\u200d💻"},
		{"line ends", "a\r\nb\n", `a\r\nb\n`, "a\\r\nb\n"},
		{"controls", "\x1b[2J\x00\x7fz", `\x1b[2J\x00\x7fz`, `\x1b[2J\x00\x7fz`},
		{"C1", "\u009b1m", `\u009b1m`, `\u009b1m`},
		{"bidi", "a\u202eb\u2066", `a\u202eb\u2066`, `a\u202eb\u2066`},
		{"invisible", "\u200b\u2028\U000e0041", `\u200b\u2028\U000e0041`, `\u200b\u2028\U000e0041`},
		{"invalid UTF-8", "\x9b\xe2\x80é", `\x9b\xe2\x80é`, `\x9b\xe2\x80é`},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if got := Line(tc.in); got != tc.line {
				t.Errorf("Line = %q, want %q", got, tc.line)
			}
			if got := Text(tc.in); got != tc.text {
				t.Errorf("Text = %q, want %q", got, tc.text)
			}
		})
	}
}
