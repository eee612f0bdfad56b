package cli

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

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// policyFlags are laid over the policy file: lists add to its lists, and other values replace its.
type policyFlags struct {
	policy.Policy
}

// addWorkspace adds the flags that say whose history is meant.
func (f *policyFlags) addWorkspace(cmd *cobra.Command) {
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&f.Workspace, "workspace", ".", "the `folder` to work in")
	cmd.Flags().StringVar(&f.File, "policy", "", "read this policy `file` in place of ~/.config/redoubt/policy.json")
	_ = cmd.MarkFlagDirname("workspace") // fails only for an unknown flag
}

// addScope adds those that also say what of the workspace is saved, shown and restored.
func (f *policyFlags) addScope(cmd *cobra.Command) {
	f.addWorkspace(cmd)
	cmd.Flags().StringArrayVar(&f.Checkpoints.Exclude, "exclude", nil, "neither save nor restore this `path` or glob of the workspace")
	cmd.Flags().StringArrayVar(&f.Hide, "hide", nil, "cover this `path` with an empty file or folder")
	cmd.Flags().StringArrayVar(&f.Unhide, "unhide", nil, "reveal a `path` that is hidden by default")
}

func (f *policyFlags) addAll(cmd *cobra.Command) {
	f.addScope(cmd)
	set := cmd.Flags()
	set.StringArrayVar(&f.ReadOnly, "ro", nil, "let the command read this `path`")
	set.StringArrayVar(&f.ReadWrite, "rw", nil, "let it read and write this `path`, which no checkpoint covers")
	set.StringArrayVar(&f.Protect, "protect", nil, "keep this `path` read-only under any grant")
	set.StringArrayVar(&f.Unprotect, "unprotect", nil, "let it write a `path` that is protected by default")
	set.BoolVar(&f.ShareHome, "share-home", false, "show your real home, read-only, with its secrets hidden")
	set.StringArrayVar(&f.CopyHome, "copy-home", nil, "seed the private home with a copy of this `path` of yours")
	set.StringArrayVar(&f.Env, "env", nil, "pass a variable, or set it: `NAME[=VALUE]`")
	set.String("net", "", "the network `mode`: none (the default) or host")
	set.String("timeout", "", "end the command after this `time`, such as 30s")
	set.String("memory", "", "limit its memory to this `size`, such as 512M")
	set.String("cpus", "", "limit it to this `number` of CPUs, such as 1.5")
	set.String("pids", "", "limit it to this `number` of processes and threads (default 4096)")
	set.BoolVar(&f.GPU, "gpu", false, "pass the GPU's devices and driver libraries")
	_ = cmd.RegisterFlagCompletionFunc("net", cobra.FixedCompletions([]cobra.Completion{"none", "host"}, cobra.ShellCompDirectiveNoFileComp))
}

// policy returns the default policy, with the file and then the flags laid over it.
func (f *policyFlags) policy(set *pflag.FlagSet, configDir, cwd string) (policy.Policy, error) {
	p := policy.Default()
	if set.Lookup("workspace") != nil {
		p.Workspace = f.Workspace
	}
	var err error
	if set.Changed("policy") {
		err = load(&p, f.File)
	} else if set.Lookup("policy") != nil {
		err = loadUsual(&p, configDir)
	}
	if err != nil {
		return p, err
	}
	exclude, err := inWorkspace("--exclude", f.Checkpoints.Exclude, cwd, p.Workspace)
	if err != nil {
		return p, err
	}
	for list, more := range map[*[]string][]string{
		&p.ReadOnly: f.ReadOnly, &p.ReadWrite: f.ReadWrite, &p.Hide: f.Hide, &p.Protect: f.Protect, &p.Unhide: f.Unhide,
		&p.Unprotect: f.Unprotect, &p.CopyHome: f.CopyHome, &p.Env: f.Env, &p.Checkpoints.Exclude: exclude,
	} {
		*list = slices.Concat(*list, more)
	}
	for i, pattern := range p.Checkpoints.Exclude {
		p.Checkpoints.Exclude[i] = path.Clean(pattern)
	}
	if set.Changed("share-home") {
		p.ShareHome = f.ShareHome
	}
	if set.Changed("gpu") {
		p.GPU = f.GPU
	}
	return p, cmp.Or(
		parseFlag(set, "net", &p.Network, policy.ParseNetwork),
		parseFlag(set, "timeout", &p.Limits.Timeout, policy.ParseDuration),
		parseFlag(set, "memory", &p.Limits.Memory, policy.ParseSize),
		parseFlag(set, "cpus", &p.Limits.CPUs, policy.ParseCPUs),
		parseFlag(set, "pids", &p.Limits.Pids, parseCount),
	)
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
	file, err := os.Open(name)
	if err != nil {
		return fault.New(fault.Invalid, "cannot read the policy: %w", err).WithHint("check the path; docs/policy.md describes the file")
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, policy.MaxFileSize+1))
	if err != nil {
		return fault.New(fault.Invalid, "cannot read the policy: %w", err).WithHint("name a file; docs/policy.md describes it")
	}
	p.File = name
	return p.Merge(name, data)
}

func parseFlag[T any](set *pflag.FlagSet, name string, into *T, parse func(string) (T, error)) (err error) {
	if set.Changed(name) {
		if *into, err = parse(set.Lookup(name).Value.String()); err != nil {
			return fmt.Errorf("--%s: %w", name, err)
		}
	}
	return nil
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		return 0, fault.New(fault.Invalid, "%.40q is not a count", text).WithHint("write a whole number, such as 100")
	}
	return n, nil
}

// inWorkspace makes paths relative to the workspace.
func inWorkspace(flag string, names []string, cwd, workspace string) ([]string, error) {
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

func explainFlagError(cmd *cobra.Command, err error) error {
	problem := fault.New(fault.Invalid, "%w", err).WithHint("see %s --help", cmd.CommandPath())
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		var names []string
		cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
		if closest := policy.Closest(unknown.GetSpecifiedName(), names); closest != "" && unknown.GetSpecifiedShortnames() == "" {
			return problem.WithHint("did you mean --%s?", closest)
		}
	}
	return problem
}
