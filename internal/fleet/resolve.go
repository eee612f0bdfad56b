package fleet

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// resolve turns a config into all that the sandbox is made from, now and at each later start.
func (f *Fleet) resolve(c wire.SandboxConfig) (*recipe, error) {
	o, err := translate(c)
	if err != nil {
		return nil, err
	}
	caller := cmp.Or(c.Caller, &wire.Caller{})
	cwd := cmp.Or(string(caller.Cwd), f.options.Workspace)
	if o.Workspace, err = absolute("workspace", cwd, o.Workspace); err != nil {
		return nil, err
	}
	if o.Policy != nil && f.ceiling != nil {
		return nil, fault.New(fault.Denied, "a gateway with a ceiling reads no policy file that a request names").WithHint("give its settings as options")
	}
	if o.Policy != nil {
		if o.Policy = new(*o.Policy); *o.Policy != "" {
			*o.Policy, err = absolute("policy", cwd, *o.Policy)
		}
	} else if f.options.Policy != "" {
		o.Policy = new(wire.Text(f.options.Policy))
	}
	made := &recipe{Scratch: o.Workspace == "", Python: c.Python, CallerPython: c.CallerPython}
	if err == nil {
		made.Policy, err = options.Policy(f.withUsual(o), f.options.ConfigDir, "/")
	}
	p := &made.Policy
	if p.Container.Namespace == usualNamespace && p.Container.Driver != policy.Kubernetes {
		p.Container.Namespace = "" // as PrimitiveBox's clients spell it out
	}
	if err = cmp.Or(err, p.Validate()); err != nil {
		return nil, err
	}
	if !made.Scratch {
		if p.Workspace, err = view.Workspace("/", p.Workspace); err != nil {
			return nil, err
		}
	}
	if target := string(c.MountTarget); target != "" && filepath.Clean(target) != usualTarget && (made.Scratch || filepath.Clean(target) != p.Workspace) {
		return nil, fault.New(fault.Unsupported, "mount_target %.200q: the workspace is at its own path", target).
			WithHint("leave it out; commands start in the workspace, and a relative path in any call starts there")
	}
	if f.ceiling == nil {
		made.Env = caller.Env
		if err := f.checkPlace(p.Container, caller.Env); err != nil {
			return nil, err
		}
	} else {
		// The caller's PATH and HOME would decide what is readable, so only its values are taken.
		p.Env, made.CallerPython = withValues(*p, policy.ParseEnviron(caller.Env)), ""
		f.fillLimits(p, o)
	}
	if p.Limits.Timeout == 0 && o.Timeout == nil {
		p.Limits.Timeout = wire.DefaultTimeout
	}
	return made, nil
}

// absolute resolves a path that may be empty. The gateway's own folder means nothing to a client.
func absolute(what, cwd string, name wire.Text) (wire.Text, error) {
	switch {
	case name == "" || filepath.IsAbs(string(name)):
		return name, nil
	case !filepath.IsAbs(cwd):
		return "", fault.New(fault.Invalid, "the %s %.200q is a relative path", what, name).WithHint("give its whole path on the gateway's machine")
	}
	return wire.Text(cwd) + "/" + name, nil // not cleaned: .. means something else after a link
}

// withValues returns a policy's variables, with the caller's values for those that it has and its secrets.
func withValues(p policy.Policy, caller policy.Environ) (entries []string) {
	for _, secret := range p.Secrets() {
		if value, ok := caller[secret.Name]; ok {
			entries = append(entries, secret.Name+"="+value)
		}
	}
	for _, entry := range p.Env {
		names := slices.DeleteFunc(caller.Names(), func(name string) bool { return strings.Contains(entry, "=") || !(policy.Patterns{entry}).Names(name) })
		for _, name := range names {
			entries = append(entries, name+"="+caller[name])
		}
		if len(names) == 0 {
			entries = append(entries, entry)
		}
	}
	return entries
}

// fillLimits brings within the ceiling what the request itself did not name. What it did name is checked.
func (f *Fleet) fillLimits(p *policy.Policy, o wire.Options) {
	lowered := *p
	if p.Limits.Pids == policy.DefaultPids && f.ceiling.Limits.Pids > 0 {
		lowered.Limits.Pids = 0
	}
	f.ceiling.Lower(&lowered)
	unless(o.Timeout != nil, &p.Limits.Timeout, lowered.Limits.Timeout)
	unless(o.Memory != nil, &p.Limits.Memory, lowered.Limits.Memory)
	unless(o.CPUs != nil, &p.Limits.CPUs, lowered.Limits.CPUs)
	unless(o.Pids != nil, &p.Limits.Pids, lowered.Limits.Pids)
	unless(o.Install != "", &p.Install, lowered.Install)
}

func unless[T any](named bool, setting *T, value T) {
	if !named {
		*setting = value
	}
}

// engineFor returns the engine to start a sandbox with, unless its policy is above the ceiling.
func (f *Fleet) engineFor(made *recipe) (*engine.Engine, error) {
	env := f.engine.Host.Env
	if len(made.Env) > 0 && f.ceiling == nil {
		env = policy.ParseEnviron(made.Env)
	} else if len(made.Env) > 0 { // it was created where there was no ceiling
		made.Policy.Env, made.CallerPython = withValues(made.Policy, policy.ParseEnviron(made.Env)), ""
	}
	if err := f.ceiling.Check(made.Policy, env); err != nil {
		return nil, err
	}
	return f.engine.For("/", env, f.ceiling)
}
