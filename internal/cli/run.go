package cli

import (
	"context"
	"fmt"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (a *app) run() *cobra.Command {
	var command engine.Command
	var cmd *cobra.Command
	cmd = &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command in a sandbox",
		Long: `Run a command that can write only in the workspace, and sees none of your
secrets, and no network but the hosts that you allow. The workspace is saved
before and after.

A path may be absolute, start with ~/, or be relative to the workspace, and may
be a glob. Flags that take a path, a host or a port can be repeated.

The exit status is the command's own, 128+N for signal N, 124 after a timeout,
125 if Redoubt failed or refused, 126 if the command cannot be run, and 127 if
it was not found. With --verify, it is 123 if the command succeeded and its
check did not.`,
		Example: `  redoubt run -- make test
  redoubt run --profile claude -- claude
  redoubt run --allow '*.example.com' --secret API_KEY@api.example.com -- ./agent
  redoubt run --net public --publish 3000 --host-port 5432 -- npm run dev
  redoubt run --ro ~/data --hide 'secrets/**' --timeout 10m --memory 2G -- python train.py
  redoubt run --verify 'make test' -- ./refactor.sh
  redoubt run -- bash`,
		DisableFlagsInUseLine: true,
		RunE: a.do(func(ctx context.Context, e *engine.Engine, p policy.Policy, args []string) error {
			if command.Argv = args; len(args) == 0 {
				return fault.New(fault.Invalid, "no command to run").WithHint("name it after two dashes: redoubt run -- make test")
			}
			check, err := checkFrom(cmd.Flags())
			if err != nil {
				return err
			}
			console := connect(ctx, &command, a.signals)
			var result *engine.RunResult
			var checked wire.Checked
			if check == nil {
				result, err = e.Run(ctx, p, command)
			} else {
				result, checked, err = e.RunChecked(ctx, p, command, *check, askIfPossible(ctx))
			}
			if result == nil {
				return err
			}
			console.giveBack(result.StdinRead)
			if checked.RolledBack {
				result.Changes = nil
			}
			if a.status = reportRun(result, p.Limits); check != nil {
				a.status = reportCheck(checked, a.status)
			}
			if err != nil {
				return fmt.Errorf("the command ended with status %d, but: %w", a.status, err)
			}
			if result.Signal == int(syscall.SIGINT) {
				console.passOnInterrupt()
			}
			return nil
		}),
	}
	a.flags.addAll(cmd)
	cmd.Flags().BoolVar(&command.NoCheckpoint, "no-checkpoint", false, "save nothing, so that this run cannot be undone")
	addCheckFlags(cmd.Flags())
	cmd.Flags().SetInterspersed(false)
	return cmd
}

// reportRun says what the sandbox did to the command and the command to the
// workspace, and returns the status to exit with.
func reportRun(result *engine.RunResult, limits policy.Limits) int {
	for _, d := range result.Denials {
		say("%s", describeDenial(d))
	}
	for _, d := range result.Refused {
		say("%s; %s", d.Reason, d.Remedy)
	}
	if result.OutOfMemory {
		say("a process was killed for going over the memory limit of %s; --memory raises it", limits.Memory)
	}
	if result.OutOfPids {
		say("the command reached the limit of %d processes and threads; --pids raises it", limits.Pids)
	} else if result.NearPids {
		say("the command came close to the limit of %d processes and threads, and may have reached it; --pids raises it", limits.Pids)
	}
	status := result.ExitCode
	if result.TimedOut {
		say("the command timed out after %s; --timeout raises the limit", limits.Timeout)
		status = exitTimedOut
	}
	if result.Changes != nil {
		line := summarize(*result.Changes)
		if result.Changes.Total() > 0 {
			line += "; see it with redoubt diff, take it back with redoubt undo"
		}
		if len(result.Unsaved) > 0 {
			line = "in the workspace, " + line + "; no checkpoint covers " + strings.Join(result.Unsaved[:min(len(result.Unsaved), 3)], ", ")
		}
		say("%s", line)
	}
	return status
}

func describeDenial(d engine.Denial) string {
	if d.Guess {
		return fmt.Sprintf("a guess from the command's messages: %s; %s", d.Reason, d.Remedy)
	}
	return d.Reason + "; " + d.Remedy
}
