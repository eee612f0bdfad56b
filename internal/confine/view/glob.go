package view

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// Limits on one glob. Each match becomes a mount.
const (
	maxGlobEntries = 500_000
	maxGlobMatches = 2000
)

// anchor splits a policy's path into the folder that it starts from, which is
// plain text, and the rest, which may be a glob.
func (v *View) anchor(name string) (dir, rest string) {
	name = strings.TrimSuffix(name, "/**") // a rule covers all below it anyway
	switch {
	case v.Home != "" && (name == "~" || strings.HasPrefix(name, "~/")):
		return v.Home, path.Clean("./" + name[1:])
	case name == "" || path.IsAbs(name):
		return "/", path.Clean("./" + name)
	}
	return v.Workspace, path.Clean(name)
}

// patterns makes a policy's paths absolute, for matching.
func (b *builder) patterns(names []string) policy.Patterns {
	var patterns policy.Patterns
	for _, name := range names {
		dir, rest := b.anchor(name)
		patterns = append(patterns, path.Join(dir, rest), b.resolve(path.Join(dir, rest)).path)
		if policy.IsGlob(rest) {
			patterns = append(patterns, path.Join(escapeGlob(dir), rest))
		}
	}
	return patterns
}

func escapeGlob(text string) string {
	var escaped strings.Builder
	for _, c := range []byte(text) {
		if strings.IndexByte(`*?[]{}\`, c) >= 0 {
			escaped.WriteByte('\\')
		}
		escaped.WriteByte(c)
	}
	return escaped.String()
}

// expand returns the absolute names that a policy's path stands for. A name
// that exists is never read as a glob.
func (b *builder) expand(name string) ([]string, error) {
	dir, rest := b.anchor(name)
	if plain := path.Join(dir, rest); !policy.IsGlob(rest) || !b.resolve(plain).missing() {
		return []string{plain}, nil
	}
	if err := policy.CheckGlob(name); err != nil {
		return nil, err
	}
	prefix, pattern := doublestar.SplitPattern(rest)
	dir = path.Join(dir, prefix)
	tree := &boundedFS{dir: dir, left: maxGlobEntries}
	var matches []string
	err := doublestar.GlobWalk(tree, pattern, func(match string, _ fs.DirEntry) error {
		if matches = append(matches, path.Join(dir, match)); len(matches) > maxGlobMatches {
			return fault.New(fault.TooLarge, "%s matches more than %d paths", name, maxGlobMatches).
				WithHint("name the folders that hold them instead")
		}
		return nil
	}, doublestar.WithNoFollow())
	if err == nil && tree.left < 0 {
		err = fault.New(fault.TooLarge, "gave up on %s after looking at %d names", name, maxGlobEntries).
			WithHint("start the glob in a smaller folder, or name the paths")
	}
	return matches, err
}

// boundedFS is a folder that stops listing after a number of entries. Unlike
// os.DirFS it accepts names that are not UTF-8.
type boundedFS struct {
	dir  string
	left int
}

func (t *boundedFS) Open(name string) (fs.File, error) {
	return nil, &fs.PathError{Op: "open", Path: name, Err: errors.ErrUnsupported}
}

func (t *boundedFS) Stat(name string) (fs.FileInfo, error) { return os.Stat(path.Join(t.dir, name)) }

func (t *boundedFS) ReadDir(name string) ([]fs.DirEntry, error) {
	if t.left < 0 {
		return nil, nil
	}
	entries, err := readDir(path.Join(t.dir, name), t.left+1)
	t.left -= len(entries)
	return entries, err
}
