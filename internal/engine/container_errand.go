package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
)

// errand is what a run has beside if its command works on a copy of the workspace, in a pod.
// To the workspace's history it is a run like any other, which makes all its changes at its end.
type errand struct {
	home   *sandbox      // a files-only one
	folder *lease.Folder // whose key has the pod's checkpoints
	base   *checkpoint.Checkpoint
}

// enterForRun is enter. With a workdir there is no local folder to lock or to save.
func (e *Engine) enterForRun(ctx context.Context, p policy.Policy, cmd *Command) (box *sandbox, away *errand, held lock, err error) {
	if p.Container.Used() {
		e.sweepContainers(ctx)
	}
	if !goesApart(p) {
		box, held, err = e.enter(ctx, p, entry{unsaved: cmd.NoCheckpoint})
		return box, nil, held, err
	}
	if p.Container.Workdir != "" {
		if err := cmp.Or(p.Validate(), e.openLog()); err != nil {
			return nil, nil, held, err
		} else if p.Workspace != policy.Default().Workspace {
			return nil, nil, held, errTwoWorkspaces()
		}
		cmd.NoCheckpoint = true
		if box, err = e.startFor(ctx, p, entry{apart: workdir(p)}); err == nil {
			box.workspace, _ = e.Workspace(p) // for redoubt log and allow; there may be none
			e.notify("the command works in the image's %s, so its changes end with it; redoubt sandbox create keeps them", workdir(p))
		}
		return box, nil, held, err
	}
	if cmd.NoCheckpoint {
		return nil, nil, held, fault.New(fault.Invalid, "files reach a pod, and come back, only as checkpoints").WithHint("leave --no-checkpoint out")
	}
	away = new(errand)
	if away.home, held, err = e.enter(ctx, p, entry{filesOnly: true}); err != nil {
		return nil, nil, held, err
	}
	if away.folder, err = lease.New(e.scratches()); err == nil {
		box, err = e.startFor(ctx, p, entry{apart: away.home.workspace})
	}
	if err != nil {
		held.release()
		away.release()
		return nil, nil, lock{}, err
	}
	box.View().Dir = away.home.View().Dir
	return box, away, held, nil
}

func (a *errand) release() {
	if a == nil {
		return
	}
	if _ = a.home.Close(); a.folder != nil {
		_ = a.home.engine.removeScratch(context.Background(), a.folder, false) // or a sweep does
	}
}

// files returns the sandbox that sees the host's folder.
func (r *run) files() *sandbox {
	if r.errand != nil {
		return r.errand.home
	}
	return r.sandbox
}

// appeared is that of the run's view, if that is of the host's folder.
func (r *run) appeared() []string {
	if r.isApart() {
		return nil
	}
	return r.View().Appeared()
}

func (r *run) savePod(ctx context.Context, label string) (*checkpoint.Checkpoint, error) {
	pod := *r.sandbox
	pod.workspace = scratchWorkspace(r.errand.folder)
	return pod.saveWith(ctx, checkpoint.SaveOptions{Label: label, Scan: pod.scope, Unsynced: true})
}

// setOut fills the pod.
func (r *run) setOut(ctx context.Context) (err error) {
	if err = r.fill(ctx, r.from, nil); err == nil {
		r.errand.base, err = r.savePod(ctx, "as it was filled")
	}
	return err
}

// comeBack brings the pod's changes to the host's folder. Where the user has changed the same file meanwhile, theirs stays.
func (r *run) comeBack(ctx context.Context) error {
	e, home := r.engine, r.errand.home
	last, err := r.savePod(ctx, "at its end")
	if err != nil {
		return fmt.Errorf("its changes are lost with its pod, as they could not be saved: %w", err)
	} else if left := e.leftInside(ctx, last); left != "" {
		e.notify("warning: %s", left)
	}
	if last.Root == r.errand.base.Root {
		return nil
	}
	conflicts, err := r.merge(ctx, last)
	if err == nil && len(conflicts) > 0 {
		err = fault.New(fault.Conflict, "%s changed here too while it ran, and stayed as it is here", printable.List(conflicts, 10))
	}
	if err != nil {
		return errors.Join(err, e.keepStranded(hidingAs(last, r.from), home.workspace))
	}
	return nil
}

func (r *run) merge(ctx context.Context, last *checkpoint.Checkpoint) (conflicts []string, err error) {
	e, home := r.engine, r.errand.home
	held, _, err := e.lockWorkspace(ctx, home.workspace, syscall.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer held.release()
	m := &rewinder{box: home, change: new(change), base: r.errand.base, target: last}
	if err = e.spareUnwritable(m.change, r.policy); err != nil {
		return nil, err
	}
	if m.present, err = home.save(ctx, duringRun(r.id), r.reach); err != nil {
		return nil, err
	} else if m.present.Root != r.from.Root {
		r.Doubt = cmp.Or(r.Doubt, doubtOverlap)
	}
	release, err := e.store.Hold(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	plan, err := m.plan(m.present)
	if err == nil {
		err = e.store.Verify(ctx, plan.Steps)
	}
	if err == nil {
		time.Sleep(time.Until(plan.NotBefore))
		err = home.Explain(e.store.Apply(context.WithoutCancel(ctx), home.Conn(), plan.Steps))
	}
	if err != nil {
		return nil, fmt.Errorf("bring its changes back: %w", err)
	}
	if len(plan.Left) > 0 {
		e.notify("not brought back, being excluded or unreadable here or in the pod: %s", printable.List(plan.Left, 10))
	}
	if len(m.spared) > 0 {
		e.notify("%s", sparedWarning(m.spared))
	}
	return plan.Conflicts, nil
}
