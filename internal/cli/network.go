package cli

import (
	"context"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
)

func (a *app) allow() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "allow [flags] HOST[:PORT]...",
		Short: "Let a run that is in progress reach another host",
		Long: `Let the run or sandbox that is live in this folder, or in the nearest one above
it, reach more hosts, at once and until it ends. It must have been started with
--allow, --secret, --profile, or --net allow or public.

A host is a name, *.name, an address or a range, as for redoubt run --allow.`,
		Example: `  redoubt allow api.example.com
  redoubt allow --run 12 '*.example.com:443'`,
		DisableFlagsInUseLine: true,
		Args:                  argCount(1, math.MaxInt),
		ValidArgsFunction:     cobra.NoFileCompletions,
	}
	cmd.RunE = a.do(func(_ context.Context, e *engine.Engine, p policy.Policy, hosts []string) error {
		var run int
		if err := parseFlag(cmd.Flags(), "run", &run, parseCount); err != nil {
			return err
		}
		allowed, err := e.Allow(p, int64(run), hosts)
		if err != nil {
			return err
		}
		return a.report(allowed, func(w io.Writer) {
			line := allowed.Subject + " may now reach " + strings.Join(hosts, ", ")
			if len(allowed.Deny) > 0 {
				line += "; still denied: " + strings.Join(allowed.Deny, ", ")
			}
			fmt.Fprintln(w, printable.Line(line))
		})
	})
	cmd.Flags().String("run", "", "the `number` of the run or sandbox, if several are live")
	cmd.Flags().StringVar((*string)(&a.flags.Workspace), "workspace", ".", "look for it in this `folder`")
	a.addJSON(cmd)
	return cmd
}

// describeNetwork returns "" unless the event is about the network.
func describeNetwork(event eventlog.Event) string {
	switch event.Type {
	case engine.EventConnected:
		return as(event, func(c engine.Connection) string {
			if c.Error != "" && c.Sent+c.Received == 0 {
				return fmt.Sprintf("run %d: could not reach %s: %s", c.Run, c.Target, c.Error)
			}
			return fmt.Sprintf("run %d: reached %s: sent %s, received %s", c.Run, c.Target, size(c.Sent), size(c.Received))
		})
	case engine.EventRefused:
		return as(event, func(c engine.Connection) string { return fmt.Sprintf("run %d: %s; %s", c.Run, c.Reason, c.Remedy) })
	case engine.EventUnlogged:
		return as(event, func(u engine.Unlogged) string {
			return fmt.Sprintf("run %d: too many to log: %s, and %s that sent %s and received %s",
				u.Run, plural(u.Denied, "more denial"), plural(u.Connected, "more connection"), size(u.Sent), size(u.Received))
		})
	case engine.EventPublished:
		return as(event, func(p engine.Published) string {
			return fmt.Sprintf("run %d: port %d is published at %s", p.Run, p.Port, p.Address)
		})
	case engine.EventRulesChanged:
		return as(event, func(c engine.RulesChanged) string {
			if len(c.Deny) > 0 {
				return fmt.Sprintf("run %d: its owner denied %s", c.Run, strings.Join(c.Deny, ", "))
			}
			return fmt.Sprintf("run %d: its owner allowed %s", c.Run, strings.Join(c.Allow, ", "))
		})
	}
	return ""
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
