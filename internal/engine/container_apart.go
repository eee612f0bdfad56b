package engine

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/rewind"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// A workspace is apart if it is in a container, and no folder of the host's: a pod's, a folder of
// the image, or a container's fork's. Like any fork's, its history is kept under a key of its own.

// scratchInside is where a pod has a scratch workspace.
const scratchInside = "/workspace"

func workdir(p policy.Policy) string {
	if p.Container.Workdir == "" {
		return ""
	}
	return path.Clean(p.Container.Workdir)
}

// goesApart reports whether a policy's workspace is, even if it is no fork.
func goesApart(p policy.Policy) bool {
	return p.Container.Workdir != "" || p.Container.Driver == policy.Kubernetes
}

// onHost returns the policy for work on the host's own folder.
func onHost(p policy.Policy) policy.Policy {
	p.Container = policy.Container{}
	return p
}

// withoutTop drops the step for the workspace's own folder. In a pod, that is not its user's.
func withoutTop(steps []tree.Step) []tree.Step {
	return slices.DeleteFunc(steps, func(step tree.Step) bool { return step.Path == "." })
}

// fill gives a guest that has run nothing yet the files of a checkpoint, but for some paths.
func (s *sandbox) fill(ctx context.Context, cp *checkpoint.Checkpoint, hidden []string) error {
	e := s.engine
	release, err := e.store.Hold(ctx)
	if err != nil {
		return err
	}
	defer release()
	roots, err := e.roots(cp)
	if err != nil {
		return err
	}
	var inImage tree.Loader
	present, stored := emptyLike(roots[0], e.store.Loader())
	if s.policy.Container.Workdir != "" {
		if inImage, present, err = checkpoint.Peek(ctx, s.Conn(), s.scope); err != nil {
			return s.Explain(err)
		}
	}
	steps, _, err := rewind.Exact(func(d tree.Digest) ([]tree.Entry, error) {
		if inImage != nil {
			if listing, err := inImage(d); err == nil {
				return listing, nil
			}
		}
		return stored(d)
	}, present, roots[0])
	steps = slices.DeleteFunc(steps, func(step tree.Step) bool {
		return slices.ContainsFunc(hidden, func(name string) bool { return policy.Within(name, step.Path) })
	})
	if steps = withoutTop(steps); err == nil && len(steps) > 0 {
		err = e.store.ApplyWith(ctx, s.Conn(), steps, wire.ApplyParams{Disposable: true})
	}
	if err != nil {
		return fmt.Errorf("fill the workspace: %w", s.Explain(err))
	}
	return nil
}

// openApart is the rest of open for such a workspace. It is filled from the local folder
// if it has one, or else with what the sandbox had when it last ran.
func (s *Sandbox) openApart(ctx context.Context, p policy.Policy, o OpenOptions) (err error) {
	e, key := s.engine, scratchWorkspace(s.scratch)
	inside := cmp.Or(workdir(p), scratchInside)
	switch err = cmp.Or(p.Validate(), e.openStore()); {
	case err != nil:
		return err
	case o.apart:
		inside, s.ancestors = p.Workspace, []string{p.Workspace}
	case o.Scratch:
	case p.Container.Workdir != "":
		return errTwoWorkspaces()
	default:
		if s.home, err = e.Workspace(p); err != nil {
			return err
		}
		inside, s.ancestors = s.home, []string{s.home}
	}
	p.Workspace, s.family.workspace = inside, inside
	e.Host.Cwd, e.Host.Lasting, e.Host.Homes = inside, true, s.scratch.Path
	e.Host.Python = s.pythonRequest()

	// The container starts while the folder is saved.
	var from *checkpoint.Checkpoint
	var fresh bool
	var reading sync.WaitGroup
	var readErr error
	starting, giveUp := context.WithCancel(ctx)
	defer giveUp()
	reading.Go(func() {
		if from, fresh, readErr = s.startingFiles(ctx, p, key); readErr != nil {
			giveUp()
		}
	})
	s.box, err = e.startFor(starting, p, entry{kept: s.kept.guestFolder(), apart: inside, fork: o.apart})
	if reading.Wait(); readErr != nil || err != nil {
		return cmp.Or(readErr, err)
	}
	s.box.workspace = key
	if from == nil && o.apart {
		return errForkDropped()
	} else if from != nil {
		if err = s.box.fill(ctx, from, nil); o.Died && !fresh {
			e.notify("it has the files of checkpoint %s, without any later changes", from.ID)
		}
	}
	if s.box.announce(); err == nil {
		err = cmp.Or(e.dropUnfinished(key, 0), s.furnish(ctx))
	}
	if err != nil || from == nil {
		return err
	}
	if !fresh {
		from = nil
	}
	return s.saveFilled(ctx, from)
}

