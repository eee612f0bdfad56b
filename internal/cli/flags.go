package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// policyFlags are the options, as flags.
type policyFlags struct {
	wire.Options
}

// addWorkspace adds the flags that say whose history is meant.
func (f *policyFlags) addWorkspace(cmd *cobra.Command) {
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar((*string)(&f.Workspace), "workspace", ".", "the `folder` to work in")
	cmd.Flags().String("policy", "", "read this policy `file` in place of ~/.config/redoubt/policy.json")
	_ = cmd.MarkFlagDirname("workspace") // fails only for an unknown flag
}

// addScope adds those that also say what of the workspace is saved, shown and restored.
func (f *policyFlags) addScope(cmd *cobra.Command) {
	f.addWorkspace(cmd)
	cmd.Flags().StringArrayVar((*[]string)(&f.Exclude), "exclude", nil, "neither save nor restore this `path` or glob of the workspace")
	cmd.Flags().StringArrayVar((*[]string)(&f.Hide), "hide", nil, "cover this `path` with an empty file or folder")
	cmd.Flags().StringArrayVar((*[]string)(&f.Unhide), "unhide", nil, "reveal a `path` that is hidden by default")
}

func (f *policyFlags) addAll(cmd *cobra.Command) {
	f.addScope(cmd)
	set := cmd.Flags()
	set.StringArrayVar((*[]string)(&f.ReadOnly), "ro", nil, "let the command read this `path`")
	set.StringArrayVar((*[]string)(&f.ReadWrite), "rw", nil, "let it read and write this `path`, which no checkpoint covers")
	set.StringArrayVar((*[]string)(&f.Protect), "protect", nil, "keep this `path` read-only under any grant")
	set.StringArrayVar((*[]string)(&f.Unprotect), "unprotect", nil, "let it write a `path` that is protected by default")
	set.Bool("share-home", false, "show your real home, read-only, with its secrets hidden")
	set.StringArrayVar((*[]string)(&f.CopyHome), "copy-home", nil, "seed the private home with a copy of this `path` of yours")
	set.StringArrayVar((*[]string)(&f.Env), "env", nil, "pass a variable, or set it: `NAME[=VALUE]`")
	set.StringVar(&f.Profile, "profile", "", "add what this `agent` needs: "+strings.Join(policy.Profiles(), ", "))
	set.String("net", "", "the network `mode`: none (the default), allow, public or host")
	set.StringArrayVar(&f.Allow, "allow", nil, "let it reach a name, *.name, address or range: `HOST[:PORT]`")
	set.StringArrayVar(&f.Deny, "deny", nil, "keep it from this `HOST[:PORT]`, whatever allows it")
	set.StringArrayVar(&f.Secret, "secret", nil, "let it use a variable with one host, and never read it: `NAME@HOST`")
	set.StringArrayVar(&f.Publish, "publish", nil, "reach a server inside from your loopback: `[HOSTPORT:]PORT`")
	set.StringArrayVar(&f.HostPort, "host-port", nil, "let it reach this `port` of your loopback")
	set.String("timeout", "", "end the command after this `time`, such as 30s")
	set.String("memory", "", "limit its memory to this `size`, such as 512M")
	set.String("cpus", "", "limit it to this `number` of CPUs, such as 1.5")
	set.String("pids", "", "limit it to this `number` of processes and threads (default 4096)")
	set.Bool("gpu", false, "pass the GPU's devices and driver libraries")
	addContainerFlags(cmd, &f.Options)
	set.StringVar(&f.Workdir, "workdir", "", "work in this `folder` of the image, with its variables and user")
	for flag, choices := range map[string][]cobra.Completion{"net": {"none", "allow", "public", "host"}, "profile": policy.Profiles()} {
		_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
	}
}

func addContainerFlags(cmd *cobra.Command, o *wire.Options) {
	set := cmd.Flags()
	set.StringVar(&o.Driver, "driver", "", "`where` it runs: local (the default), docker or kubernetes")
	set.StringVar(&o.Image, "image", "", "the container's `image` (default "+policy.DefaultImage+")")
	set.StringVar(&o.Runtime, "runtime", "", "Docker's runtime, or the pod's RuntimeClass, by `name`")
	set.StringVar(&o.Namespace, "namespace", "", "the pod's namespace, by `name`")
	set.StringArrayVar(&o.Accept, "accept", nil, "accept this `downgrade`, where a container cannot do better")
	for flag, choices := range map[string][]cobra.Completion{"driver": policy.Drivers(), "accept": policy.Downgrades()} {
		_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
	}
}

// policy returns the policy that the flags ask for. A command without them has the default one.
func (f *policyFlags) policy(set *pflag.FlagSet, configDir, cwd string) (policy.Policy, error) {
	if set.Lookup("policy") == nil {
		return policy.Default(), nil
	}
	return options.Policy(f.options(set), configDir, cwd)
}

func (f *policyFlags) options(set *pflag.FlagSet) wire.Options {
	o := f.Options
	o.Policy = (*wire.Text)(given(set, "policy"))
	o.Net, o.Timeout, o.Memory, o.CPUs, o.Pids = given(set, "net"), given(set, "timeout"), given(set, "memory"), given(set, "cpus"), given(set, "pids")
	for name, into := range map[string]**bool{"share-home": &o.ShareHome, "gpu": &o.GPU} {
		if text := given(set, name); text != nil {
			*into = new(*text == "true")
		}
	}
	return o
}

// given returns a flag's text, or nil if it was not given.
func given(set *pflag.FlagSet, name string) *string {
	if !set.Changed(name) {
		return nil
	}
	return new(set.Lookup(name).Value.String())
}

func parseFlag[T any](set *pflag.FlagSet, name string, into *T, parse func(string) (T, error)) error {
	return options.Parse(name, given(set, name), into, parse)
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
