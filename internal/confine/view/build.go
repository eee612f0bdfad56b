package view

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// builder adds rules to a View.
type builder struct {
	*View
	resolver
	seen    map[string]bool // the folders that have been looked into for more to protect
	indexes map[string]gitIndex
	imports []string // the folders that a client imports from
	lifted  []Rule   // the defaults that the policy took off
}

func newBuilder(v *View) *builder {
	return &builder{View: v, resolver: resolver{}, seen: map[string]bool{}, indexes: map[string]gitIndex{}}
}

// Build resolves a policy, or says why no sandbox can honour it.
func Build(p policy.Policy, host Host) (*View, error) {
	b := newBuilder(&View{
		Env: policy.Environ{"REDOUBT_SANDBOX": "1"}, host: host, policy: p,
		grants: map[string]Rule{}, hides: map[string]Rule{}, protects: map[string]Rule{},
	})
	// Grants come first: a cover is looked for only where a grant reaches.
	steps := []func() error{
		b.addWorkspace, b.addPrivate, b.addUserGrants, b.addSystem, b.addGPU, b.addToolchains, b.addPython,
		b.addGitSettings, b.addOwn, b.addHides, b.hidePipSecrets, b.addProtections, b.addUnhidden, b.addGoModules,
		b.addCopies, b.addProxy, b.addAuthority, b.addSockets, b.addApps, b.checkCeiling, b.check,
	}
	if p.Bare != nil {
		steps = b.bareSteps()
	}
	if host.FilesOnly {
		steps = []func() error{b.addWorkspace, b.addOwn, b.addHides, b.addProtections, b.checkCeiling, b.check}
	}
	if host.Installer != nil {
		steps = []func() error{b.addInstaller, b.addOwn, b.addHides}
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, err
		}
	}
	if host.FilesOnly {
		clear(b.protects)
	} else if host.Fork != nil && host.Installer == nil {
		return b.Fork(*host.Fork), nil
	}
	return b.View, nil
}

// Workspace returns the real path of a workspace that was named from cwd.
func Workspace(cwd, name string) (string, error) {
	p, err := resolver{}.workspace(cwd, name)
	return p.path, err
}

func (r resolver) workspace(cwd, name string) (place, error) {
	p := r.resolve(from(cwd, name))
	switch {
	case errors.Is(p.err, fs.ErrNotExist):
		return p, fault.New(fault.Invalid, "cannot use the workspace: %w", p.err).WithHint("check the path %s, or make that folder", p.path)
	case p.err != nil:
		return p, fault.New(fault.Invalid, "cannot use the workspace: %w", p.err).WithHint("name a folder that you can enter")
	case !p.isDir():
		return p, fault.New(fault.Invalid, "the workspace %s is not a folder", p.path).WithHint("name the folder that holds it")
	case p.path == "/" || p.path == "/dev" || policy.Within("/proc", p.path) || policy.Within("/sys", p.path):
		hint := "name your project's folder"
		if name == "." {
			hint = "change to your project's folder, or name it with --workspace"
		}
		return p, fault.New(fault.Invalid, "%s cannot be a workspace", p.path).WithHint("%s", hint)
	}
	return p, nil
}

func (b *builder) addWorkspace() error {
	p, err := b.workspace(b.host.Cwd, b.policy.Workspace)
	if err != nil {
		return err
	}
	b.Workspace = p.path
	b.findHome()
	names := func(list []string) bool {
		return slices.ContainsFunc(list, func(name string) bool { return b.resolve(path.Join(b.anchor(name))).path == p.path })
	}
	access := ReadWrite
	if names(b.policy.ReadOnly) && !names(b.policy.ReadWrite) && !b.host.FilesOnly {
		access = ReadOnly
	}
	b.grant(p, access, ByUser, "the workspace")
	b.markNamed(p.path)
	return nil
}

// findHome also reads the patterns that may start from there.
func (b *builder) findHome() {
	if home := b.resolve(b.host.Env["HOME"]); path.IsAbs(b.host.Env["HOME"]) && home.isDir() && home.path != "/" {
		b.Home = home.path
	}
	b.unhide, b.unprotect = b.patterns(b.policy.Unhide), b.patterns(b.policy.Unprotect)
}

func (b *builder) markNamed(name string) {
	if rule, ok := b.grants[name]; ok {
		rule.named = true
		b.grants[name] = rule
	}
}

func temporaryFolders() []string { return []string{"/tmp", "/var/tmp", "/dev/shm"} }

