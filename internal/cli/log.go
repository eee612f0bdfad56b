package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
)

func (a *app) log() *cobra.Command {
	var all, follow bool
	cmd := &cobra.Command{
		Use:     "log",
		Short:   "List the workspace's runs, calls, checkpoints and restores",
		Long:    "List what has happened in the workspace, oldest first. With --json, each line is one event.",
		Example: "  redoubt log -n 20\n  redoubt log --all --follow --json",
		Args:    argCount(0, 0),
	}
	cmd.RunE = a.do(func(ctx context.Context, e *engine.Engine, p policy.Policy, _ []string) (err error) {
		var filter eventlog.Filter
		if !all {
			filter.Workspace, err = e.Workspace(p)
		}
		if err = cmp.Or(err, parseFlag(cmd.Flags(), "last", &filter.Last, options.ParseCount)); err != nil {
			return err
		}
		if cmd.Flags().Changed("last") && filter.Last == 0 { // which to a filter means no limit
			if err := e.Events(ctx, eventlog.Filter{Last: 1}, false, func(newest eventlog.Event) error {
				filter.After = newest.ID
				return nil
			}); err != nil || !follow {
				return err
			}
		}
		shown := 0
		err = e.Events(ctx, filter, follow, func(event eventlog.Event) error {
			if shown++; a.json {
				return writeJSON(os.Stdout, event, "")
			}
			line := describeEvent(event)
			if all && event.Workspace != "" {
				line = event.Workspace + ": " + line
			}
			_, err := fmt.Println(clock(event.Time) + "  " + printable.Line(line))
			return err
		})
		if err == nil && shown == 0 && !a.json && !all {
			say("nothing has happened in %s yet; --all shows every workspace", filter.Workspace)
		}
		return err
	})
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on with new events as they come")
	cmd.Flags().StringP("last", "n", "", "show only this `number` of the newest")
	cmd.Flags().BoolVar(&all, "all", false, "show every workspace's, and the store's own")
	a.addJSON(cmd)
	a.flags.addWorkspace(cmd)
	return cmd
}

// describeEvent falls back on the raw form, for events that have no more to say or come from a later version.
func describeEvent(event eventlog.Event) string {
	var line string
	switch event.Type {
	case engine.EventRunStarted:
		line = as(event, func(r engine.RunStarted) string {
			return fmt.Sprintf("run %d: %s", r.Run, printable.Command(r.Argv, 200))
		})
	case engine.EventRunFinished:
		line = as(event, describeEnd)
	case engine.EventRunChanged:
		line = as(event, func(r engine.RunChanged) string { return fmt.Sprintf("run %d: %s", r.Run, summarize(r.Changes)) })
	case engine.EventRunLost:
		line = as(event, func(r engine.RunChanged) string {
			if r.After == "" {
				return fmt.Sprintf("run %d was cut off", r.Run)
			}
			return fmt.Sprintf("run %d was cut off; since it began: %s", r.Run, summarize(r.Changes))
		})
	case engine.EventDenied:
		line = as(event, func(d engine.Denial) string { return fmt.Sprintf("run %d: %s", d.Run, describeDenial(d)) })
	case engine.EventAlarm:
		line = as(event, func(a engine.Alarm) string {
			return fmt.Sprintf("run %d: WARNING: it wrote %s: %s", a.Run, a.Path, a.Why)
		})
	case engine.EventStep:
		line = as(event, describeTry)
	case engine.EventEscalated:
		line = as(event, func(e engine.Escalated) string { return "WARNING: " + e.Message })
	case engine.EventRewindStarted:
		line = as(event, func(r engine.Rewinding) string {
			if r.Kind == engine.KindMerge {
				return fmt.Sprintf("merge: taking in checkpoint %s, with the present saved as %s", r.Target, r.Saved)
			}
			return fmt.Sprintf("%s: going back to checkpoint %s, with the present saved as %s", r.Kind, r.Target, r.Saved)
		})
	case engine.EventRewindFinished:
		line = as(event, func(r engine.Rewinding) string { return r.Kind + ": " + cmp.Or(r.Error, "done") })
	case checkpoint.EventSaved:
		type saved struct {
			ID, Label    string
			Files, Added int64
		}
		line = as(event, func(cp saved) string {
			return fmt.Sprintf("checkpoint %s (%s): %s, %s new", cp.ID, cmp.Or(cp.Label, "no label"), plural(cp.Files, "file"), size(cp.Added))
		})
	case checkpoint.EventExtended:
		type extended struct {
			ID                 string
			Sessions, Packages int
			Durable            bool
		}
		line = as(event, func(cp extended) string {
			if cp.Durable {
				return fmt.Sprintf("checkpoint %s: saved the variables of %s", cp.ID, plural(cp.Sessions, "session"))
			}
			return fmt.Sprintf("checkpoint %s also holds %s and %s", cp.ID, plural(cp.Sessions, "session"), plural(cp.Packages, "package"))
		})
	case checkpoint.EventDropped:
		line = as(event, func(cp struct{ ID string }) string { return "forgot checkpoint " + cp.ID })
	case checkpoint.EventReleased:
		line = as(event, func(cp struct{ ID string }) string { return "checkpoint " + cp.ID + " is left to retention" })
	case engine.EventHaltAsked:
		line = as(event, func(h engine.HaltAsked) string { return fmt.Sprintf("run %d was asked to stop", h.Run) })
	case engine.EventErased:
		line = as(event, func(e engine.Erased) string { return "erased " + plural(e.Events, "event") + " from the log" })
	case engine.EventPruned:
		line = as(event, func(p engine.Pruned) string {
			return fmt.Sprintf("thinned out the history by %s and %s", plural(p.Changes, "step"), plural(p.Checkpoints, "checkpoint"))
		})
	case checkpoint.EventCollected:
		line = as(event, func(c checkpoint.Collected) string {
			return fmt.Sprintf("freed %s; the store takes %s", size(c.BytesFreed), size(c.BytesKept))
		})
	case checkpoint.EventChecked:
		line = as(event, func(r checkpoint.Report) string {
			return fmt.Sprintf("checked %s: %d damaged", plural(r.Checkpoints, "checkpoint"), r.Damaged)
		})
	case checkpoint.EventDamaged:
		line = as(event, func(d struct{ Objects int }) string { return "a restore met " + plural(d.Objects, "damaged object") })
	}
	return cmp.Or(line, describeLasting(event), describeNetwork(event), event.Type+" "+string(event.Data))
}

func as[T any](event eventlog.Event, describe func(T) string) string {
	var data T
	if json.Unmarshal(event.Data, &data) != nil {
		return ""
	}
	return describe(data)
}

func describeEnd(r engine.RunResult) string {
	how := fmt.Sprintf("ended with status %d", r.ExitCode)
	switch {
	case r.Error != "":
		return fmt.Sprintf("run %d failed: %s", r.Run, r.Error)
	case r.TimedOut:
		how = "timed out"
	case r.OutOfMemory:
		how += ", out of memory,"
	case r.OutOfPids:
		how += ", out of processes,"
	}
	return fmt.Sprintf("run %d %s after %s", r.Run, how, r.Duration.Round(time.Millisecond))
}

func describeTry(s engine.Stepped) string {
	line := fmt.Sprintf("check of %s, try %d: %s", s.Method, max(s.Attempt, 1), cmp.Or(s.StrategyOutcome, "not run"))
	if why := cmp.Or(s.Error, s.Summary); why != "" {
		line += " (" + why + ")"
	}
	if s.RolledBack {
		line += "; rolled back"
	}
	return line
}
