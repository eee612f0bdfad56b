package view

import (
	"maps"
	"path"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// Grant is a file or a folder for a sandbox that is already running.
type Grant struct {
	Path     string // absolute, and no glob
	Writable bool
	// OnlyFile refuses a folder.
	OnlyFile bool
	// Reveal lets it lie in a folder that the policy hides, as naming it in the policy would.
	Reveal bool
}

// Addition is what makes a Grant true. Its Mount has no Path if the sandbox has that already.
type Addition struct {
	Mount Mount
	Links []Link
	// Folder says what was judged, since the path may have been replaced by the time that it is mounted.
	Folder bool
}

// Admit plans a grant, or refuses it. No cover is added with it, so none of the view's may lie in it.
// A folder is not searched for what a default would cover.
func (v *View) Admit(g Grant) (a Addition, err error) {
	wider := *v
	wider.grants = maps.Clone(v.grants)
	b, access := newBuilder(&wider), ReadOnly
	if g.Writable {
		access = ReadWrite
	}
	p := b.resolve(g.Path)
	if p.err != nil {
		return a, fault.New(fault.NotFound, "cannot use %s: %w", g.Path, p.err)
	} else if !p.isFile() && (g.OnlyFile || !p.isDir() || p.path == "/") {
		return a, fault.New(fault.Invalid, "%s is not a plain file", g.Path)
	} else if err := v.checkUncovered(g, p); err != nil {
		return a, err
	} else if err := b.grantForUser(p, access, g.Path); err != nil {
		return a, err
	} else if _, judged := b.grants[p.path]; !judged { // a policy's path is passed over, if a link in /proc leads to it
		return a, fault.New(fault.Denied, "%s leads through /proc", g.Path).WithHint("name the file itself")
	} else if err := b.checkCeiling(); err != nil {
		return a, err
	}
	for _, link := range p.links {
		switch access := v.decide(link.Path).Access; {
		case access == ReadWrite || access == Hidden:
			return a, fault.New(fault.Denied, "%s leads through the link %s", g.Path, link.Path).WithHint(forgeableHint, p.path)
		case !access.Readable():
			a.Links = append(a.Links, link)
		}
	}
	if had := v.decide(p.path).Access; had != ReadWrite && (g.Writable || !had.Readable()) {
		a.Folder = p.isDir()
		a.Mount = Mount{Kind: Bind, Path: p.path, Source: p.path, Writable: g.Writable, Make: !had.Readable()}
	}
	return a, nil
}

func (v *View) checkUncovered(g Grant, p place) error {
	if policy.IsEnvFile(path.Base(p.path)) && p.isFile() {
		return fault.New(fault.Denied, "%s is hidden, as a file of that name holds secrets", p.path).WithHint("give the data another name")
	}
	for _, rules := range []map[string]Rule{v.hides, v.protects} {
		for _, rule := range rules {
			around, within := policy.Within(rule.Path, p.path), policy.Within(p.path, rule.Path) && !rule.missing
			if around && g.Reveal && rule.Access == Hidden && rule.Origin == ByUser || rule.Access == Protected && !g.Writable {
				continue
			} else if around || within {
				return fault.New(fault.Denied, "cannot use %s: %s is %s (%s)", g.Path, rule.Path, rule.Access, rule.Reason).WithHint("copy it elsewhere first")
			}
		}
	}
	return nil
}
