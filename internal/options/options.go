// Package options turns what a user asked for, by flags or by a client's
// keywords, into a policy.
//
//	p, err := options.Policy(wire.Options{Workspace: ".", Hide: hide}, configDir, cwd)
package options

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Policy returns the default policy, with the file, the profile and then the options laid
// over it. Unless they name a file, it is the one in configDir, if there is one.
func Policy(o wire.Options, configDir, cwd string) (p policy.Policy, err error) {
	p = policy.Default()
	p.Workspace = cmp.Or(string(o.Workspace), p.Workspace)
	if o.Policy != nil {
		err = load(&p, string(*o.Policy))
	} else {
		err = loadUsual(&p, configDir)
	}
	if err == nil && o.Profile != "" {
		err = p.MergeProfile(o.Profile)
	}
	if err != nil {
		return p, err
	}
	exclude, err := InWorkspace("--exclude", o.Exclude, cwd, p.Workspace)
	if err != nil {
		return p, err
	}
	for list, more := range map[*[]string][]string{
		&p.ReadOnly: o.ReadOnly, &p.ReadWrite: o.ReadWrite, &p.Hide: o.Hide, &p.Protect: o.Protect, &p.Unhide: o.Unhide,
		&p.Unprotect: o.Unprotect, &p.CopyHome: o.CopyHome, &p.Env: o.Env, &p.Checkpoints.Exclude: exclude,
	} {
		*list = slices.Concat(*list, more)
	}
	for i, pattern := range p.Checkpoints.Exclude {
		p.Checkpoints.Exclude[i] = path.Clean(pattern)
	}
	p.Container.Overlay(Container(o))
	p.ShareHome, p.GPU = *cmp.Or(o.ShareHome, &p.ShareHome), *cmp.Or(o.GPU, &p.GPU)
	p.Checkpoints.Auto = *cmp.Or(o.AutoCheckpoint, &p.Checkpoints.Auto)
	return p, cmp.Or(
		ExtendNetwork(&p, o),
		Parse("timeout", o.Timeout, &p.Limits.Timeout, policy.ParseDuration),
		Parse("memory", o.Memory, &p.Limits.Memory, policy.ParseSize),
		Parse("cpus", o.CPUs, &p.Limits.CPUs, policy.ParseCPUs),
		Parse("pids", o.Pids, &p.Limits.Pids, ParseCount),
		p.SetInstall(o.Install),
	)
}

// Container returns those of the options that say where a sandbox runs.
func Container(o wire.Options) policy.Container {
	return policy.Container{Driver: o.Driver, Image: o.Image, Workdir: o.Workdir, Runtime: o.Runtime, Namespace: o.Namespace, Accept: o.Accept}
}

// ExtendNetwork lays the options for the network over a policy.
func ExtendNetwork(p *policy.Policy, o wire.Options) error {
	var mode policy.Network
	more := policy.Reach{Allow: o.Allow, Deny: o.Deny, Publish: o.Publish, HostPorts: make([]int, len(o.HostPort)), Secrets: o.Secret}
	err := Parse("net", o.Net, &mode, policy.ParseNetwork)
	for i, port := range o.HostPort {
		err = cmp.Or(err, Parse("host-port", &port, &more.HostPorts[i], policy.ParsePort))
	}
	return cmp.Or(err, p.Extend(mode, more))
}

// loadUsual reads the policy file in the user's configuration folder, if there is
// one. A dangling link counts: the user believes that policy to be in force.
func loadUsual(p *policy.Policy, configDir string) error {
	name := filepath.Join(configDir, "policy.json")
	if _, err := os.Lstat(name); configDir == "" || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	return load(p, name)
}

func load(p *policy.Policy, name string) error {
	data, err := ReadPolicy(name)
	if err != nil {
		return err
	}
	p.File = name
	return p.Merge(name, data)
}

// ReadPolicy returns a policy file's bytes, or enough of them to tell that it is too large.
func ReadPolicy(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, fault.New(fault.Invalid, "cannot read the policy: %w", err).WithHint("check the path; docs/policy.md describes the file")
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, policy.MaxFileSize+1))
	if err != nil {
		return nil, fault.New(fault.Invalid, "cannot read the policy: %w", err).WithHint("name a file; docs/policy.md describes it")
	}
	return data, nil
}

// Parse reads the text of an option, if it was given.
func Parse[T any](name string, text *string, into *T, parse func(string) (T, error)) (err error) {
	if text != nil {
		if *into, err = parse(*text); err != nil {
			return fmt.Errorf("--%s: %w", name, err)
		}
	}
	return nil
}

// ParseCount reads a number that is not negative.
func ParseCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		return 0, fault.New(fault.Invalid, "%.40q is not a count", text).WithHint("write a whole number, such as 100")
	}
	return n, nil
}

// InWorkspace makes paths relative to the workspace.
func InWorkspace(flag string, names []string, cwd, workspace string) ([]string, error) {
	var list []string
	for _, given := range names {
		name, inside := path.Clean(given), given != ""
		if path.IsAbs(name) {
			resolved, err := view.Workspace(cwd, workspace)
			if err != nil {
				return nil, err
			}
			if name, inside = policy.Below(resolved, path.Clean(given)); !inside && !path.IsAbs(workspace) {
				name, inside = policy.Below(path.Join(cwd, workspace), path.Clean(given))
			}
		}
		if !inside || policy.Within("..", name) {
			return nil, fault.New(fault.Invalid, "%s %q is not in the workspace", flag, given).WithHint("write a path such as src/main.go, or a glob such as '**/*.log'")
		}
		list = append(list, name)
	}
	return list, nil
}
