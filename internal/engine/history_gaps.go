package engine

import (
	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// A run can touch what no checkpoint holds. Nothing can undo that, but the user must hear of it.

// warnUnreadable names what a run could delete for good, as it could not be saved.
func (e *Engine) warnUnreadable(before *checkpoint.Checkpoint) {
	var names []string
	for _, skipped := range before.Skipped {
		if skipped.Why == tree.WhyUnreadable {
			names = append(names, string(skipped.Path))
		}
	}
	if len(names) > 0 {
		e.notify("not saved, being unreadable: %s; --protect keeps a command from deleting it", printable.List(names, 5))
	}
}

// warnGaps reports what a run did that its checkpoints do not show.
func (e *Engine) warnGaps(run *change, gaps []tree.Change) {
	var deleted, locked []string
	for _, gap := range gaps {
		switch {
		case gap.New == nil && gap.Old.Target != tree.WhyHidden:
			deleted = append(deleted, gap.Path)
		case gap.New.Is(tree.Omitted) && (gap.New.Target == tree.WhyUnreadable || gap.New.Target == tree.WhyTooLong):
			locked = append(locked, gap.Path)
		}
	}
	if len(deleted) > 0 {
		e.notify("warning: run %d deleted what was excluded or unreadable, and so is in no checkpoint: %s", run.id, printable.List(deleted, 5))
	}
	if len(locked) > 0 {
		e.notify("warning: run %d left %s unreadable, so any change or hook there is neither shown nor undone; "+
			"after chmod -R u+rX, redoubt restore %s --path %s brings it back",
			run.id, printable.List(locked, 5), run.before, printable.Argument(locked[0]))
	}
}
