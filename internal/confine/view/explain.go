package view

import (
	"fmt"
	"path"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
)

// Explain says what the sandbox can do with a path of the host, which is written
// as in a policy, and whether that path exists.
func (v *View) Explain(name string) (verdict Verdict, exists bool) {
	if plain := path.Join(v.anchor(name)); v.Apart() && policy.Within(v.Workspace, plain) {
		return v.decide(plain), false
	}
	p := resolver{}.resolve(path.Join(v.anchor(name)))
	if slices.Contains(Devices(), p.path) || policy.Within("/proc", p.path) {
		rule := &Rule{Path: p.path, Access: Private, Origin: Always, Reason: "every sandbox has its own"}
		return Verdict{p.path, Private, rule}, !p.missing()
	}
	return v.decide(p.path), !p.missing()
}

// Short writes a path as the user would: from the workspace or the home.
func (v *View) Short(name string) string {
	if rel, ok := policy.Below(v.Workspace, name); ok {
		return rel
	}
	if rel, ok := policy.Below(v.Home, name); ok && v.Home != "" {
		return path.Join("~", rel)
	}
	return name
}

// Describe puts a verdict into one clause: the target, the access and the rule.
func (v *View) Describe(verdict Verdict) string {
	name, rule := v.Short(verdict.Path), verdict.Rule
	if name == "." {
		name = verdict.Path
	}
	switch {
	case rule == nil:
		return name + " is not in the sandbox: nothing grants it"
	case rule.Path == verdict.Path:
		return fmt.Sprintf("%s is %s (%s)", name, verdict.Access, rule.Reason)
	case verdict.Access == Private:
		return fmt.Sprintf("%s is not in the sandbox, which has its own %s", name, v.Short(rule.Path))
	case rule.Path == v.Workspace:
		return fmt.Sprintf("%s is %s: it is in the workspace", name, verdict.Access)
	}
	return fmt.Sprintf("%s is %s: it is in %s (%s)", name, verdict.Access, v.Short(rule.Path), rule.Reason)
}

// Remedy says what would give the sandbox more access, or "" if it has all.
func (v *View) Remedy(verdict Verdict) string {
	target := printable.Argument(v.Short(verdict.Path))
	switch rule := verdict.Rule; {
	case verdict.Access == ReadWrite:
		return ""
	case verdict.Access == ReadOnly && rule.Origin == Always:
		return "write it from the sandbox that the fork came from"
	case verdict.Access == ReadOnly:
		return "to write it, add --rw " + target
	case rule != nil && rule.Origin == Always:
		return "no sandbox can reach it"
	case verdict.Access == Absent || verdict.Access == Private:
		return fmt.Sprintf("to read it, add --ro %s; to write it, --rw %s", target, target)
	case rule.Origin == ByUser:
		return "to allow it, take " + rule.Reason + " out of the policy"
	case verdict.Access == Hidden:
		return "to read it, add --unhide " + target
	default:
		return "to write it, add --unprotect " + printable.Argument(v.Short(rule.Path))
	}
}

// LeadsToGrant reports whether the sandbox has a folder of this name only to hold a grant.
func (v *View) LeadsToGrant(name string) bool {
	for granted := range v.grants {
		if policy.Within(name, granted) {
			return true
		}
	}
	return false
}

// Repository returns the git working tree above the workspace, or "".
func (v *View) Repository() string {
	for dir := path.Dir(v.Workspace); dir != "/"; dir = path.Dir(dir) {
		if !(resolver{}).resolve(dir + "/.git").missing() {
			return dir
		}
	}
	return ""
}

// Holding returns the verdict on a covered path inside a folder, which keeps that from being renamed.
func (v *View) Holding(dir string) (Verdict, bool) {
	for _, rule := range v.Rules() {
		if (rule.Access == Hidden || rule.Access == Protected) && policy.Within(dir, rule.Path) && dir != v.Workspace {
			return v.decide(rule.Path), true
		}
	}
	return Verdict{}, false
}
