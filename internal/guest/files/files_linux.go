package files

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Files serves the primitives. Its handlers must be called with a command's rights.
type Files struct {
	workspace, home string
	mounts          map[string]view.Kind

	// changing is held while a file is written over, so that edits do not undo
	// each other and fs.read never sees half of one.
	changing sync.RWMutex
}

// New returns the file primitives of a sandbox that was built from plan.
func New(plan view.Plan) *Files {
	f := &Files{workspace: plan.Workspace, home: plan.Home, mounts: make(map[string]view.Kind, len(plan.Mounts))}
	for _, m := range plan.Mounts {
		f.mounts[m.Path] = m.Kind
	}
	return f
}

// absolute anchors a caller's path. It leaves ".." to the kernel, as what that
// means depends on the links before it.
func (f *Files) absolute(name wire.Text) (string, error) {
	switch text := string(name); {
	case text == "":
		return "", fault.New(fault.Invalid, "the path is empty").WithHint(`use "." for the workspace`)
	case strings.Contains(text, "\x00"):
		return "", fault.New(fault.Invalid, "the path contains a NUL byte")
	case text == "~" || strings.HasPrefix(text, "~/"):
		return f.home + text[1:], nil
	case path.IsAbs(text):
		return text, nil
	default:
		return f.workspace + "/" + text, nil
	}
}

// short writes a path as results do: from the workspace, if it is inside.
func (f *Files) short(name string) string {
	if rel, ok := policy.Below(f.workspace, name); ok {
		return rel
	}
	return name
}

// hidden reports whether a resolved path is a mask or in one. A command would
// find it empty, which a caller could take for the truth.
func (f *Files) hidden(name string) bool {
	for ; name != "/" && name != "."; name = path.Dir(name) {
		if kind, ok := f.mounts[name]; ok {
			return kind == view.Mask
		}
	}
	return false
}

// exists tells a mount from one that went when the host removed what it covered.
func exists(name string) bool {
	_, err := os.Lstat(name)
	return !errors.Is(err, fs.ErrNotExist)
}

// mountWithin returns the first mount at or below a resolved path, or "".
func (f *Files) mountWithin(dir string) (first string) {
	for name := range f.mounts {
		if policy.Within(dir, name) && (first == "" || name < first) && exists(name) {
			first = name
		}
	}
	return first
}
