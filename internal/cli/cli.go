// Package cli is the redoubt command: it turns arguments into calls on the
// engine, and results into text. Reports go to stdout; all else that Redoubt
// itself says goes to stderr.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
)

// Exit statuses, beside a command's own.
const (
	exitProblems    = 1   // fsck or doctor found some
	exitCheckFailed = 123 // the command succeeded, and its check did not
	exitTimedOut    = 124
	exitRefused     = 125
	exitNotRunnable = 126
	exitNotFound    = 127
	exitSignal      = 128
)

// app is one invocation.
type app struct {
	env     policy.Environ
	flags   policyFlags
	json    bool
	signals *signals
	drivers Drivers // nil unless this program is redoubtd
	status  int     // to exit with, if there is no error
}

// Main runs the command line and returns its exit status.
func Main(args []string) int { return MainLarge(args, nil) }

// MainLarge is Main for redoubtd, which has more commands and drivers.
func MainLarge(args []string, drivers Drivers, more ...Large) int {
	a := &app{env: policy.ParseEnviron(os.Environ()), drivers: drivers}
	large := a.large(more)
	if a.drivers == nil && isForLarge(large, args) {
		return BecomeLarge() // before any signal is caught
	}
	return a.execute(a.root(large, args), args, statusFor)
}

// execute runs a command line. failure gives the exit status for an error.
func (a *app) execute(root *cobra.Command, args []string, failure func(error) int) int {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	a.signals = catchSignals(cancel)
	root.Version, root.SilenceErrors, root.SilenceUsage = version(), true, true
	root.SetFlagErrorFunc(explainFlagError)
	cobra.EnableCommandSorting = false
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	if err == nil {
		return a.status
	}
	if stop, ok := errors.AsType[interrupted](context.Cause(ctx)); ok {
		if hint := fault.From(err).Hint; hint != "" {
			complain(err)
		}
		if syscall.Signal(stop) == syscall.SIGINT && ownsTerminal() {
			dieOfInterrupt(false)
		}
		return exitSignal + int(stop)
	}
	if errors.Is(err, syscall.EPIPE) {
		return exitSignal + int(syscall.SIGPIPE)
	}
	complain(err)
	return failure(err)
}

func statusFor(err error) int {
	switch fault.From(err).Code {
	case fault.NoCommand:
		return exitNotFound
	case fault.NotRunnable:
		return exitNotRunnable
	default:
		return exitRefused
	}
}

func (a *app) root(large []*cobra.Command, args []string) *cobra.Command {
	root := &cobra.Command{
		Use:   "redoubt",
		Short: "Run commands in a sandbox, see what they changed, and take it back",
		Long: `Redoubt runs a command away from your secrets and the network, saves the
workspace before and after, and can take back whatever the command did.

State is kept in $REDOUBT_HOME, or else $XDG_STATE_HOME/redoubt.`,
		Example: `  redoubt run -- make test
  redoubt diff --stat
  redoubt undo`,
	}
	if len(args) > 0 && args[0] == "run" { // whose start need not wait for the others' flags
		root.AddCommand(a.run())
		return root
	}
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Run and review:", []*cobra.Command{a.run(), a.diff(), a.undo(), a.redo(), a.allow(), a.log()}},
		{"Checkpoints:", []*cobra.Command{a.checkpoint(), a.checkpoints(), a.restore(), a.gc(), a.fsck()}},
		{"Services:", large},
		{"This machine:", []*cobra.Command{a.policy(), a.doctor()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(a.bridge())
	return root
}

// buildVersion lets a build name its commit.
var buildVersion string

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && buildVersion == "" {
		return info.Main.Version
	}
	return cmp.Or(buildVersion, "unknown")
}

// action is a command's work.
type action func(ctx context.Context, e *engine.Engine, p policy.Policy, args []string) error

// do gives an action its engine and its policy.
func (a *app) do(work action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		config, err := a.config()
		if err != nil {
			return err
		}
		// Before a policy file is read, which may be a pipe.
		if a.needsLarge(cmd, options.Container(a.flags.Options)) {
			return a.becomeLarge()
		}
		p, err := a.flags.policy(cmd.Flags(), a.configDir(), config.Host.Cwd)
		if err != nil {
			return err
		}
		if a.needsLarge(cmd, p.Container) {
			if info, err := os.Stat(p.File); err == nil && info.Mode().IsRegular() {
				return a.becomeLarge()
			}
		}
		e := engine.New(config)
		defer e.Close()
		return work(cmd.Context(), e, p, args)
	}
}

// argCount refuses too few or too many arguments.
func argCount(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		problem := "an argument is missing"
		if len(args) > most {
			problem = fmt.Sprintf("unexpected argument %q", args[most])
		} else if len(args) >= least {
			return nil
		}
		return fault.New(fault.Invalid, "%s", problem).WithHint("usage: %s", cmd.UseLine())
	}
}

// completeCheckpoints completes checkpoint ids in the shell.
func (a *app) completeCheckpoints(cmd *cobra.Command, args []string, _ string) (ids []cobra.Completion, _ cobra.ShellCompDirective) {
	_ = a.do(func(_ context.Context, e *engine.Engine, p policy.Policy, _ []string) error {
		list, err := e.Saved(p)
		for _, cp := range slices.Backward(list) {
			ids = append(ids, cobra.CompletionWithDesc(cp.ID, clock(cp.Time)+" "+printable.Line(cp.Label)))
		}
		return err
	})(cmd, args) // a shell has nowhere to show an error
	return ids, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}