// addPrivate gives the sandbox its own temporary folders and home.
func (b *builder) addPrivate() error {
	for _, dir := range temporaryFolders() {
		if !policy.Within(b.Workspace, dir) {
			b.grant(place{path: dir}, Private, ByDefault, "a temporary folder that ends with the sandbox")
		}
	}
	b.PrivateHome = privateHome(b.host.Homes, b.Workspace)
	switch home := b.resolve(b.host.Env["HOME"]); {
	case b.Home == "" || policy.Within(b.Workspace, b.Home):
	case b.policy.ShareHome:
		b.grant(home, ReadOnly, ByUser, "--share-home")
	default:
		b.grant(home, Private, ByDefault, "a home that lasts as long as this workspace's history")
	}
	return nil
}

func privateHome(homes, workspace string) string {
	sum := sha256.Sum256([]byte(workspace))
	return path.Join(homes, hex.EncodeToString(sum[:8]))
}

// grant adds a rule unless the same path has a stronger one.
func (b *builder) grant(p place, access Access, origin Origin, reason string) {
	strength := []Access{"", Private, ReadOnly, ReadWrite}
	rule := b.grants[p.path]
	if slices.Index(strength, access) > slices.Index(strength, rule.Access) {
		rule.Path, rule.Access, rule.Origin, rule.Reason = p.path, access, origin, reason
	}
	rule.links = append(rule.links, p.links...)
	b.grants[p.path] = rule
}

// offer grants a default for reading, unless that would narrow or widen another grant.
func (b *builder) offer(p place, reason string) {
	if p.err != nil || b.planted(p) != "" || p.path == "/" || b.Home != "" && policy.Within(p.path, b.Home) {
		return
	}
	switch verdict := b.decide(p.path); {
	case verdict.Access.Readable():
		b.grant(place{path: verdict.Rule.Path, links: p.links}, verdict.Access, verdict.Rule.Origin, verdict.Rule.Reason)
	case verdict.Access == Absent || verdict.Rule.Path != p.path:
		b.grant(p, ReadOnly, ByDefault, reason)
	}
}

// planted returns a link that leads from the workspace to p, outside it. The
// workspace's content is not the user's word: it must not choose what is granted.
// Under a ceiling, nor must what any other sandbox could have written.
func (b *builder) planted(p place) string {
	for _, link := range p.links {
		if c := b.host.Ceiling; policy.Within(b.Workspace, link.Path) && !policy.Within(b.Workspace, p.path) && b.writesWorkspace() || c.Shares(link.Path) && !c.Reads(p.path) {
			return link.Path
		}
	}
	return ""
}

// each calls add with every place that a policy's paths stand for.
func (b *builder) each(flag string, names []string, add func(name string, p place, reason string) error) error {
	for _, given := range names {
		matches, err := b.expand(given)
		if err != nil {
			return fmt.Errorf("%s: %w", flag, err)
		}
		found := false
		for _, name := range matches {
			p := b.resolve(name)
			found = found || !p.missing()
			if err := add(name, p, flag+" "+given); err != nil {
				return err
			}
			if name == path.Join(b.anchor(given)) && slices.Contains([]string{"--ro", "--rw", "--unhide"}, flag) {
				b.markNamed(p.path)
			}
		}
		if found = found || slices.Contains(b.policy.Optional, given); !found && flag == "--rw" {
			b.Notices = append(b.Notices, fmt.Sprintf("--rw %s matches nothing, so nothing written there reaches the host; create it first", given))
		} else if !found {
			b.Notices = append(b.Notices, fmt.Sprintf("%s %s matches nothing", flag, given))
		}
	}
	return nil
}

func (b *builder) addUserGrants() error {
	granter := func(access Access) func(string, place, string) error {
		return func(_ string, p place, reason string) error { return b.grantForUser(p, access, reason) }
	}
	if err := b.each("--ro", b.policy.ReadOnly, granter(ReadOnly)); err != nil {
		return err
	}
	if err := b.each("--rw", b.policy.ReadWrite, granter(ReadWrite)); err != nil {
		return err
	}
	if b.policy.Bare == nil {
		b.placeHome()
	}
	return nil
}

