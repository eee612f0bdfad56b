package engine

import (
	"cmp"
	"context"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/diff"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// Diff compares two checkpoints. With one, it compares that with the present;
// with none, it gives what the last run that changed something did.
func (e *Engine) Diff(ctx context.Context, p policy.Policy, refs ...string) (*diff.Diff, error) {
	workspace, err := e.Workspace(p)
	if err = cmp.Or(err, e.openStore()); err != nil {
		return nil, err
	}
	held, _, err := e.settle(ctx, p, workspace, syscall.LOCK_SH, entry{})
	if err != nil {
		return nil, err
	}
	defer held.release()
	subject := ""
	if len(refs) == 0 {
		run, err := e.newest(workspace, []string{KindRun}, []string{stateDone, stateTakenBack})
		if err != nil {
			return nil, err
		} else if run == nil {
			return nil, fault.New(fault.NotFound, "no run has changed anything in %s", workspace).
				WithHint("to compare with a checkpoint, name it: redoubt checkpoints lists them")
		}
		if subject, refs = run.String(), []string{run.before, run.after}; run.state == stateTakenBack {
			subject += ", since undone"
		}
	}
	ends, err := e.find(workspace, refs...)
	if err != nil {
		return nil, err
	}
	if len(ends) == 1 {
		present, err := e.savePresent(ctx, p, ends[0])
		if err != nil {
			return nil, err
		}
		ends = append(ends, present)
	}
	d, err := diff.Between(ctx, e.store, ends[0], ends[1], policy.Patterns(p.Checkpoints.Exclude), nil)
	if err != nil {
		return nil, err
	}
	if d.Hidden, err = e.hiddenInDiff(p, workspace, d.Leaves); err != nil {
		d.Close()
		return nil, err
	}
	d.Subject = subject
	return d, nil
}

func (e *Engine) savePresent(ctx context.Context, p policy.Policy, like *checkpoint.Checkpoint) (*checkpoint.Checkpoint, error) {
	box, err := e.startForPresent(ctx, p, []*checkpoint.Checkpoint{like}, nil)
	if err != nil {
		return nil, err
	}
	defer box.Close()
	return box.save(ctx, "for a diff", nil)
}
