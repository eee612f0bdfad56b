package daemon

import (
	"context"
	"math"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (s *sandboxes) exec() *cobra.Command {
	var (
		dir, timeout string
		env          []string
	)
	cmd := &cobra.Command{
		Use:   "exec SANDBOX [flags] -- COMMAND [ARG...]",
		Short: "Run a command in a sandbox",
		Long: `Run a command in a sandbox, in the current folder if that is in its workspace.
Input, output and signals pass through, and at a terminal the command has one too.
What it leaves running in the background lives on.

The exit status is as for redoubt run.`,
		Example: `  redoubt sandbox exec dev -- make test
  redoubt sandbox exec dev --env DEBUG=1 --timeout 10m -- python train.py
  redoubt sandbox exec dev -- bash`,
		DisableFlagsInUseLine: true,
		ValidArgsFunction:     s.completeNames(1, wire.StatusRunning),
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 || cmd.ArgsLenAtDash() > 1 {
				return fault.New(fault.Invalid, "name one sandbox, and then a command").WithHint("put it after two dashes: redoubt sandbox exec dev -- make test")
			}
			return s.ArgCount(2, math.MaxInt)(cmd, args)
		},
		RunE: s.do(func(ctx context.Context, c *redoubt.Client, args []string) error {
			here, err := caller()
			if err != nil {
				return err
			}
			sb, limit, err := enter(ctx, c, args[0], timeout)
			if err != nil {
				return err
			}
			defer sb.Close()
			command := redoubt.Command{Args: args[1:], Dir: dir, Env: policy.ParseEnviron(here.Values(env))}
			if cwd, err := filepath.EvalSymlinks(string(here.Cwd)); err == nil && dir == "" && filepath.IsAbs(sb.Info().Workspace) {
				command.Dir, _ = policy.Below(sb.Info().Workspace, cwd)
			}
			command.Timeout = limit
			return s.attach(ctx, sb, command)
		}),
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&dir, "cwd", "", "run it in this `folder`, which may be relative to the workspace")
	cmd.Flags().StringArrayVar(&env, "env", nil, "pass a variable, or set it: `NAME[=VALUE]`")
	cmd.Flags().StringVar(&timeout, "timeout", "", "end the command after this `time`, such as 30s")
	return cmd
}

// attach runs a command on our own streams, terminal and signals.
func (s *sandboxes) attach(ctx context.Context, sb *redoubt.Sandbox, command redoubt.Command) error {
	console, detach := s.Console(), func() {}
	command.Stdin, command.Stdout, command.Stderr = console.Stdin(), os.Stdout, os.Stderr
	if command.Terminal = (*redoubt.Window)(console.Terminal()); command.Terminal != nil && command.Env["TERM"] == "" {
		command.Env["TERM"] = os.Getenv("TERM")
	}
	command.OnStart = func(p *redoubt.Process) {
		detach = console.Attach(func(c wire.ControlParams) { control(ctx, p, c) }, p.Stopped)
	}
	result, err := sb.Run(ctx, command)
	if detach(); err != nil {
		return err
	}
	s.explain(result.Report)
	if result.Job != nil {
		s.Say("what the command left running is job %d", result.Job.ID)
	}
	console.Exit(result.ExitCode, result.Signal, result.TimedOut)
	return nil
}

// control ignores failures: the command may have just ended, and Run reports a gateway that has.
func control(ctx context.Context, p *redoubt.Process, c wire.ControlParams) {
	if c.Window != nil {
		_ = p.Resize(ctx, redoubt.Window(*c.Window))
	}
	switch {
	case c.Signal != 0:
		_ = p.Signal(ctx, syscall.Signal(c.Signal))
	case c.Suspend:
		_ = p.Suspend(ctx)
	case c.Resume:
		_ = p.Resume(ctx)
	}
}
