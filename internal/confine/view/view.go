// Package view decides what a sandbox sees of the host's files.
//
//	v, err := view.Build(p, host)
//	v.Explain("~/.ssh")  // for people
//	v.Plan()             // for package confine to mount
//
// It reads the host's names, git's configuration and git's index, and changes
// nothing. Every path in a View is absolute and free of symbolic links.
package view

import (
	"path"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// Access is what a sandbox can do with a path of the host.
type Access string

// The kinds of access.
const (
	Absent    Access = "absent"    // not in the sandbox at all
	Private   Access = "private"   // the sandbox has its own folder of that name
	ReadOnly  Access = "read-only" // granted for reading
	ReadWrite Access = "writable"  // granted for reading and writing
	Protected Access = "protected" // readable, and not writable under any grant
	Hidden    Access = "hidden"    // covered by an empty file or folder
)

// Readable reports whether the sandbox sees the host's content.
func (a Access) Readable() bool { return a == ReadOnly || a == ReadWrite || a == Protected }

// Origin says who made a rule, and so what can lift it.
type Origin string

// The origins.
const (
	ByDefault Origin = "default" // --unhide or --unprotect lifts it
	ByUser    Origin = "user"    // a flag or the policy file
	Always    Origin = "always"  // nothing lifts it
)

// Rule gives a path, and all below it, an access.
type Rule struct {
	Path   string `json:"path"`
	Access Access `json:"access"`
	Origin Origin `json:"origin"`
	Reason string `json:"reason"`

	missing bool   // there is nothing to cover yet
	named   bool   // the user wrote this very path, and not a glob that matched it
	links   []Link // the symbolic links that lead from the name it was given to Path
}

// Host is what Build needs to know about the caller.
type Host struct {
	Env policy.Environ
	// Cwd is the caller's current folder.
	Cwd string
	// Own lists Redoubt's state and configuration folders.
	Own []string
	// Homes is the folder that holds each workspace's private home.
	Homes string
	// Executable is the running program.
	Executable string
	// Root is set for user 0, who owns the system's secrets.
	Root bool
	// FilesOnly asks for just the workspace, unprotected: enough to save and
	// restore it, and too little to run a command.
	FilesOnly bool
	// Lasting says that the sandbox may restore its own files, and be forked.
	Lasting bool
	// Scratch says that Redoubt made the workspace, in a folder of its own, which stays hidden around it.
	Scratch bool
	// Python, if set, asks for an interpreter to be chosen.
	Python *PythonRequest
	// Installer, if set, asks for that sandbox in place of one around a workspace.
	Installer *Installer
	// Authority is the certificate, in PEM, with which the proxy ends TLS for the hosts that have secrets.
	Authority string
	// StandIns are the variables that take the place of those secrets.
	StandIns policy.Environ
	// Fork, if set, asks for the view of a fork with these folders, which is being started again.
	Fork *Fork
	// Ceiling, if set, is the most that the sandbox may have.
	Ceiling *policy.Ceiling
	// Remembered returns the Found of this workspace's last sandbox. It may be nil.
	Remembered func(workspace string) []string
}

// View is a policy resolved against the host's files at one moment.
type View struct {
	Workspace string
	// Dir is where commands start.
	Dir string
	// Home is the caller's real home, or "" if there is none.
	Home string
	// PrivateHome is the folder on the host that stands in for it.
	PrivateHome string
	// Copies are what it is seeded with.
	Copies []Copy
	// Env holds the variables that describe this view. Environment has all that commands get.
	Env policy.Environ
	// GitDirs are the git folders of the workspace's own repository.
	GitDirs []string
	// Python is the interpreter, if Host asked for one and there is one.
	Python Python
	// Found lists what the search of the workspace covered. A command can hide
	// files from the next search, by burying or locking them, but not from this list.
	Found []string
	// Searched says how far that search went.
	Searched Search
	// Sockets are the host's Unix sockets that the sandbox may connect to.
	Sockets []string
	// Notices tell the user about parts of the policy that have no effect.
	Notices []string

	host      Host
	policy    policy.Policy
	forked    *Fork
	container *Container // nil unless it is one's
	unhide    policy.Patterns
	unprotect policy.Patterns
	grants    map[string]Rule // Private, ReadOnly and ReadWrite
	hides     map[string]Rule
	protects  map[string]Rule
	extra     []Mount // mounts that are not the host's path of the same name
	links     []Link  // in folders of the sandbox's own
	files     []File
	fixedEnv  policy.Environ // what not even the policy's variables replace
}

// Verdict is the access to a path, and the rule that decides it.
type Verdict struct {
	Path   string `json:"path"`
	Access Access `json:"access"`
	Rule   *Rule  `json:"rule,omitempty"`
}

// decide applies the rules to a resolved path. The nearest grant or hiding rule
// wins, and hiding wins a tie. Protection and Always rules win from any distance.
func (v *View) decide(name string) Verdict {
	var nearest, protection *Rule
	for dir := name; dir != "/"; dir = path.Dir(dir) {
		if rule, ok := v.hides[dir]; ok && (nearest == nil || rule.Origin == Always) && v.grants[dir].Access != Private {
			nearest = &rule
		}
		if rule, ok := v.grants[dir]; ok && nearest == nil {
			nearest = &rule
		}
		if rule, ok := v.protects[dir]; ok && protection == nil && !rule.missing {
			protection = &rule
		}
		if (v.host.Scratch || v.Apart()) && dir == v.Workspace {
			break
		}
	}
	switch {
	case nearest == nil:
		return Verdict{name, Absent, nil}
	case nearest.Access == ReadWrite && protection != nil:
		return Verdict{name, Protected, protection}
	}
	return Verdict{name, nearest.Access, nearest}
}

// Rules returns the rules that shape the sandbox, sorted by path.
func (v *View) Rules() []Rule {
	var rules []Rule
	for _, rule := range v.grants {
		if v.decide(rule.Path).Access != Hidden {
			rules = append(rules, rule)
		}
	}
	for _, rule := range v.hides {
		if v.needsMask(rule) {
			rules = append(rules, rule)
		}
	}
	for _, rule := range v.protects {
		if v.needsProtection(rule) {
			rules = append(rules, rule)
		}
	}
	slices.SortStableFunc(rules, func(a, b Rule) int { return ComparePaths(a.Path, b.Path) })
	return rules
}

// needsMask reports whether the sandbox would see the path but for this rule.
func (v *View) needsMask(rule Rule) bool {
	return !rule.missing && v.decide(path.Dir(rule.Path)).Access.Readable()
}

// needsProtection reports whether the sandbox could write the path but for this rule.
func (v *View) needsProtection(rule Rule) bool {
	_, granted := v.grants[rule.Path]
	return !rule.missing && !granted && v.decide(rule.Path).Access == Protected &&
		v.decide(path.Dir(rule.Path)).Access == ReadWrite
}

// HiddenInWorkspace returns the hidden paths, relative to the workspace.
func (v *View) HiddenInWorkspace() []string {
	var hidden []string
	for _, rule := range v.hides {
		if rel, ok := policy.Below(v.Workspace, rule.Path); ok && !rule.missing {
			hidden = append(hidden, rel)
		}
	}
	slices.Sort(hidden)
	return hidden
}

// WritableElsewhere returns the writable grants that no checkpoint covers.
func (v *View) WritableElsewhere() []string {
	var paths []string
	hidden := v.HiddenInWorkspace()
	for _, rule := range v.grants {
		rel, inWorkspace := policy.Below(v.Workspace, rule.Path)
		saved := inWorkspace && v.policy.Bare == nil && !slices.ContainsFunc(hidden, func(dir string) bool { return policy.Within(dir, rel) })
		if !saved && v.decide(rule.Path).Access == ReadWrite && rule.Access == ReadWrite && !policy.Within("/dev", rule.Path) {
			paths = append(paths, rule.Path)
		}
	}
	slices.Sort(paths)
	return paths
}

// ComparePaths orders a folder just before its contents.
func ComparePaths(a, b string) int {
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return 1
		default:
			return int(a[i]) - int(b[i])
		}
	}
	return len(a) - len(b)
}
