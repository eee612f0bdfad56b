package view

import (
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// A ceiling is held against the rules themselves, whose paths have no links in them.
// Those very paths are mounted, through no link, so nothing can be swapped in between.

const (
	byCeiling     = "the gateway's ceiling"
	forPython     = "the sandbox's Python"
	forGPU        = "--gpu"
	keyRead       = "filesystem.allowRead"
	keyWrite      = "filesystem.allowWrite"
	keyUnhide     = "filesystem.unhide"
	keyUnprotect  = "filesystem.unprotect"
	readOnlyHint  = `to work there without writing, also give ro ["."]; or have the operator list it under ` + keyWrite + " in the ceiling file"
	forgeableHint = "a sandbox could have made that link; if you mean %s, name it directly"
)

// ResolveFolders replaces the folders of a ceiling that has just been read by their real paths.
func ResolveFolders(f *policy.Folders, home string) error {
	r, links := resolver{}, map[Link]string{}
	for _, list := range []policy.Trees{f.ReadOnly, f.ReadWrite, f.Hide, f.Protect, f.Unhide, f.Unprotect} {
		for i, name := range list {
			if rest, inHome := strings.CutPrefix(name, "~"); inHome && path.IsAbs(home) {
				name = home + rest
			} else if inHome {
				return fault.New(fault.Invalid, "%s: HOME is not set", name).WithHint("write the whole path")
			}
			p := r.resolve(name)
			if p.err != nil {
				return fault.New(fault.Invalid, "%s: %w", list[i], p.err).WithHint("create it, or take it out")
			}
			list[i] = p.path
			for _, link := range p.links {
				links[link] = p.path
			}
		}
	}
	for link, target := range links {
		if f.ReadWrite.Hold(link.Path) {
			return fault.New(fault.Invalid, "the link %s is in a folder that sandboxes may write", link.Path).WithHint(forgeableHint, target)
		}
	}
	return nil
}

// addCeiling covers what the ceiling denies.
func (b *builder) addCeiling() {
	if c := b.host.Ceiling; c != nil {
		for access, names := range map[Access]policy.Trees{Hidden: c.Folders.Hide, Protected: c.Folders.Protect} {
			for _, name := range names {
				if !b.resolve(name).missing() { // or it would be made, as Redoubt's own folders are
					b.cover(name, access, Always, byCeiling)
				}
			}
		}
	}
}

// ownScratch reports whether a path is in a workspace that Redoubt made for this sandbox.
func (v *View) ownScratch(name string) bool {
	return v.host.Scratch && policy.Within(v.Workspace, name)
}

// checkLifted refuses to take a default cover off a path, unless the ceiling permits that there.
func (b *builder) checkLifted(name string, access Access) error {
	switch c := b.host.Ceiling; {
	case c == nil || b.ownScratch(name):
	case access == Hidden && !c.Folders.Unhide.Hold(name):
		return policy.Exceeds(keyUnhide, "revealing %s, which is hidden by default", name)
	case access == Protected && !c.Folders.Unprotect.Hold(name):
		return policy.Exceeds(keyUnprotect, "writing %s, which is protected by default", name)
	}
	return nil
}

// checkOpened is checkLifted for the covers that naming a path gets past.
func (b *builder) checkOpened(name string) error {
	for dir := name; dir != "/" && !b.ownScratch(name); dir = path.Dir(dir) {
		if rule, ok := b.hides[dir]; ok && rule.Origin == ByDefault {
			return b.checkLifted(name, Hidden)
		}
	}
	return nil
}

// checkCeiling refuses a view that has more of the host than the ceiling permits.
func (b *builder) checkCeiling() error {
	c := b.host.Ceiling
	if c == nil {
		return nil
	} else if b.host.FilesOnly { // no command runs there, and its policy is Redoubt's own
		return b.checkGrant(Rule{Path: b.Workspace, Access: ReadOnly, Origin: ByUser})
	}
	for _, name := range slices.Sorted(maps.Keys(b.grants)) {
		if err := b.checkGrant(b.grants[name]); err != nil {
			return err
		}
	}
	for _, lift := range b.lifted {
		if err := b.checkLifted(lift.Path, lift.Access); err != nil {
			return err
		}
	}
	for _, copied := range b.Copies {
		// The host makes the copy, and could be led astray by a link that appears as it does.
		shared := c.Shares(copied.Source) || slices.ContainsFunc(c.Folders.ReadWrite, policy.Trees{copied.Source}.Hold)
		if !c.Reads(copied.Source) || shared {
			return policy.Exceeds(keyRead, "copying %s, which must be readable and apart from all that is writable", copied.Source)
		} else if err := b.checkOpened(copied.Source); err != nil {
			return err
		}
	}
	return nil
}

func (b *builder) checkGrant(rule Rule) error {
	c, given := b.host.Ceiling, rule.Origin == ByDefault
	switch {
	case rule.Access == Private || b.ownScratch(rule.Path):
		return nil
	case given && rule.Reason == forGPU: // which the policy has been checked for
		return nil
	case given && rule.Access == ReadOnly && (rule.Reason != forPython || b.gatewaysPython()): // the system, and the gateway's toolchains
		return nil
	case rule.Access == ReadWrite && !c.Shares(rule.Path):
		err := policy.Exceeds(keyWrite, "writing in %s (%s)", rule.Path, rule.Reason)
		if rule.Path == b.Workspace && c.Reads(rule.Path) {
			return err.WithHint(readOnlyHint)
		}
		return err
	case !c.Reads(rule.Path):
		return policy.Exceeds(keyRead, "reading %s (%s)", rule.Path, rule.Reason)
	}
	return b.checkOpened(rule.Path)
}

// gatewaysPython reports whether the interpreter is one on the gateway's own PATH, which no sandbox can have chosen.
func (b *builder) gatewaysPython() bool {
	onPath := slices.ContainsFunc(filepath.SplitList(b.host.Env["PATH"]), func(dir string) bool { return path.Clean(dir) == path.Dir(b.Python.Executable) })
	return onPath && !b.forgeable(b.resolve(b.Python.Executable))
}
