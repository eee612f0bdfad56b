package view

import (
	"maps"
	"path"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// Fork names the host's folders that a fork has in place of its parent's.
type Fork struct {
	// Files is what it sees at the workspace's path.
	Files string
	// Overlay, if set, is to be mounted there.
	Overlay Overlay
	// Home is its private home, and Packages is as in PythonRequest.
	Home, Packages string
	// Borrowed are paths in the workspace, relative to it, that no checkpoint
	// holds. It sees the real ones, read-only. Each must exist in Files too.
	Borrowed []string
}

// Overlay is a folder that shows Lower, and keeps what is written to it in Upper.
type Overlay struct {
	At, Lower, Upper, Work string
	// Root is the bytes of the digest of the checkpoint that Lower holds.
	Root string
}

// Decide is Explain for a path that has no links in it, and need not exist.
func (v *View) Decide(name string) Verdict { return v.decide(name) }

// Fork returns the view of a fork: the same rules, and no way to write to the
// host's own files. Nothing is looked up again, so it is also as old.
func (v *View) Fork(f Fork) *View {
	fork := *v
	fork.forked, fork.PrivateHome, fork.Notices = &f, f.Home, nil
	fork.Env, fork.grants, fork.extra = maps.Clone(v.Env), maps.Clone(v.grants), nil
	for name, rule := range fork.grants {
		switch {
		case v.borrows(name):
			delete(fork.grants, name)
			continue
		case rule.Access != ReadWrite || policy.Within(v.Workspace, name) && !fork.borrows(name):
		case slices.Contains(temporaryFolders(), name):
			rule.Access, rule.Origin, rule.Reason = Private, Always, "a fork has its own"
		case !policy.Within("/dev", name) || policy.Within("/dev/shm", name):
			rule.Access, rule.Origin, rule.Reason = ReadOnly, Always, "a fork writes only to its own workspace"
		}
		fork.grants[name] = rule
	}
	for _, m := range v.extra {
		if m.Path == packagesDir {
			m.Source = f.Packages
		}
		if m.Path != spareHome {
			fork.extra = append(fork.extra, m)
		}
	}
	for _, rel := range f.Borrowed {
		if name := path.Join(v.Workspace, rel); v.decide(name).Access.Readable() {
			fork.grants[name] = Rule{Path: name, Access: ReadOnly, Origin: Always, Reason: "no checkpoint holds it, so a fork has no copy"}
		}
	}
	newBuilder(&fork).placeHome()
	return &fork
}

// source returns where the host keeps what a sandbox sees at a path.
func (v *View) source(name string) string {
	if v.Apart() && name == v.Workspace {
		return ""
	}
	if rel, inside := policy.Below(v.Workspace, name); v.forked != nil && inside && !v.borrows(name) {
		return path.Join(v.forked.Files, rel)
	}
	return name
}

func (v *View) borrows(name string) bool {
	return v.forked != nil && slices.ContainsFunc(v.forked.Borrowed, func(rel string) bool { return policy.Within(path.Join(v.Workspace, rel), name) })
}
