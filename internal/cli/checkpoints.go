package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
)

func (a *app) checkpoint() *cobra.Command {
	var label string
	cmd := &cobra.Command{
		Use:   "checkpoint",
		Short: "Save the workspace",
		Long:  "Save the workspace, and print the checkpoint's id. It is kept until you drop it with redoubt gc --drop.",
		Example: `  redoubt checkpoint --label before-upgrade
  id=$(redoubt checkpoint --exclude node_modules)`,
		Args: argCount(0, 0),
		RunE: a.do(func(ctx context.Context, e *engine.Engine, p policy.Policy, _ []string) error {
			cp, err := e.Checkpoint(ctx, p, label)
			if err != nil {
				return err
			}
			return a.report(cp, func(w io.Writer) {
				const shown = 10
				for _, s := range cp.Skipped[:min(len(cp.Skipped), shown)] {
					say("not saved: %s (%s)", s.Path, s.Why)
				}
				if cp.SkippedTotal > shown {
					say("not saved: %d more; --json lists them", cp.SkippedTotal-shown)
				}
				fmt.Fprintln(w, cp.ID)
			})
		}),
	}
	cmd.Flags().StringVar(&label, "label", "", "a `name` to find it by")
	a.addJSON(cmd)
	a.flags.addScope(cmd)
	return cmd
}

func (a *app) checkpoints() *cobra.Command {
	var all, auto bool
	cmd := &cobra.Command{
		Use:     "checkpoints",
		Short:   "List the workspace's checkpoints",
		Long:    "List the checkpoints that somebody asked for, and the newest automatic ones. With --json, all are listed.",
		Example: "  redoubt checkpoints\n  redoubt checkpoints --all --json",
		Args:    argCount(0, 0),
		RunE: a.do(func(ctx context.Context, e *engine.Engine, p policy.Policy, _ []string) error {
			list, err := e.Checkpoints(ctx, p, all)
			if err != nil {
				return err
			}
			return a.report(append([]checkpoint.Checkpoint{}, list...), func(w io.Writer) {
				shown := list
				if !auto {
					shown = withoutOlderAuto(list)
				}
				if writeCheckpoints(w, shown, all); len(shown) < len(list) {
					say("and %s; --auto lists them", plural(len(list)-len(shown), "older automatic one"))
				}
			})
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "list every workspace's")
	cmd.Flags().BoolVar(&auto, "auto", false, "list the older automatic ones too")
	a.addJSON(cmd)
	a.flags.addScope(cmd)
	return cmd
}

// maxAutoShown keeps automatic checkpoints from burying the others.
const maxAutoShown = 20

func withoutOlderAuto(list []checkpoint.Checkpoint) (shown []checkpoint.Checkpoint) {
	seen := map[string]int{}
	for _, cp := range slices.Backward(list) {
		if cp.Auto {
			seen[cp.Workspace]++
		}
		if !cp.Auto || cp.Damaged || seen[cp.Workspace] <= maxAutoShown {
			shown = append(shown, cp)
		}
	}
	slices.Reverse(shown)
	return shown
}

func writeCheckpoints(w io.Writer, list []checkpoint.Checkpoint, all bool) {
	if len(list) == 0 {
		say("no checkpoints yet; redoubt run and redoubt checkpoint make them")
		return
	}
	rows := [][]string{{"ID", "TIME", "FILES", "SIZE", "SKIPPED", "KEPT", "LABEL", ""}}
	for _, cp := range list {
		kept := "always"
		if cp.Auto {
			kept = "a while"
		}
		if cp.Beside != nil && cp.Beside.Durable {
			cp.Label += " (with variables)"
		}
		if cp.Damaged {
			cp.Label += " (damaged)"
		}
		row := []string{cp.ID, clock(cp.Time), strconv.FormatInt(cp.Files, 10), size(cp.Bytes), strconv.Itoa(cp.SkippedTotal), kept, cp.Label, ""}
		if all {
			rows[0][7], row[7] = "WORKSPACE", cp.Workspace
		}
		rows = append(rows, row)
	}
	table(w, rows)
}

func (a *app) gc() *cobra.Command {
	var o engine.GCOptions
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "Forget old history, and free its space",
		Long: `Forget the workspace's automatic checkpoints that are past the policy's
retention, and free the space of everything that no checkpoint needs.`,
		Example: `  redoubt gc
  redoubt gc --all --keep 10
  redoubt gc --drop before-upgrade
  redoubt gc --log`,
		Args: argCount(0, 0),
	}
	cmd.RunE = a.do(func(ctx context.Context, e *engine.Engine, p policy.Policy, _ []string) error {
		if cmd.Flags().Changed("keep") {
			o.Keep = new(int)
			if err := parseFlag(cmd.Flags(), "keep", o.Keep, options.ParseCount); err != nil {
				return err
			}
		}
		e.Sweep(ctx)
		result, err := e.GC(ctx, p, o)
		if err != nil {
			return err
		}
		return a.report(result, func(w io.Writer) {
			if o.Log {
				fmt.Fprintf(w, "erased %s from the log\n", plural(result.Erased, "event"))
			}
			if o.Home {
				fmt.Fprintln(w, "erased the private home")
			}
			fmt.Fprintf(w, "forgot %s and freed %s; the store takes %s\n",
				plural(result.Checkpoints, "checkpoint"), size(result.BytesFreed), size(result.BytesKept))
		})
	})
	cmd.Flags().String("keep", "", "keep only this `number` of runs")
	cmd.Flags().StringArrayVar(&o.Drop, "drop", nil, "forget this `checkpoint`, even one that you made")
	cmd.Flags().BoolVar(&o.All, "all", false, "do so for every workspace")
	cmd.Flags().BoolVar(&o.Home, "home", false, "erase this workspace's private home, with its caches and copies")
	cmd.Flags().BoolVar(&o.Log, "log", false, "erase this workspace's commands, code and output from the log")
	_ = cmd.RegisterFlagCompletionFunc("drop", a.completeCheckpoints)
	a.addJSON(cmd)
	a.flags.addWorkspace(cmd)
	return cmd
}

func (a *app) fsck() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fsck",
		Short: "Check that every checkpoint can be restored",
		Long: `Read the whole store and check it against its hashes. The exit status is 1 if
anything is damaged. The next checkpoint of a workspace that still has the lost
bytes stores them again, which mends older checkpoints too.`,
		Example: "  redoubt fsck",
		Args:    argCount(0, 0),
		RunE: a.do(func(ctx context.Context, e *engine.Engine, _ policy.Policy, _ []string) error {
			report, err := e.Check(ctx)
			if err != nil {
				return err
			}
			if len(report.Problems) > 0 {
				a.status = exitProblems
			}
			return a.report(report, func(w io.Writer) {
				for _, p := range report.Problems {
					if p.Checkpoint != "" {
						p.What = fmt.Sprintf("checkpoint %s of %s: %s: %s", p.Checkpoint, p.Workspace, p.Path, p.What)
					}
					fmt.Fprintln(w, printable.Line(p.What))
				}
				verdict := "all is well"
				if len(report.Problems) > 0 {
					verdict = fmt.Sprintf("%s damaged; mend what the workspace still has with redoubt checkpoint, and forget the rest with redoubt gc --all --drop ID",
						plural(report.Damaged, "checkpoint"))
				}
				fmt.Fprintf(w, "checked %s and %s (%s): %s\n", plural(report.Checkpoints, "checkpoint"), plural(report.Objects, "object"), size(report.Bytes), verdict)
			})
		}),
	}
	a.addJSON(cmd)
	return cmd
}
