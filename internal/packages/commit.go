package packages

import (
	"bytes"
	"context"
	"maps"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
)

// maxScript is the size up to which a file among the scripts may be one of Python.
const maxScript = 16 << 20

// commit builds the next tree in dir, of hard links, and exchanges it for the
// present one. The sandbox sees all of an install or none.
func (f *Folder) commit(ctx context.Context, dir string, fetched *contents, python string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	next, err := readContents(f.tree())
	if err != nil {
		return err
	}
	next.drop(func(d *dist) bool { return fetched.dists[d.Name] != nil })
	for name, file := range fetched.files {
		if path.Dir(name) == view.PackageScripts {
			if err := pointScript(file, python); err != nil {
				return err
			}
		}
	}
	maps.Copy(next.files, fetched.files)
	maps.Copy(next.dists, fetched.dists)
	if err := next.link(ctx, dir); err != nil {
		return err
	}
	return f.replace(dir, next.set())
}

// link makes a tree of these files in dir.
func (c *contents) link(ctx context.Context, dir string) error {
	if err := os.MkdirAll(filepath.Join(dir, view.PackageSite), 0o755); err != nil {
		return err
	}
	made := map[string]bool{}
	for name, file := range c.files {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		name = filepath.Join(dir, name)
		if parent := filepath.Dir(name); !made[parent] {
			if err := os.MkdirAll(parent, 0o755); err != nil {
				return err
			}
			made[parent] = true
		}
		if err := os.Link(file, name); err != nil {
			return err
		}
	}
	return nil
}

// pointScript makes a script that would start the installer's interpreter start the sandbox's.
func pointScript(file, python string) error {
	data, _ := readFile(file, maxScript) // what cannot be read is not ours to change
	rest, ours := bytes.CutPrefix(data, []byte("#!"+venvPython))
	if !ours {
		return nil
	}
	if strings.ContainsAny(python, " \t\n") || len(python) > 200 { // more than a #! line can hold
		// The shell runs the second line, which to Python is the start of a string.
		options, script, _ := bytes.Cut(rest, []byte("\n"))
		quoted := "'" + strings.ReplaceAll(python, "'", `'"'"'`) + "'"
		python, rest = "/bin/sh\n'''exec' "+quoted+string(options)+` "$0" "$@"`+"\n' '''\n", script
	}
	return os.WriteFile(file, append([]byte("#!"+python), rest...), 0)
}
