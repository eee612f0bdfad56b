package daemon

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/cli"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/programs"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// completionPatience is how long a shell's Tab key waits for the gateway.
const completionPatience = 5 * time.Second

// sandboxes is one invocation of redoubt sandbox.
type sandboxes struct {
	cli.Invocation
	gateway string // its URL, or empty for the per-user one
}

func sandbox(inv cli.Invocation) *cobra.Command {
	s := &sandboxes{Invocation: inv}
	cmd := &cobra.Command{
		Use: "sandbox",
		Long: `Make and use sandboxes that outlast a command, and keep their processes and
Python variables in between. Each is known by its name or its id.

A gateway runs them: your own, which starts when it is needed, or the one at
--gateway, with its token in $REDOUBT_TOKEN and any private authority's
certificate in the file $REDOUBT_CA.`,
		Example: `  redoubt sandbox create --name dev --idle-ttl 2h
  redoubt sandbox exec dev -- make test
  redoubt sandbox python dev
  redoubt sandbox destroy dev`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			err := fault.New(fault.Invalid, "there is no command %.40q", args[0])
			if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
				return err.WithHint("did you mean %s?", similar[0])
			}
			return err.WithHint("see redoubt sandbox --help")
		},
		SuggestionsMinimumDistance: 2,
		RunE:                       func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.PersistentFlags().StringVar(&s.gateway, "gateway", "", "use the gateway at this http, https or unix `URL` (default $REDOUBT_GATEWAY)")
	cmd.AddCommand(s.create(), s.list(), s.inspect(), s.exec(), s.python(), s.fork(), s.merge(), s.stop(), s.start(), s.destroy(), s.wake(), s.onDemand())
	return cmd
}

// isOwn reports whether the gateway is the per-user one.
func (s *sandboxes) isOwn() bool {
	return strings.TrimSpace(s.gateway+os.Getenv("REDOUBT_GATEWAY")) == ""
}

// do gives some work its client.
func (s *sandboxes) do(work func(ctx context.Context, c *redoubt.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		program, err := programs.Find(programs.Large)
		if err != nil {
			return err
		}
		onNotice := func(n redoubt.Notice) { s.Notice(wire.Note(n)) }
		c, err := redoubt.Connect(cmd.Context(), s.gateway, &redoubt.ConnectOptions{Binary: program, OnNotice: onNotice})
		if err != nil {
			return asFault(err)
		}
		defer c.Close()
		return asFault(work(cmd.Context(), c, args))
	}
}

// asFault turns the client's error into one that the command line can show.
func asFault(err error) error {
	if failed, ok := errors.AsType[*redoubt.Error](err); ok && !errors.Is(err, syscall.EPIPE) {
		return &fault.Error{Code: fault.Code(failed.Code), Message: failed.Message, Hint: failed.Hint}
	}
	return err
}

// ask calls one of the gateway's own methods.
func ask[In, Out any](ctx context.Context, c *redoubt.Client, method wire.Primitive[In, Out], in In) (out Out, err error) {
	err = c.Call(ctx, method.Name, in, &out)
	return out, err
}

// completeNames completes up to most sandboxes, of any status if none is given.
func (s *sandboxes) completeNames(most int, statuses ...string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
		if len(args) >= most {
			return nil, cobra.ShellCompDirectiveDefault
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionPatience)
		defer cancel()
		cmd.SetContext(ctx)
		_ = s.do(func(ctx context.Context, c *redoubt.Client, _ []string) error {
			listed, err := ask(ctx, c, wire.ListSandboxes, wire.ListSandboxesParams{})
			for _, r := range listed.Sandboxes {
				// Some shells expand what they are given, and the gateway may be anyone's.
				name := title(r)
				if printable.Argument(name) == name && !slices.Contains(args, name) && (statuses == nil || slices.Contains(statuses, r.Status)) {
					names = append(names, name)
				}
			}
			return err
		})(cmd, args) // a shell has nowhere to show an error
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// parseDuration reads a flag that is zero if it was not given.
func parseDuration(flag, text string) (d time.Duration, err error) {
	if text != "" {
		err = options.Parse(flag, &text, &d, policy.ParseDuration)
	}
	return d, err
}

func caller() (wire.Caller, error) {
	cwd, err := os.Getwd()
	if err != nil {
		return wire.Caller{}, fault.New(fault.Invalid, "cannot tell the current folder: %w", err).WithHint("change to one that exists")
	}
	return wire.Caller{Cwd: wire.Text(cwd), Env: os.Environ()}, nil
}

// enter returns a sandbox to run things in, and their timeout: the flag's, or the one
// that it was created with, or else none, since someone is there to press Ctrl-C.
func enter(ctx context.Context, c *redoubt.Client, ref, timeoutFlag string) (*redoubt.Sandbox, time.Duration, error) {
	timeout, err := parseDuration("timeout", timeoutFlag)
	if err != nil {
		return nil, 0, err
	}
	record, err := ask(ctx, c, wire.GetSandbox, wire.SandboxParams{Sandbox: ref})
	if err != nil {
		return nil, 0, err
	}
	if timeout == 0 && (timeoutFlag != "" || record.Config.Timeout == nil) {
		timeout = redoubt.NoTimeout
	}
	sb, err := c.Get(ctx, record.ID)
	return sb, timeout, err
}

// explain says what the sandbox did to a command or a cell.
func (s *sandboxes) explain(r redoubt.Report) {
	for _, d := range r.Denials {
		s.Denied(wire.Denial(d))
	}
	if r.OutOfMemory {
		s.Say("a process was killed for going over the sandbox's memory limit; create's --memory raises it")
	}
	if r.OutOfPids {
		s.Say("the sandbox reached its limit of processes and threads; create's --pids raises it")
	}
	if r.TimedOut {
		s.Say("timed out after %s; --timeout raises the limit", r.Duration.Round(time.Second/10))
	}
}