func errTwoWorkspaces() error {
	return fault.New(fault.Invalid, "workdir makes a folder of the image the workspace, and a local one is named too").WithHint("leave one of them out")
}

// startingFiles returns no checkpoint for a workspace that starts as the container has it. fresh says that it is of the local folder.
func (s *Sandbox) startingFiles(ctx context.Context, p policy.Policy, key string) (from *checkpoint.Checkpoint, fresh bool, err error) {
	e := s.engine
	if s.options.copyOf != nil {
		from, err = e.adopt(s.options.copyOf, key)
		return from, false, err
	}
	if from, err = e.lastUnder(key); err != nil || s.home == "" {
		return from, false, err
	}
	if base, err := e.lastUnder(baseKey(key)); err != nil {
		return nil, false, err
	} else if from != nil && base != nil && base.Root != from.Root {
		o, err := e.bringBack(ctx, p, base, from, RewindOptions{})
		if err != nil {
			e.notify("it has the files that it last had, as its changes could not be brought back to %s: %v", s.home, err)
			return from, false, ctx.Err()
		}
		for _, warning := range o.Warnings {
			e.notify("%s", warning)
		}
		if err := s.broughtBack(ctx, base, from, nil); err != nil { // now, as its container may not start
			return nil, false, err
		}
	}
	box, held, err := e.enter(ctx, p, entry{filesOnly: true})
	if err != nil {
		return nil, false, fmt.Errorf("read the workspace: %w", err)
	}
	defer box.Close()
	defer held.release()
	if from, err = box.save(ctx, "for a pod", nil); err == nil {
		e.warnUnreadable(from)
	}
	return from, true, err
}

// saveFilled makes the checkpoint that a loss would go back to. If it was
// filled from one of the local folder, it is also what later changes are counted from.
func (s *Sandbox) saveFilled(ctx context.Context, local *checkpoint.Checkpoint) error {
	o := saving{label: "as it was filled", auto: true}
	if local != nil {
		o.also = func(tx *eventlog.Tx, cp *checkpoint.Checkpoint) error { return s.rebase(tx, cp, local) }
	}
	_, err := s.save(ctx, o)
	return err
}

// startApart is start for a container's fork.
func (f *forking) startApart(ctx context.Context, p policy.Policy) error {
	e, parent := f.engine, f.parent.box
	spec := parent.tether().spec // with the same stand-ins, which its variables may hold
	spec.Policy, spec.Kept, spec.Apart, spec.Fork = p, f.kept.guestFolder(), parent.View().Workspace, true
	f.apart = "a container's fork gets saved variables"
	chosen := make(chan error, 1)
	go func() { chosen <- f.chosen() }()
	guest, err := e.startGuest(ctx, spec)
	if err == nil {
		f.box = &sandbox{Guest: guest, engine: e, policy: p, workspace: scratchWorkspace(f.scratch), scope: parent.scope}
		f.box.net = newNetwork(f.box, p, parent.net.keys)
	}
	var hidden []string
	if err = cmp.Or(<-chosen, err); err == nil {
		hidden, err = f.parent.hiddenIn(ctx, f.from)
	}
	if err == nil {
		err = f.box.fill(ctx, f.first, hidden)
	}
	if err == nil {
		err = f.furnish(ctx)
	}
	if err != nil {
		return err
	}
	return f.saveFilled(ctx, nil)
}

func errForkDropped() error {
	return fault.New(fault.NotFound, "the fork's checkpoints have been dropped, and its files with them").WithHint("destroy it")
}