func (b *builder) grantForUser(p place, access Access, reason string) error {
	switch {
	case p.missing() || slices.Contains(Devices(), p.path) || len(p.links) > 0 && policy.Within("/proc", p.links[len(p.links)-1].Path):
	case p.err != nil:
		return fault.New(fault.Invalid, "%s: %w", reason, p.err).WithHint("a sandbox can reach only what you can")
	case b.planted(p) != "":
		return fault.New(fault.Invalid, "%s: the workspace's link %s leads out of it, to %s", reason, b.planted(p), p.path).
			WithHint("a command could have made that link; if you mean %s, name it directly", p.path)
	case p.path == "/dev" || p.path == "/dev/ptmx" || policy.Within("/dev/pts", p.path) || policy.Within("/proc", p.path):
		return fault.New(fault.Invalid, "%s: a sandbox always has its own %s", reason, p.path).
			WithHint("name single devices, such as /dev/kvm")
	case p.path == "/":
		entries, err := readDir("/", maxGlobMatches)
		for _, e := range entries {
			if name := "/" + e.Name(); !slices.Contains([]string{"/proc", "/sys", "/dev", "/tmp", OwnDir}, name) {
				if child := b.resolve(name); child.err == nil && child.path != "/" && !policy.Within("/proc", child.path) {
					b.grant(child, access, ByUser, reason)
				}
			}
		}
		return err
	case p.mode&fs.ModeSocket != 0:
		return fault.New(fault.Unsupported, "%s: a sandbox cannot use the host's sockets as files", reason).
			WithHint("to let it connect, name the socket in the policy file's network.allowUnixSockets")
	default:
		b.grant(p, access, ByUser, reason)
	}
	return nil
}

// placeHome sets HOME. Where the real home shows through, the private one moves
// aside, and still takes the caches if the real one is read-only.
func (b *builder) placeHome() {
	b.Env["HOME"] = b.host.Env["HOME"]
	switch {
	case b.Home == "":
		b.Env["HOME"] = spareHome
	case b.decide(b.Home).Access == ReadOnly:
		for name, dir := range map[string]string{
			"XDG_CACHE_HOME": ".cache", "XDG_STATE_HOME": ".local/state",
			"GOPATH": "go", "CARGO_HOME": ".cargo", "npm_config_cache": ".npm",
		} {
			b.Env[name] = path.Join(spareHome, dir)
		}
	case b.decide(b.Home).Access == ReadWrite:
		b.Env["HOME"] = b.Home
		return
	default:
		return
	}
	b.extra = append(b.extra, Mount{Kind: Bind, Path: spareHome, Source: b.PrivateHome, Writable: true, Lasting: true, Make: true})
}

// check refuses a policy that contradicts itself, and picks the starting folder.
func (b *builder) check() error {
	for _, rule := range b.grants {
		verdict := b.decide(rule.Path)
		if rule.Origin != ByUser || verdict.Access != Hidden || verdict.Rule.Origin == ByUser && rule.Path != b.Workspace {
			continue
		}
		if !rule.named {
			continue // a glob may well match it
		}
		return fault.New(fault.Invalid, "%s: %s", rule.Reason, b.Describe(verdict)).WithHint("%s", b.Remedy(verdict))
	}
	if verdict := b.decide(b.Workspace); verdict.Access == Protected && !b.host.FilesOnly {
		b.Notices = append(b.Notices, b.Describe(verdict)+"; "+b.Remedy(verdict))
	}
	for _, name := range b.policy.Unprotect {
		switch verdict, exists := b.Explain(name); {
		case verdict.Access == Protected:
			b.Notices = append(b.Notices, fmt.Sprintf("--unprotect %s has no effect: %s; %s", name, b.Describe(verdict), b.Remedy(verdict)))
		case !exists && policy.CheckGlob(name) != nil:
			return policy.CheckGlob(name)
		case !exists && !policy.IsGlob(name):
			b.Notices = append(b.Notices, fmt.Sprintf("--unprotect %s matches nothing yet", name))
		}
	}
	if info, err := os.Stat(b.Workspace); err == nil && b.host.Root {
		if st, ok := info.Sys().(*syscall.Stat_t); ok && st.Uid != 0 {
			b.Notices = append(b.Notices, fmt.Sprintf(
				"the workspace belongs to user %d, and in a sandbox root has no special right to it; run Redoubt as that user", st.Uid))
		}
	}
	b.Dir = b.Workspace
	if cwd := b.resolve(b.host.Cwd); cwd.isDir() && policy.Within(b.Workspace, cwd.path) && b.decide(cwd.path).Access.Readable() {
		b.Dir = cwd.path
	}
	b.Env["PWD"] = b.Dir
	return nil
}
