package engine

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/timeline"
)

// EventErased holds an Erased.
const EventErased = "log.erased"

// Erased records that a workspace's steps were taken out of the log.
type Erased struct {
	Events int `json:"events"`
}

// tellsOfSteps is true of the events that can hold a command, code, input or output.
func tellsOfSteps(k eventlog.Kind) bool {
	return slices.Contains([]string{
		EventRunStarted, EventRunFinished, EventDenied, EventSandboxOpened, EventSandboxClosed, EventCallStarted, EventCallFinished, EventStep, EventEscalated,
	}, k.Type)
}

// traces is what the log has of one workspace's steps.
type traces struct {
	events, runs []int64
	attachments  []string
	// path is the folder that it stood for, if it was a fork's or a replay's.
	path string
}

// eraseLog erases the steps of a workspace and of its forks and replays, or with all of every workspace.
// Those of a gateway's sandboxes stay, for a purge. It returns the number of events.
func (e *Engine) eraseLog(ctx context.Context, own string, all bool) (erased int, err error) {
	found, err := e.findTraces(ctx)
	if err != nil {
		return 0, err
	}
	var busy error
	err = e.db.Write(eventlog.Durable, func(tx *eventlog.Tx) error {
		open, err := queryChanges(tx, isOpen+` AND kind = ?`, KindRun)
		open = slices.DeleteFunc(open, func(c *change) bool { return c.Guest != "" || !e.alive(c) })
		for workspace, t := range found {
			if err != nil || !all && workspace != own && t.path != own {
				continue
			}
			// Its first event says what is in force, and its last would be written afterwards.
			// One in a folder above or below needs these events too, to tell that it overlapped with them.
			if i := slices.IndexFunc(open, func(c *change) bool { return overlap(c.workspace, workspace) }); i >= 0 {
				busy = fault.New(fault.Conflict, "the log of %s is not erased, as %s is live there", workspace, open[i]).WithHint("let it finish, and erase again")
				continue
			}
			if err = tx.Blank(t.events, t.attachments, t.runs); err == nil {
				_, err = tx.Append(workspace, EventErased, Erased{len(t.events)})
				erased += len(t.events)
			}
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return erased, busy
}

func (e *Engine) findTraces(ctx context.Context) (map[string]*traces, error) {
	found := map[string]*traces{}
	_, err := e.db.Find(ctx, eventlog.Search{Match: tellsOfSteps}, func(event eventlog.Event) bool {
		if event.Sandbox != "" {
			return true
		}
		if found[event.Workspace] == nil {
			found[event.Workspace] = new(traces)
		}
		var data struct {
			Run          int64
			Path         string
			Whole, Input timeline.Kept
		}
		_ = json.Unmarshal(event.Data, &data) // what fits is read
		t := found[event.Workspace]
		if t.events = append(t.events, event.ID); event.Type == EventRunStarted || event.Type == EventSandboxOpened {
			if t.runs = append(t.runs, data.Run); data.Path != "" {
				t.path = data.Path
			}
		}
		for _, kept := range []timeline.Kept{data.Whole, data.Input} {
			if kept.Attachment != "" {
				t.attachments = append(t.attachments, kept.Attachment)
			}
		}
		return true
	})
	return found, err
}
