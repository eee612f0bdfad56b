package view

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/programs"
)

// Bounds on the search of /etc for root's secrets, and of a protected folder for links.
const (
	maxEtcEntries    = 20_000
	maxLinkedEntries = 200
)

// cover adds a Hidden or Protected rule, unless it is a default that the policy lifts.
func (b *builder) cover(name string, access Access, origin Origin, reason string) {
	rules, lifted := b.protects, b.unprotect
	if access == Hidden {
		rules, lifted = b.hides, b.unhide
	}
	p := b.resolve(name)
	if p.path == "/" {
		return
	} else if origin == ByDefault && (lifted.Covers(path.Clean(name)) || lifted.Covers(p.path)) {
		b.lifted = append(b.lifted, Rule{Path: p.path, Access: access})
		return
	}
	strength := []Origin{"", ByDefault, ByUser, Always}
	rule := rules[p.path]
	if slices.Index(strength, origin) > slices.Index(strength, rule.Origin) {
		rule.Path, rule.Access, rule.Origin, rule.Reason, rule.missing = p.path, access, origin, reason, p.missing()
	}
	rule.links = append(rule.links, p.links...)
	rules[p.path] = rule
	if access == Hidden && !rule.missing {
		// Only the user can open something inside a hidden folder, and a glob is not their word against a default.
		maps.DeleteFunc(b.grants, func(name string, grant Rule) bool {
			return policy.Within(p.path, name) && grant.Access != Private && (grant.Origin == ByDefault || !grant.named && origin != ByUser)
		})
	}
	if access == Protected && origin == ByDefault && p.isDir() && !b.seen[p.path] && len(b.seen) < maxGitDirs {
		b.seen[p.path] = true
		b.protectLinked(p.path, reason)
	}
}

// protectLinked protects what the links in a protected folder lead to: a hook is
// often a link to a script in the workspace.
func (b *builder) protectLinked(dir, reason string) {
	entries, _ := readDir(dir, maxLinkedEntries)
	for _, e := range entries {
		if name := dir + "/" + e.Name(); e.Type()&fs.ModeSymlink != 0 && !policy.Within(b.resolve(name).path, b.Workspace) {
			b.cover(name, Protected, ByDefault, reason)
		}
	}
}

func (b *builder) coverForUser(flag string, names []string, access Access) error {
	var revealed policy.Patterns
	if b.policy.Bare != nil && access == Hidden {
		revealed = b.patterns(b.policy.Bare.Revealed)
	}
	return b.each(flag, names, func(name string, p place, reason string) error {
		if revealed.Names(p.path) {
			return nil
		} else if p.path == "/" {
			return fault.New(fault.Invalid, "%s would leave the sandbox nothing", reason).
				WithHint("only what is granted is there to begin with; see redoubt policy")
		}
		b.cover(name, access, ByUser, reason)
		return nil
	})
}

// addOwn keeps Redoubt's own files out of reach.
func (b *builder) addOwn() error {
	b.addCeiling()
	for _, dir := range b.host.Own {
		b.cover(dir, Hidden, Always, "Redoubt's own state and settings")
	}
	if b.policy.File != "" {
		// A policy that was piped in leads into /proc, and is nowhere to be reached.
		if name := from(b.host.Cwd, b.policy.File); b.resolve(name).isFile() {
			b.cover(name, Hidden, Always, "the policy file")
		}
	}
	return nil
}

// Creatable returns those of Redoubt's own folders that do not exist and that
// a command could create. They must be made, and the view built again.
func (v *View) Creatable() []string {
	var dirs []string
	for _, rule := range v.hides {
		if rule.Origin == Always && rule.missing && v.decide(path.Dir(rule.Path)).Access == ReadWrite {
			dirs = append(dirs, rule.Path)
		}
	}
	return dirs
}

