package cli

import (
	"context"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/options"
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
		if err := parseFlag(cmd.Flags(), "run", &run, options.ParseCount); err != nil {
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
