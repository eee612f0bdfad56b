package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/diff"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// maxListed bounds the files that a question lists.
const maxListed = 100

type rewindCall func(ctx context.Context, e *engine.Engine, p policy.Policy, args []string, o engine.RewindOptions) (*engine.Outcome, error)

func (a *app) undo() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo",
		Short: "Take back the last run",
		Long: `Take back what the last run changed, and nothing else. Run it again to take
back the run before. If a file has changed again since, nothing is touched.

With --path the rest of that run is still the next to be undone. With --exclude
it is not.

A long run is checkpointed whenever its changes settle. With --since, it goes
back to the last such checkpoint that is at least that old.`,
		Example: `  redoubt undo --dry-run
  redoubt undo --since 10m
  redoubt undo --path src/parser.go
  redoubt undo --exclude notes.md`,
		Args: argCount(0, 0),
	}
	cmd.Flags().String("since", "", "take back only what the run did in this last `duration`, such as 10m")
	return a.rewind(cmd, true, func(ctx context.Context, e *engine.Engine, p policy.Policy, _ []string, o engine.RewindOptions) (*engine.Outcome, error) {
		if cmd.Flags().Changed("since") {
			var ago time.Duration
			if err := parseFlag(cmd.Flags(), "since", &ago, policy.ParseDuration); err != nil {
				return nil, err
			}
			o.Since = time.Now().Add(-ago)
		}
		return e.Undo(ctx, p, o)
	})
}

func (a *app) redo() *cobra.Command {
	return a.rewind(&cobra.Command{
		Use:     "redo",
		Short:   "Take back the last undo, restore or merge",
		Example: "  redoubt undo && redoubt redo",
		Args:    argCount(0, 0),
	}, true, func(ctx context.Context, e *engine.Engine, p policy.Policy, _ []string, o engine.RewindOptions) (*engine.Outcome, error) {
		return e.Redo(ctx, p, o)
	})
}

func (a *app) restore() *cobra.Command {
	return a.rewind(&cobra.Command{
		Use:   "restore CHECKPOINT",
		Short: "Make the workspace what it was at a checkpoint",
		Long: `Make the workspace exactly what it was at a checkpoint, named by its id, the
start of its id, or its label. The present is saved first, and that id printed.
What is or was hidden or excluded is left alone.`,
		Example: `  redoubt restore before-upgrade
  redoubt restore 3f9c --path 'src/**/*.py' --dry-run`,
		Args:              argCount(1, 1),
		ValidArgsFunction: a.completeCheckpoints,
	}, false, func(ctx context.Context, e *engine.Engine, p policy.Policy, args []string, o engine.RewindOptions) (*engine.Outcome, error) {
		return e.Restore(ctx, p, args[0], o)
	})
}

// rewind completes a command. Only one that takes something back can meet conflicts and doubts.
func (a *app) rewind(cmd *cobra.Command, takesBack bool, call rewindCall) *cobra.Command {
	var o engine.RewindOptions
	var yes bool
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "list what would change, and change nothing")
	cmd.Flags().StringArrayVar(&o.Paths, "path", nil, "touch only this `path` or glob of the workspace")
	if takesBack {
		cmd.Flags().BoolVar(&o.Force, "force", false, "overwrite files that have changed since, after saving them; implies --yes")
		cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask after a run that was interactive, cut off or not alone")
	}
	a.addJSON(cmd)
	a.flags.addScope(cmd)
	cmd.RunE = a.do(func(ctx context.Context, e *engine.Engine, p policy.Policy, args []string) (err error) {
		if o.Paths, err = options.InWorkspace("--path", o.Paths, e.Host.Cwd, p.Workspace); err != nil {
			return err
		}
		o.Confirm = func(outcome *engine.Outcome) bool { return yes || confirm(ctx, outcome) }
		outcome, err := call(ctx, e, p, args, o)
		if outcome == nil || err != nil && !a.json && !o.DryRun {
			return err
		}
		return cmp.Or(err, a.report(outcome, func(w io.Writer) { writeOutcome(w, outcome, len(o.Paths) > 0) }))
	})
	return cmd
}

func writeOutcome(w io.Writer, o *engine.Outcome, inPart bool) {
	for _, warning := range o.Warnings {
		say("warning: %s", warning)
	}
	if !o.Applied {
		if o.Doubt != "" {
			say("%s", o.Doubt)
		}
		listFiles(w, o.Files, len(o.Files), wantsColor(os.Stdout))
		fmt.Fprintf(w, "%s (dry run)\n", summarize(o.Summary))
		return
	}
	subject := o.Subject
	if inPart {
		subject = "part of " + subject
	}
	switch {
	case len(o.Files) == 0 && inPart:
		say("there was nothing to change in those paths")
	case o.Kind == engine.KindRestore:
		say("restored %s: %s", subject, summarize(o.Summary))
	default:
		say("took back %s: %s", subject, summarize(o.Summary))
	}
	if o.Kind == engine.KindRestore {
		fmt.Fprintln(w, o.Saved)
	}
	if len(o.Files) > 0 {
		back := "redoubt redo"
		if o.Kind == engine.KindRedo {
			back = "redoubt restore " + o.Saved
		}
		say("the workspace as it was is checkpoint %s; %s brings it back", o.Saved, back)
	}
}

func listFiles(w io.Writer, files []diff.FileChange, limit int, colored bool) {
	for _, f := range files[:min(len(files), limit)] {
		fmt.Fprintln(w, statusLetter(f.Status, colored), fileName(f))
	}
	if len(files) > limit {
		fmt.Fprintf(w, "and %d more; --dry-run lists them all\n", len(files)-limit)
	}
}

// confirm lists the files, says what is in doubt, and asks if there is anyone to ask.
func confirm(ctx context.Context, o *engine.Outcome) bool {
	listFiles(os.Stderr, o.Files, maxListed, wantsColor(os.Stderr))
	if say("%s", o.Doubt); !isTerminal(os.Stdin) {
		return false
	}
	fmt.Fprint(os.Stderr, "Take all of this back? [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case word := <-answer:
		return word == "y" || word == "yes"
	case <-ctx.Done():
		return false
	}
}
