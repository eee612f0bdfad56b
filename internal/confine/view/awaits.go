package view

import "path"

// Awaits reports whether a path of the workspace would be protected, had it existed
// when the view was built: a folder of hooks that git's settings name, for one.
func (v *View) Awaits(rel string) bool { return v.protects[path.Join(v.Workspace, rel)].missing }
