package files

import (
	"path"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// KeepWithin refuses a path that leaves the workspace, if that is asked for. This catches
// a caller's mistakes and confines nothing: the policy does that, for commands too.
func (f *Files) KeepWithin(within wire.Within, name wire.Text) error {
	return f.keepWithin(within, name, true)
}

// keepWithin, unless it is to follow, takes a link at the path's end as a name in its folder.
func (f *Files) keepWithin(within wire.Within, name wire.Text, follow bool) error {
	if !within.WorkspaceOnly {
		return nil
	}
	text, err := f.absolute(name)
	if err != nil {
		return nil // the call itself says what is wrong with it
	}
	last := "."
	if !follow {
		text, last = split(text)
	}
	if !slices.Contains(strings.Split(string(name), "/"), "..") && policy.Within(f.workspace, path.Join(resolveLoosely(text), last)) {
		return nil
	}
	return fault.New(fault.Invalid, "path %s is outside workspace %s", printable.Line(string(name)), printable.Line(f.workspace)).
		WithHint("give a path in it, without a .. or a link that leads out; or set workspace_only to false")
}