func (b *builder) addHides() error {
	for _, name := range policy.SystemSecrets() {
		b.cover(name, Hidden, ByDefault, "a secret of the system")
	}
	if b.host.Root && b.decide("/etc").Access.Readable() {
		left := maxEtcEntries
		if b.hideUnshared("/etc", &left); left < 0 {
			return fault.New(fault.TooLarge, "/etc has more than %d names, too many to search for root's secrets", maxEtcEntries).
				WithHint("run Redoubt as an ordinary user")
		}
	}
	if b.policy.Bare == nil {
		b.coverInHome(policy.HomeSecrets(), Hidden, "credentials")
	}
	return b.coverForUser("--hide", b.policy.Hide, Hidden)
}

// hideUnshared hides what other users cannot read. Root without capabilities
// still owns those files.
func (b *builder) hideUnshared(dir string, left *int) {
	entries, _ := readDir(dir, *left+1) // what we cannot list, the sandbox cannot
	*left -= len(entries)
	var st syscall.Stat_t
	for _, e := range entries {
		if *left < 0 || e.Type()&fs.ModeSymlink != 0 {
			continue
		}
		switch name := dir + "/" + e.Name(); {
		case name == b.Workspace || syscall.Lstat(name, &st) != nil:
		case st.Mode&0o004 == 0 && (e.IsDir() || st.Size > 0):
			b.cover(name, Hidden, ByDefault, "only root can read it")
		case e.IsDir():
			b.hideUnshared(name, left)
		}
	}
}

// coverInHome covers names in the home, also where XDG_CONFIG_HOME moves them.
func (b *builder) coverInHome(names []string, access Access, reason string) {
	config := b.host.Env["XDG_CONFIG_HOME"]
	for _, name := range names {
		if b.Home != "" {
			b.cover(b.Home+"/"+name, access, ByDefault, reason)
		}
		if rest, ok := strings.CutPrefix(name, ".config/"); ok && path.IsAbs(config) {
			b.cover(config+"/"+rest, access, ByDefault, reason)
		}
	}
}

func (b *builder) addProtections() error {
	b.search()
	b.coverInHome(policy.HomeStartup(), Protected, runsLater)
	if b.host.Executable != "" {
		b.cover(b.host.Executable, Protected, ByDefault, "Redoubt itself")
		for _, name := range []string{programs.Small, programs.Large} { // each starts the other
			if beside := path.Join(path.Dir(b.host.Executable), name); beside != b.host.Executable {
				b.cover(beside, Protected, ByDefault, "Redoubt itself")
			}
		}
	}
	return b.coverForUser("--protect", b.policy.Protect, Protected)
}

// addUnhidden makes what --unhide names readable, if nothing else does.
func (b *builder) addUnhidden() error {
	return b.each("--unhide", b.policy.Unhide, func(_ string, p place, reason string) error {
		if verdict := b.decide(p.path); verdict.Access.Readable() || verdict.Access == Hidden && verdict.Rule.Origin == ByUser {
			return nil
		}
		return b.grantForUser(p, ReadOnly, reason)
	})
}

// Appeared looks again, and returns the paths that would now be protected and
// that a command was free to create.
func (v *View) Appeared() []string {
	if v.Apart() {
		return nil
	}
	now := *v
	now.grants, now.hides, now.protects = maps.Clone(v.grants), maps.Clone(v.hides), map[string]Rule{}
	now.Found, now.Notices = nil, nil
	_ = newBuilder(&now).addProtections() // a glob that has grown too large leaves the other rules
	var appeared []string
	for name, rule := range now.protects {
		if !rule.missing && v.decide(name).Access == ReadWrite {
			appeared = append(appeared, name)
		}
		for _, link := range rule.links {
			if before := v.protects[name]; !slices.Contains(before.links, link) && v.decide(link.Path).Access == ReadWrite {
				appeared = append(appeared, link.Path)
			}
		}
	}
	slices.Sort(appeared)
	return slices.Compact(appeared)
}

// Guarded returns the protected paths that exist, and the links that lead to them.
func (v *View) Guarded() (names []string) {
	for name, rule := range v.protects {
		if !rule.missing && v.decide(name).Access == Protected {
			names = append(names, name)
		}
		for _, link := range rule.links {
			if access := v.decide(link.Path).Access; access == ReadWrite || access == Protected {
				names = append(names, link.Path)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
