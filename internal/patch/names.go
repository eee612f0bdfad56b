package patch

import (
	"slices"
	"strings"
)

// Refused reports whether git apply refuses a whole patch for holding this path: on
// some file system it would be .git, or a symbolic link that is .gitmodules.
func Refused(path string, link bool) bool {
	names := []string{".git", "git~1"}
	if link {
		names = append(names, ".gitmodules", "gitmod~1", "gitmod~2", "gitmod~3", "gitmod~4")
	}
	for name := range strings.FieldsFuncSeq(strings.ToLower(path), func(r rune) bool { return r == '/' || r == '\\' }) {
		if name, _, _ = strings.Cut(name, ":"); slices.Contains(names, strings.TrimRight(name, ". ")) {
			return true
		}
	}
	return false
}
