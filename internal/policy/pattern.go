package policy

import (
	"path"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Patterns is a list of slash-separated paths and globs. Each covers what it
// names and everything below that.
type Patterns []string

// Names reports whether a pattern names exactly this path. A pattern is first
// compared as plain text, so that a folder called "[id]" needs no escaping.
func (ps Patterns) Names(name string) bool {
	for _, p := range ps {
		if p == name || IsGlob(p) && doublestar.MatchUnvalidated(p, name) {
			return true
		}
	}
	return false
}

// Covers reports whether a pattern names this path or a folder above it.
func (ps Patterns) Covers(name string) bool {
	if len(ps) == 0 {
		return false
	}
	for !ps.Names(name) {
		parent := path.Dir(name)
		if parent == name {
			return false
		}
		name = parent
	}
	return true
}

// IsGlob reports whether a pattern has wildcards.
func IsGlob(pattern string) bool { return strings.ContainsAny(pattern, "*?[{") }

// Below returns name relative to dir ("." for dir itself), and whether it is
// inside dir at all. Both must be clean and absolute.
func Below(dir, name string) (string, bool) {
	switch {
	case name == dir:
		return ".", true
	case dir == "/":
		return name[1:], true
	case len(name) > len(dir) && name[len(dir)] == '/' && name[:len(dir)] == dir:
		return name[len(dir)+1:], true
	}
	return "", false
}

// Within reports whether name is dir or inside it.
func Within(dir, name string) bool {
	_, ok := Below(dir, name)
	return ok
}
