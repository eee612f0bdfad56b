package view

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
)

// Installer describes the sandbox in which packages are fetched for another.
// It has the system, one interpreter, the policy's read-only grants and these
// mounts: no workspace, no home and no toolchains.
type Installer struct {
	Python Installation
	// Mounts are all in OwnDir.
	Mounts []Mount
	// Hide is what the other sandbox withholds, which may well lie in a system folder.
	Hide []string
}

// InstallerDir is the installer's current folder, which is empty.
const InstallerDir = "/var/tmp"

func (b *builder) addInstaller() error {
	installer := b.host.Installer
	b.Workspace, b.Dir, b.Env["HOME"] = InstallerDir, InstallerDir, "/tmp"
	for _, dir := range []string{"/tmp", "/var/tmp", "/dev/shm"} {
		b.grant(place{path: dir}, Private, ByDefault, "a temporary folder that ends with the sandbox")
	}
	for _, name := range b.policy.ReadOnly {
		if err := b.grantForUser(b.resolve(name), ReadOnly, "pip's configuration"); err != nil {
			return err
		}
	}
	if err := b.addSystem(); err != nil {
		return err
	}
	b.offerInstallation(installer.Python, true)
	for _, name := range installer.Hide {
		if !slices.Contains(b.policy.ReadOnly, name) { // a folder of wheels may be for the installer alone
			b.cover(name, Hidden, ByUser, "withheld by the sandbox")
		}
	}
	b.extra = append(b.extra, installer.Mounts...)
	return nil
}

// Writable returns every path under which the sandbox can write to the host's files.
func (v *View) Writable() []string { return append(v.WritableElsewhere(), v.Workspace) }

// Withheld returns what an installer for this sandbox must not see: all that it
// can write, and all that the user has hidden from it.
func (v *View) Withheld() []string {
	names := v.Writable()
	for name, rule := range v.hides {
		if rule.Origin == ByUser {
			names = append(names, name)
		}
	}
	return names
}

// Vouch resolves a name of the host's. It reports whether the sandbox can neither
// write what is there, or create it, nor change where the name leads.
func (v *View) Vouch(name string) (resolved string, exists, trusted bool) {
	p := resolver{}.resolve(from(v.host.Cwd, name))
	writable := func(name string) bool {
		if v.host.Ceiling.Shares(name) {
			return true
		}
		// A default covers a file for what it holds, which an earlier sandbox may have chosen.
		for dir := name; dir != "/"; dir = path.Dir(dir) {
			for _, rule := range []Rule{v.hides[dir], v.protects[dir], v.grants[dir]} {
				if (rule.Origin == ByUser || rule.Origin == Always) && rule.Access != ReadWrite && !rule.missing && v.decide(name).Access != ReadWrite {
					return false
				}
			}
			if v.grants[dir].Access == ReadWrite && v.decide(name).Access != Protected {
				break
			}
		}
		return v.workloads(name)
	}
	return p.path, p.err == nil, !writable(p.path) && !slices.ContainsFunc(p.links, func(l Link) bool { return writable(l.Path) })
}

// TrustedPython returns an installation whose standard library has that name,
// such as python3.12, and that the workload can neither have written nor have
// picked from a place that the user never named.
func (v *View) TrustedPython(library string) (Installation, bool) {
	b := newBuilder(v)
	var candidates []Installation
	if v.Python.vouched {
		candidates = append(candidates, v.Python.Base)
	}
	for _, name := range slices.Concat([]string{v.host.Python.Caller}, b.onPath(library), b.onPath("python3")) {
		if p := b.resolve(name); !v.forgeable(p) {
			candidates = append(candidates, b.installation(p))
		}
	}
	for _, i := range candidates {
		if path.Base(i.Library) == library && !v.forgeable(b.resolve(i.Executable)) && !v.forgeable(b.resolve(i.Library)) {
			return i, true
		}
	}
	return Installation{}, false
}

// TrustedProgram returns the real path of a program on PATH or beside the
// interpreter, unless the workload could have written it.
func (v *View) TrustedProgram(name string) (string, bool) {
	b := newBuilder(v)
	for _, program := range append(b.onPath(name), path.Join(path.Dir(v.Python.Executable), name)) {
		// A version manager's shim would not run without its manager.
		if p := b.resolve(program); p.isProgram() && !v.forgeable(p) && path.Base(p.path) == name && path.Base(path.Dir(p.path)) != "shims" {
			return p.path, true
		}
	}
	return "", false
}

// PipConfig is a file that pip reads its settings from.
type PipConfig struct {
	Path string
	// Site is set for the interpreter's own.
	Site bool
	// Named is set for the one in PIP_CONFIG_FILE.
	Named bool
}

// PipConfigs returns the files that the user's pip would read, the weakest first.
func (v *View) PipConfigs() []PipConfig {
	named := v.host.Env["PIP_CONFIG_FILE"]
	if named == "/dev/null" {
		return nil
	}
	return v.pipConfigs(named == "" || resolver{}.resolve(from(v.host.Cwd, named)).err != nil)
}

func (v *View) pipConfigs(user bool) (files []PipConfig) {
	env := v.host.Env
	for _, dir := range filepath.SplitList(cmp.Or(env["XDG_CONFIG_DIRS"], "/etc/xdg")) {
		files = append(files, PipConfig{Path: path.Join(dir, "pip/pip.conf")})
	}
	files = append(files, PipConfig{Path: "/etc/pip.conf"})
	if user && v.Home != "" {
		files = append(files, PipConfig{Path: v.Home + "/.pip/pip.conf"},
			PipConfig{Path: cmp.Or(env["XDG_CONFIG_HOME"], v.Home+"/.config") + "/pip/pip.conf"})
	}
	if prefix := cmp.Or(v.Python.Venv, v.Python.Base.Prefix); prefix != "" {
		files = append(files, PipConfig{Path: prefix + "/pip.conf", Site: true})
	}
	if named := env["PIP_CONFIG_FILE"]; named != "" {
		files = append(files, PipConfig{Path: from(v.host.Cwd, named), Named: true})
	}
	return files
}

// MinToken is the length from which a part of a URL's path or query may be a key.
const MinToken = 16

var credential = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(fmt.Sprintf(`://[^/\s]+@|\s[^\s:/]+:[^\s/]+@|https?://[^/\s]+(/\S*)?[/?&=][^\s/?&=]{%d}`, MinToken))
})

// hidePipSecrets hides those of pip's files that hold a password or a token. The others
// stay, for a pip that is run inside.
func (b *builder) hidePipSecrets() error {
	if b.host.Python == nil {
		return nil
	}
	for _, file := range b.pipConfigs(true) {
		p := b.resolve(from(b.host.Cwd, file.Path))
		if p.isFile() && !b.escapes(p) && credential().MatchString(b.smallFile(p.path)) {
			b.cover(p.path, Hidden, ByDefault, "a package index's credentials")
		}
	}
	return nil
}
