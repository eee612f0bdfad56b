package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/driver/local"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (a *app) doctor() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check what this machine can enforce",
		Long: `Start a trial sandbox, and say what this machine can enforce and how to fix
what it cannot. The exit status is 1 if no sandbox can run.`,
		Example: "  redoubt doctor",
		Args:    argCount(0, 0),
		RunE: a.do(func(ctx context.Context, e *engine.Engine, p policy.Policy, _ []string) error {
			scratch, err := os.MkdirTemp("", "redoubt-doctor-")
			if err != nil {
				return err
			}
			defer os.RemoveAll(scratch)
			spec := driver.Spec{Policy: p, Host: e.Host}
			spec.Policy.Workspace, spec.Host.Homes, spec.Host.Remembered = scratch, scratch+"/homes", nil
			sandboxes, _ := e.Driver.(local.Driver) // which knows the guest's program
			checks := append(sandboxes.Diagnose(ctx, spec), stateCheck(e), a.policyCheck())
			for _, check := range checks {
				if check.Status == local.Failed {
					a.status = exitProblems
				}
			}
			return a.report(checks, func(w io.Writer) { writeChecks(w, checks) })
		}),
	}
	a.addJSON(cmd)
	return cmd
}

func failed(name string, err error) local.Check {
	return local.Check{Name: name, Status: local.Failed, Detail: err.Error(), Fix: fault.From(err).Hint}
}

func stateCheck(e *engine.Engine) local.Check {
	used, err := e.Size()
	if err != nil {
		return failed("state folder", err)
	}
	if kind := checkpoint.NetworkDisk(e.StateDir); kind != "" {
		return local.Check{
			Name: "state folder", Status: local.Weaker, Fix: "set REDOUBT_HOME to a folder on a local disk",
			Detail: fmt.Sprintf("%s is on %s: its database will be damaged if two machines use it at once", e.StateDir, kind),
		}
	}
	return local.Check{Name: "state folder", Status: local.OK, Detail: fmt.Sprintf("%s; checkpoints take %s", e.StateDir, size(used))}
}

func (a *app) policyCheck() local.Check {
	p, err := options.Policy(wire.Options{}, a.configDir(), "")
	if err != nil {
		return failed("policy file", err)
	}
	return local.Check{Name: "policy file", Status: local.OK, Detail: cmp.Or(p.File, "none, so the defaults apply")}
}

func writeChecks(w io.Writer, checks []local.Check) {
	colored := wantsColor(os.Stdout)
	for _, check := range checks {
		code := map[local.Status]string{local.OK: green, local.Weaker: yellow, local.Failed: red}[check.Status]
		fmt.Fprintf(w, "%s %-15s %s\n", paint(colored, code, fmt.Sprintf("%-7s", check.Status)), check.Name, printable.Line(check.Detail))
		if check.Fix != "" {
			fmt.Fprintln(w, "        fix: "+strings.ReplaceAll(printable.Text(check.Fix), "\n", "\n        "))
		}
	}
}
