package gitfile

import (
	"path"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzIgnores(f *testing.F) {
	f.Add("a*[b-d]?\\*", "axc.*")
	f.Add("!/d/**/[[:upper:]]\\ \r\n[a", "d/e/B ")
	f.Fuzz(func(t *testing.T, pattern, name string) {
		ignored := Ignores{}.With("", []byte(pattern)).Match(name, false)
		// Where the two languages are the same, package path is the reference.
		if pattern == "" || strings.ContainsAny(pattern+name, "/\r\n !#:") || strings.Contains(pattern, "[]") || strings.Contains(pattern, "[^]") ||
			strings.ContainsFunc(pattern+name, func(r rune) bool { return r >= utf8.RuneSelf }) || name == "" {
			return
		}
		// To git, a range that runs backwards still has its first end.
		if want, err := path.Match(pattern, name); err == nil && want != ignored && (want || !strings.Contains(pattern, "-")) {
			t.Errorf("%q ignores %q: %v", pattern, name, ignored)
		}
	})
}
