package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
)

func (a *app) policy() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "policy [flags] [PATH...]",
		Short: "Show what a sandbox could reach, and why",
		Long: `Show what would be in force for redoubt run with the same flags. With paths,
say what the sandbox could do with each, by which rule, and what would allow more.`,
		Example: `  redoubt policy
  redoubt policy ~/.ssh/id_ed25519 .git/config
  redoubt policy --rw ~ ~/.aws
  redoubt policy --profile codex`,
		DisableFlagsInUseLine: true,
		RunE: a.do(func(ctx context.Context, e *engine.Engine, p policy.Policy, paths []string) error {
			v, err := e.View(p)
			var enforced driver.Enforced
			if p.Container.Used() { // only its driver knows what it sees
				v, enforced, err = e.Examine(ctx, p)
			}
			if err != nil {
				return err
			}
			for _, notice := range v.Notices {
				say("%s", notice)
			}
			if len(paths) > 0 {
				return a.explain(v, paths)
			}
			env := p.Environment(e.Host.Env, v.Env)
			if p.Container.Used() {
				env = v.Environment()
			}
			for _, secret := range p.Secrets() {
				if p.Network.Proxied() && p.SecretValue(secret.Name, e.Host.Env) != "" {
					env[secret.Name] = "" // it has a stand-in
				}
			}
			r := inForce{
				Workspace: v.Workspace, PrivateHome: v.PrivateHome, Policy: p, Rules: v.Rules(), Search: v.Searched,
				Env: env.Names(),
			}
			if r.Enforced = enforced; !p.Container.Used() {
				if r.Enforced, err = e.Enforced(ctx, p); err != nil {
					return err
				}
			}
			return a.report(r, func(w io.Writer) { r.write(w, v, e.Host.Env) })
		}),
	}
	a.addJSON(cmd)
	a.flags.addAll(cmd)
	return cmd
}

type explanation struct {
	view.Verdict
	Exists bool   `json:"exists"`
	Reason string `json:"reason"`
	Remedy string `json:"remedy,omitempty"`
}

func (a *app) explain(v *view.View, paths []string) error {
	list := make([]explanation, len(paths))
	for i, name := range paths {
		verdict, exists := v.Explain(name)
		list[i] = explanation{verdict, exists, v.Describe(verdict), v.Remedy(verdict)}
	}
	return a.report(list, func(w io.Writer) {
		for _, x := range list {
			if !x.Exists {
				x.Reason += "; it does not exist now"
			}
			if fmt.Fprintln(w, printable.Line(x.Reason)); x.Remedy != "" {
				fmt.Fprintln(w, "  "+printable.Line(x.Remedy))
			}
		}
	})
}

type inForce struct {
	Workspace   string          `json:"workspace"`
	PrivateHome string          `json:"private_home"`
	Policy      policy.Policy   `json:"policy"`
	Rules       []view.Rule     `json:"rules"`
	Search      view.Search     `json:"search"`
	Env         []string        `json:"env"`
	Enforced    driver.Enforced `json:"enforced"`
}

func (r inForce) write(w io.Writer, v *view.View, host policy.Environ) {
	limits, saved := r.Policy.Limits, r.Policy.Checkpoints
	limit := func(set bool, value any, m driver.Mechanism) string {
		if !set {
			return "no limit"
		}
		return strings.TrimSuffix(fmt.Sprintf("%v, by %s: %s", value, m.By, m.Weakness), ": ")
	}
	landlock, seccomp := "no Landlock", "seccomp"
	if !r.Enforced.Seccomp {
		seccomp = "no seccomp"
	}
	if r.Enforced.Landlock > 0 {
		landlock = fmt.Sprintf("Landlock %d", r.Enforced.Landlock)
	}
	rows := [][]string{{"workspace", r.Workspace}, {"policy file", cmp.Or(r.Policy.File, "none")}}
	if r.Policy.Profile != "" {
		rows = append(rows, []string{"profile", r.Policy.Profile})
	}
	if c := r.Policy.Container; c.Used() {
		rows = append(rows, []string{"driver", c.Driver}, []string{"image", c.ImageName()}, []string{"runtime", cmp.Or(c.Runtime, "the default")},
			[]string{"downgrades", cmp.Or(strings.Join(r.Enforced.Downgrades, ", "), "none")})
	}
	table(w, slices.Concat(rows, networkRows(r.Policy, host), [][]string{
		{"time", limit(limits.Timeout > 0, limits.Timeout, driver.Mechanism{By: "the guest"})},
		{"memory", limit(limits.Memory > 0, limits.Memory, r.Enforced.Memory)},
		{"CPUs", limit(limits.CPUs > 0, limits.CPUs, r.Enforced.CPUs)},
		{"processes", limit(limits.Pids > 0, limits.Pids, r.Enforced.Pids)},
		{"confined by", fmt.Sprintf("namespaces (%s), %s, %s", strings.Join(r.Enforced.Namespaces, ", "), seccomp, landlock)},
		{"host's sockets", "guarded by " + r.Enforced.Sockets},
		{"variables", strings.Join(r.Env, " ")},
		{"private home", r.PrivateHome},
		{"not saved", cmp.Or(strings.Join(saved.Exclude, " "), "only what is hidden")},
		{"searched", fmt.Sprintf("%s, %d levels deep, for .env files and files to protect", plural(r.Search.Folders, "folder"), r.Search.Depth)},
	}))
	fmt.Fprintln(w)
	rows = [][]string{{"ACCESS", "PATH", "WHY"}}
	for _, rule := range r.Rules {
		rows = append(rows, []string{string(rule.Access), v.Short(rule.Path), rule.Reason})
	}
	table(w, append(rows, []string{string(view.Absent), "all else", "nothing grants it"}))
}

// networkRows shows the settings that have an effect in a policy's mode.
func networkRows(p policy.Policy, host policy.Environ) [][]string {
	rows := [][]string{{"network", string(p.Network) + ": " + map[policy.Network]string{
		policy.NetNone:   "a loopback of its own",
		policy.NetAllow:  "only the allowed hosts",
		policy.NetPublic: "every public address, and the allowed hosts",
		policy.NetHost:   "the host's whole network",
	}[p.Network]}}
	add := func(name string, values ...string) {
		for _, value := range values {
			rows, name = append(rows, []string{name, value}), ""
		}
	}
	r := p.Reach
	if p.Network.Proxied() {
		add("  allowed", r.Allow...)
		add("  denied", r.Deny...)
		add("  denied addresses", r.DenyAddresses...)
		var secrets []string
		for _, s := range p.Secrets() {
			line := fmt.Sprintf("%s, for %s", s.Name, s.Host)
			if p.SecretValue(s.Name, host) == "" {
				line += " (not set)"
			}
			secrets = append(secrets, line)
		}
		add("  secrets", secrets...)
	}
	if p.Network != policy.NetHost {
		add("  published", r.Publish...)
		if r.LocalBinding {
			add("  loopback", "joined to the host's, both ways")
		} else if len(r.HostPorts) > 0 {
			add("  host's ports", strings.Trim(fmt.Sprint(r.HostPorts), "[]"))
		}
		add("  Unix sockets", r.UnixSockets...)
	}
	return rows
}
