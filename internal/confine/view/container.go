package view

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// ProgramDir is where a container has Redoubt's programs.
const ProgramDir = OwnDir + "/programs"

// Container is what a container's view needs beside a Host. Its system and its toolchains are its image's.
type Container struct {
	// Apart, if set, is the path of a workspace that is not the host's folder.
	Apart string
	// Image says that this is the image's own folder, and so that the commands' user is the image's.
	Image bool
	// Fork leaves it nothing of the host's to write.
	Fork bool
	// Env and OwnsHome are as its guest found them. Settle sets them.
	Env      policy.Environ
	OwnsHome bool
}

// Interpreter is the Python that a container's guest has found. Bin puts it on PATH.
type Interpreter struct {
	Executable string `json:"executable,omitempty"`
	Venv       string `json:"venv,omitempty"`
	Bin        string `json:"bin,omitempty"`
}

// BuildContainer is Build for a container.
func BuildContainer(p policy.Policy, host Host, c Container) (*View, error) {
	b := newBuilder(&View{
		Env: policy.Environ{"REDOUBT_SANDBOX": "1"}, host: host, policy: p, container: &c,
		grants: map[string]Rule{}, hides: map[string]Rule{}, protects: map[string]Rule{},
	})
	steps := []func() error{b.addWorkspace, b.addTemporary, b.addHostFolders, b.addIdentity, b.addOwn, b.addHides, b.addProtections, b.addUnhidden, b.addCopies}
	if c.Apart != "" {
		steps = []func() error{b.addBeside, b.addTemporary, b.addIdentity}
	}
	for _, step := range append(steps, b.addContainerHome, b.addProxy, b.addAuthority, b.addApps, b.checkContainer) {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return b.View, nil
}

// Apart reports whether the workspace is a container's own, and no folder of the host's.
func (v *View) Apart() bool { return v.container != nil && v.container.Apart != "" }

// addTemporary leaves an image that was prepared for the work its own.
func (b *builder) addTemporary() error {
	for _, dir := range []string{"/tmp", "/var/tmp"} {
		if !b.container.Image && !policy.Within(b.Workspace, dir) {
			b.grant(place{path: dir}, Private, ByDefault, "a temporary folder that ends with the sandbox")
		}
	}
	return nil
}

func (b *builder) addHostFolders() error {
	if home := b.resolve(b.host.Env["HOME"]); b.policy.ShareHome && b.Home != "" {
		b.grant(home, ReadOnly, ByUser, "--share-home")
	}
	if err := b.addUserGrants(); err != nil {
		return err
	}
	b.extra = nil // addContainerHome has its own place for the home
	for name, rule := range b.grants {
		if policy.Within("/dev", name) && !policy.Within("/dev/shm", name) {
			return fault.New(fault.Unsupported, "%s: a container gets none of the host's devices", rule.Reason).WithHint("use the local driver")
		}
	}
	return nil
}

// addBeside resolves the grants around a workspace that is apart. The host may have something else at its path, which is never looked at.
func (b *builder) addBeside() error {
	b.Workspace, b.Dir = b.container.Apart, b.container.Apart
	b.findHome()
	inside := func(name string) bool { return policy.Within(b.Workspace, path.Join(b.anchor(name))) }
	p := &b.policy
	for _, list := range []*[]string{&p.ReadOnly, &p.ReadWrite, &p.Hide, &p.Protect, &p.Unhide} {
		*list = slices.DeleteFunc(slices.Clone(*list), inside)
	}
	if len(p.ReadOnly)+len(p.ReadWrite)+len(p.Unhide) > 0 || p.ShareHome {
		// Hiding it keeps the search out.
		b.hides[b.Workspace] = Rule{Path: b.Workspace, Access: Hidden, Origin: ByUser}
		for _, step := range []func() error{b.addHostFolders, b.addOwn, b.addHides, b.addProtections, b.addUnhidden, b.checkCeiling} {
			if err := step(); err != nil {
				return err
			}
		}
	}
	for _, rules := range []map[string]Rule{b.grants, b.hides, b.protects} {
		maps.DeleteFunc(rules, func(name string, _ Rule) bool { return policy.Within(b.Workspace, name) })
	}
	for name, rule := range b.grants {
		if policy.Within(name, b.Workspace) && b.resolve(b.Workspace).missing() {
			return fault.New(fault.Invalid, "%s: the container's workspace %s would have to be made in that folder", rule.Reason, b.Workspace).
				WithHint("grant the folders beside it instead")
		} else if b.container.Fork && rule.Access == ReadWrite {
			rule.Access, rule.Origin, rule.Reason = ReadOnly, Always, "a fork writes only to its own workspace"
			b.grants[name] = rule
		}
	}
	b.grant(place{path: b.Workspace}, ReadWrite, ByUser, "the workspace")
	return nil
}

// addIdentity gives git the user's name. What their settings name on the host is not there.
func (b *builder) addIdentity() error {
	if b.container.Image {
		return nil
	}
	grants, protects := maps.Clone(b.grants), maps.Clone(b.protects)
	err := b.addGitSettings()
	if b.grants = grants; b.Apart() {
		b.protects = protects
	}
	return err
}

// addContainerHome mounts the private home where that lasts. Elsewhere the guest makes one.
func (b *builder) addContainerHome() error {
	shared := b.Home != "" && b.decide(b.Home).Access.Readable() && (!b.Apart() || !policy.Within(b.Workspace, b.Home))
	if !shared {
		b.Env["HOME"] = spareHome
	}
	if !b.Apart() {
		b.PrivateHome = privateHome(b.host.Homes, b.Workspace)
		b.extra = append(b.extra, Mount{Kind: Bind, Path: spareHome, Source: b.PrivateHome, Writable: true, Lasting: true, Make: true})
	}
	return nil
}

func (b *builder) checkContainer() error {
	if b.Apart() {
		b.Env["PWD"] = b.Dir
		return nil
	}
	if err := b.checkCeiling(); err != nil {
		return err
	}
	return b.check()
}

// Settle adds what a container's guest has found around it.
func (v *View) Settle(env []string, ownsHome bool) {
	c := v.container
	c.Env, c.OwnsHome = policy.ParseEnviron(env), ownsHome
	maps.DeleteFunc(c.Env, func(name, _ string) bool { return strings.HasPrefix(name, "KUBERNETES_") })
	if c.Image && ownsHome {
		v.Env["HOME"] = c.Env["HOME"]
	}
}

// UsePython adds the interpreter that a container's guest has found.
func (v *View) UsePython(found Interpreter) {
	v.Python = Python{Executable: found.Executable, Venv: found.Venv, bin: found.Bin}
}

// containerEnvironment starts from the image's variables. Of the caller's, only those about their terminal and their name pass by default.
func (v *View) containerEnvironment() policy.Environ {
	base := policy.Environ{}
	maps.Copy(base, v.container.Env)
	passed := "TERM COLORTERM NO_COLOR FORCE_COLOR CLICOLOR GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL"
	if !v.container.Image {
		passed += " USER LOGNAME CI TZ"
	}
	for name := range strings.FieldsSeq(passed) {
		if value, ok := v.host.Env[name]; ok {
			base[name] = value
		}
	}
	p := v.policy
	p.Bare = &policy.Bare{Env: base}
	env := p.Environment(v.host.Env, v.Env)
	maps.Copy(env, v.fixedEnv)
	if v.Python.Executable != "" {
		prepend(env, "PATH", v.Python.bin)
		prepend(env, "PYTHONPATH", appModules)
	}
	if v.Python.Venv != "" {
		env["VIRTUAL_ENV"] = v.Python.Venv
	}
	return env
}
