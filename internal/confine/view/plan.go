package view

import (
	"maps"
	"path"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Paths that exist only inside a sandbox.
const (
	OwnDir    = "/.redoubt"
	GitConfig = OwnDir + "/gitconfig"
	// MasksDir has a file or a folder for each mask.
	MasksDir  = OwnDir + "/masks"
	spareHome = OwnDir + "/home"
	goModules = OwnDir + "/go-modules"
)

// Devices returns the host's device nodes that every sandbox has.
func Devices() []string {
	return []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}
}

// Kind is a kind of mount.
type Kind byte

// The kinds of mount.
const (
	Bind    Kind = iota // the host's Source
	Device              // the host's Source, with its device nodes usable
	Scratch             // an empty folder in memory
	Mask                // an empty, read-only file or folder over Path, if it exists
	Protect             // Path over itself, read-only, if it exists
	Replace             // Source, one of the plan's Files or Sockets, over Path, if it exists or is to be made
)

// Mount is one step in building a sandbox's file system.
type Mount struct {
	Kind     Kind
	Path     string
	Source   string
	Writable bool
	// Make is set if the mount point is in a folder of the sandbox's own, and
	// must be created. Nothing is ever created in the host's folders.
	Make bool
	// Optional is set if Source may be missing, as in a fork that has deleted it.
	Optional bool
	// Lasting is set for the private home, where earlier commands have had their way.
	Lasting bool
	// Locked is set for the mask of a file that cannot be opened, rather than read as empty.
	Locked bool
	// Pins are the folders and links below Path, relative to it, that lead to
	// another mount. Renaming one would take that mount along.
	Pins []string
}

// Plan is a View as mounts.
type Plan struct {
	Workspace string
	Source    string  // where the host keeps the workspace's files
	Overlay   Overlay // to mount there first, if its At is set
	Home      string  // $HOME, as commands have it
	Mounts    []Mount // each before those below it
	Links     []Link  // to create, all in folders of the sandbox's own
	Files     []File
	Sockets   []Socket
	// Hostname and ProxyPorts are those of a policy.Bare.
	Hostname   string
	ProxyPorts []int
	NoLinks    bool // as in the policy
}

// File is a file in OwnDir that is written for the sandbox.
type File struct {
	Path, Text string
	// After names files of a container's image. The first that is there comes before Text.
	After []string
}

// Socket is a socket in OwnDir at which the guest stands in for the host's Target, or else AppSocket.
type Socket struct{ Path, Target string }

// Plan returns the mounts that enforce v.
func (v *View) Plan() Plan {
	plan := Plan{
		Workspace: v.Workspace, Source: v.source(v.Workspace), Home: v.Env["HOME"],
		Mounts: slices.Clone(v.extra), Links: slices.Clone(v.links), Files: v.files, NoLinks: v.policy.NoLinks,
	}
	if v.forked != nil {
		plan.Overlay = v.forked.Overlay
	}
	if bare := v.policy.Bare; bare != nil {
		plan.Hostname, plan.ProxyPorts = bare.Hostname, bare.ProxyPorts
	}
	for i, target := range v.Sockets {
		plan.Sockets = append(plan.Sockets, Socket{ownSocket(i), target})
	}
	if v.Env[wire.AppSocketVariable] != "" {
		plan.Sockets = append(plan.Sockets, Socket{Path: AppSocket})
	}
	for _, rule := range v.Rules() {
		if m, ok := v.mount(rule); ok {
			plan.Mounts = append(plan.Mounts, m)
		}
	}
	slices.SortFunc(plan.Mounts, func(a, b Mount) int { return ComparePaths(a.Path, b.Path) })

	links, fixed := map[string]Link{}, map[string]bool{}
	for _, m := range plan.Mounts {
		fixed[path.Dir(m.Path)] = true
	}
	for _, rule := range v.grants {
		for _, link := range rule.links {
			if !v.decide(link.Path).Access.Readable() && v.decide(link.Path).Access != Hidden {
				links[link.Path] = link
			}
		}
	}
	for _, rules := range []map[string]Rule{v.hides, v.protects} {
		for _, rule := range rules {
			for _, link := range rule.links {
				fixed[link.Path] = fixed[link.Path] || v.decide(link.Path).Access == ReadWrite
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(links)) {
		plan.Links = append(plan.Links, links[name])
	}
	if !v.host.FilesOnly {
		plan.pin(fixed)
	}
	return plan
}

// Covers returns the masks and protections. A container's masks are named for their places in this list.
func (p Plan) Covers() []Mount {
	return slices.DeleteFunc(slices.Clone(p.Mounts), func(m Mount) bool { return m.Kind != Mask && m.Kind != Protect })
}

func (v *View) mount(rule Rule) (Mount, bool) {
	m := Mount{Path: rule.Path}
	around := v.decide(path.Dir(rule.Path)).Access
	switch rule.Access {
	case Hidden:
		m.Kind, m.Locked = Mask, v.policy.Bare != nil
		return m, true
	case Protected:
		m.Kind = Protect
		return m, true
	case Private:
		m.Kind, m.Writable = Scratch, true
		if rule.Path == v.Home && v.policy.Bare == nil {
			m.Kind, m.Source, m.Lasting = Bind, v.PrivateHome, true
		}
	default:
		m.Source, m.Writable = v.source(rule.Path), v.decide(rule.Path).Access == ReadWrite
		m.Optional = v.forked != nil && rule.Path != v.Workspace
		if policy.Within("/dev", rule.Path) && !policy.Within("/dev/shm", rule.Path) {
			m.Kind, m.Writable = Device, false // the node itself is never the sandbox's to change
		} else if around.Readable() && m.Writable == (around == ReadWrite) && rule.Path != v.Workspace && !v.borrows(rule.Path) {
			return m, false // the mount above gives the same, and renames across this one keep working
		}
	}
	m.Make = !around.Readable()
	return m, true
}

// pin hands each path to be fixed, and the folders above it, to the writable
// mount that it is in.
func (p *Plan) pin(fixed map[string]bool) {
	index := map[string]int{}
	for i, m := range p.Mounts {
		index[m.Path] = i
	}
	for name, ok := range fixed {
		var chain []string
		for ; ok && name != "/"; name = path.Dir(name) {
			i, isMount := index[name]
			if !isMount {
				chain = append(chain, name)
				continue
			}
			if m := &p.Mounts[i]; m.Writable {
				for _, pin := range chain {
					m.Pins = append(m.Pins, pin[len(name)+1:])
				}
			}
			break
		}
	}
	for i := range p.Mounts {
		m := &p.Mounts[i]
		slices.SortFunc(m.Pins, ComparePaths)
		m.Pins = slices.Compact(m.Pins)
	}
}
