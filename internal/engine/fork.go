package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// kinship is what a sandbox knows of its family.
type kinship struct {
	family   *family
	relative *relative // nil unless it is a fork
	under    *layer    // nil unless its workspace is an overlay
	// host is the sandbox whose parked interpreters can move into this one. If it is nil, apart says why.
	host  *Sandbox
	apart string
	left  *checkpoint.Checkpoint // the last of a fork's, once it is closed

	merged map[string]merged // by the fork's id; the turn guards it
}

// forking is a fork that is being opened.
type forking struct {
	*Sandbox
	wire.ForkParams
	parent *Sandbox
	// from is the checkpoint that it starts from, and first its own record of that.
	from, first *checkpoint.Checkpoint
	chosen      func() error // sets those, once
	result      wire.Forked
}

func (s *Sandbox) fork(ctx context.Context, p wire.ForkParams, _ Streams) (none wire.Forked, err error) {
	if s.options.Forked == nil {
		return none, fault.New(fault.Unsupported, "this sandbox's owner takes no forks")
	}
	o, err := s.forkOptions(ctx)
	if err != nil {
		return none, err
	}
	if err := s.family.join(s.engine); err != nil {
		return none, err
	}
	if p.Cloudpickle != "" {
		s.family.cloudpickle.Store(&p.Cloudpickle)
	}
	f := &forking{Sandbox: s.engine.newSandbox(o, s.family), ForkParams: p, parent: s}
	if err := f.launch(f.open(ctx)); err != nil {
		return none, s.blameFork(err)
	}
	if ctx.Err() != nil {
		return none, errors.Join(context.Cause(ctx), f.Close())
	}
	s.options.Forked(f.Sandbox)
	f.result.Opened = f.Describe()
	for _, note := range f.Notes() {
		f.result.Warnings = append(f.result.Warnings, note.Message)
	}
	return f.result, nil
}

// blameFork keeps the loss of a new guest from passing for that of this sandbox, or of the call.
func (s *Sandbox) blameFork(err error) error {
	select {
	case <-s.box.Conn().Lost():
	default:
		if errors.Is(err, wire.ErrLost) && s.life.Err() == nil {
			return fault.New(fault.Unreachable, "the fork did not start: %w", err).WithHint("this sandbox is unharmed; try again")
		}
	}
	return err
}

// forkOptions returns this sandbox's own, with another id.
func (s *Sandbox) forkOptions(ctx context.Context) (o OpenOptions, err error) {
	if o = s.options; o.ForkID != nil {
		o.ID, err = o.ForkID(ctx)
	} else if o.ID = ""; s.kept != nil {
		err = fault.New(fault.Unsupported, "this sandbox's owner names no forks")
	}
	if s.kept != nil {
		o.Kept = o.ID
	}
	return o, err
}

// LabelForked is that of a fork's first checkpoint.
const LabelForked = "forked"

// choose finds the checkpoint to start from, or makes it, and gives the fork its own record of that.
func (f *forking) choose(ctx context.Context) error {
	parent := f.parent
	release, err := parent.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer release()
	if key := f.family.key(); !slices.Contains(parent.ancestors, key) {
		parent.ancestors = append(parent.ancestors, key) // where closed forks leave theirs
	}
	f.ancestors = append([]string{parent.box.workspace}, parent.ancestors...)
	if f.CheckpointID == "" {
		// Not synced: a fork does not outlive the machine. Pinned, or forks that open side by side would evict each other's.
		f.from, err = parent.capture(ctx, saving{label: "for a fork", auto: true, unsynced: true}, true)
	} else if f.from, err = parent.resolve(ctx, f.CheckpointID); err == nil && len(f.from.Only) > 0 {
		err = fault.New(fault.Invalid, "checkpoint %s holds only a part of the workspace", f.from.ID).WithHint("fork from another")
	}
	if err != nil {
		return err
	}
	return f.engine.db.Write(eventlog.Logged, func(tx *eventlog.Tx) (err error) {
		f.first, err = f.engine.store.Adopt(tx, f.from, scratchWorkspace(f.scratch), LabelForked, false)
		return err
	})
}

// recollect gives the fork the packages, and its first checkpoint the memory, of the one that it starts from.
func (f *forking) recollect(ctx context.Context) error {
	if f.result.Warnings = f.descend(ctx, f.parent, f.from); f.from.Beside == nil {
		return nil
	}
	beside := *f.from.Beside
	beside.Durable = false // or it would outlive the fork
	return f.engine.store.Extend(f.first, beside, f.options.ID)
}

func (f *forking) open(ctx context.Context) (err error) {
	e := f.engine
	if err = cmp.Or(f.family.enrol(f.parent), f.makeFolders(true)); err != nil {
		return err
	}
	f.chosen = sync.OnceValue(func() error {
		if err := f.choose(ctx); err != nil {
			return err
		}
		return f.recollect(ctx)
	})
	defer func() {
		if f.CheckpointID == "" && f.from != nil {
			f.parent.unpin(f.from)
		}
	}()
	if err = f.start(ctx); fault.Is(err, wire.NoOverlay) {
		e.notify("forks get whole copies of the workspace here: %v", err)
		f.family.noOverlays.Store(true)
		f.under.letGo(e)
		f.under = nil
		err = f.start(ctx)
	}
	if err != nil {
		return err
	}
	beside := cmp.Or(f.from.Beside, &checkpoint.Beside{})
	if f.from.Beside == nil && f.parent.everParked.Load() {
		e.notify("the fork has no sessions: %s", whyFilesOnly)
	}
	if f.box.policy.Checkpoints.Auto && f.box.tether() == nil {
		// Its journal starts with a save, which needs no pause yet. If this fails, the first call tries again.
		var saving sync.WaitGroup
		saving.Go(func() { _, _ = f.save(ctx, automatic(LabelForked)) })
		defer saving.Wait()
	}
	for i := range beside.Sessions {
		session := f.revive(ctx, f.first, i, whyGone)
		switch f.result.Sessions = append(f.result.Sessions, session); {
		case session.Source == wire.MemoryLive:
		case session.Source != wire.MemorySaved:
			e.notify("the fork lacks session %q: %s", session.Name, session.Why)
		case len(session.Missing) > 0:
			e.notify("session %q was copied by its variables, and lacks %s: %s", session.Name, lossNames(session.Missing), session.Why)
		}
	}
	if beside.Durable {
		f.durable.Store(f.from)
	} else if f.CheckpointID == "" {
		f.durable.Store(f.parent.durable.Load())
	}
	f.result.Checkpoint = describeCheckpoint(f.first)
	return f.family.welcome(f.parent, f.Sandbox, f.first)
}

func lossNames(lost []wire.Loss) string {
	var names []string
	for _, l := range lost {
		names = append(names, l.Name)
	}
	return printable.List(names, 10)
}

// start starts the guest, with the checkpoint's files in its workspace.
func (f *forking) start(ctx context.Context) (err error) {
	e, parent := f.engine, f.parent.box
	p := parent.policy
	if p.Reach, err = f.parent.Reach(); err != nil {
		return err
	}
	p.Reach.Publish = nil // those ports of the host are taken
	if parent.tether() != nil {
		return f.startApart(ctx, p)
	}
	var steps []tree.Step
	guest, err := f.startGuest(ctx, sync.OnceValues(func() (folders view.Fork, err error) {
		if err = f.chosen(); err == nil {
			folders, steps, err = f.layOut(ctx)
		}
		return folders, err
	}))
	if err != nil {
		return err
	}
	// The same keys, as its sessions have the parent's stand-ins.
	f.box = &sandbox{Guest: guest, engine: e, policy: p, workspace: scratchWorkspace(f.scratch), scope: parent.scope}
	f.box.net = newNetwork(f.box, p, parent.net.keys)
	f.saved.Store(f.first)
	if len(steps) > 0 {
		f.saved.Store(f.under.holds) // what its journal counts from
		if err := e.store.ApplyWith(ctx, guest.Conn(), steps, wire.ApplyParams{Uncovered: true, Disposable: true}); err != nil {
			return f.box.Explain(err)
		}
	}
	return f.furnish(ctx)
}

// startGuest nests it in the one that has the checkpoint's memory, if that can be done.
func (f *forking) startGuest(ctx context.Context, folders func() (view.Fork, error)) (driver.Guest, error) {
	holder, err := f.memoryHolder()
	if err != nil {
		return nil, err
	}
	if f.host, f.apart = nil, whyGone; f.Separate {
		f.apart = "the fork was asked to be separate"
	} else if holder != nil {
		guest, err := holder.box.Fork(ctx, true, f.kept.guestFolder(), folders)
		if !errors.Is(err, driver.ErrNoNesting) {
			f.host = holder
			return guest, err
		}
		f.apart = err.Error()
	}
	return f.parent.box.Fork(ctx, false, f.kept.guestFolder(), folders)
}

// memoryHolder returns the sandbox that has interpreters for the fork, or nil. It
// does not wait for a checkpoint of the present, which is made while the guest starts.
func (f *forking) memoryHolder() (*Sandbox, error) {
	if f.CheckpointID == "" && f.parent.junction.sessions.Load() {
		return f.parent, nil
	}
	if err := f.chosen(); err != nil || f.from.Beside == nil {
		return nil, err
	}
	if !slices.ContainsFunc(f.from.Beside.Sessions, func(s wire.CapturedSession) bool { return s.Captured }) {
		return nil, nil
	}
	return f.parent.holder(f.from.Beside.State), nil
}

// layOut makes the fork's folders, and returns the steps that are left to its guest.
func (f *forking) layOut(ctx context.Context) (folders view.Fork, steps []tree.Step, err error) {
	in := func(name string) string { return filepath.Join(f.scratch.Path, name) }
	folders = view.Fork{Files: scratchWorkspace(f.scratch), Home: in("home"), Packages: f.packages.Path()}
	if err := os.MkdirAll(folders.Files, 0o700); err != nil {
		return folders, nil, err
	}
	if f.Copy || f.family.noOverlays.Load() {
		_, folders.Borrowed, err = f.parent.writeOut(ctx, f.parent.box.policy, f.first, folders.Files)
		return folders, nil, err
	}
	if f.under, steps, err = f.family.layerFor(ctx, f.parent, f.first); err != nil {
		return folders, nil, err
	}
	for _, rel := range f.under.excluded {
		if f.family.excludedKind(rel) != 0 {
			folders.Borrowed = append(folders.Borrowed, rel)
		}
	}
	root := f.under.holds.Root
	folders.Overlay = view.Overlay{At: folders.Files, Lower: f.under.dir, Upper: in(upperDir), Work: in(workDir), Root: string(root[:])}
	// The top of an overlay has the mode and time of its upper folder.
	top, err := os.Stat(f.under.dir)
	if err == nil {
		upper := folders.Overlay.Upper
		err = errors.Join(os.Mkdir(folders.Overlay.Work, 0o700), os.Mkdir(upper, 0o700),
			os.Chmod(upper, top.Mode()&^fs.ModeDir), os.Chtimes(upper, time.Time{}, top.ModTime()))
	}
	return folders, steps, err
}

// inheritLive gives a session the interpreter that an ancestor has parked. Otherwise it says why not.
func (s *Sandbox) inheritLive(ctx context.Context, state, session string) (m wire.SessionMemory, why string) {
	if s.host == nil || s.elder.holder(state) != s.host {
		return m, s.apart
	}
	m, err := wire.Inherit.Do(ctx, s.box.Conn(), wire.InheritParams{ID: state, Session: session})
	if err != nil {
		return m, remark(err.Error())
	}
	return m, remark(m.Missed)
}

// depart leaves a closing fork's last checkpoint. All is paused for good, unless the guest is lost.
func (s *Sandbox) depart(ctx context.Context, lost bool) error {
	var saveErr error
	if !lost {
		_, saveErr = s.save(ctx, saving{label: "at its end", auto: true, unsynced: true})
	}
	var err error
	if s.left, err = s.family.bury(s.engine, s.relative, s.lastSaved()); err != nil {
		return fmt.Errorf("keep the fork's last checkpoint: %w", err)
	}
	if lost || saveErr != nil {
		s.note(wire.NoteAlarm, fmt.Sprintf("the fork's last changes could not be saved, so checkpoint %s is an earlier one: %v", s.left.ID, cmp.Or(saveErr, wire.ErrLost)))
	}
	return nil
}

// lastSaved returns the newest checkpoint of the workspace, or nil. Until a fork makes
// one, saved may be that of its layer, which is an older state than it began with.
func (s *Sandbox) lastSaved() *checkpoint.Checkpoint {
	last := s.saved.Load()
	if s.under != nil && last == s.under.holds {
		return s.relative.first
	}
	return last
}

// Left describes what a closed sandbox leaves behind.
func (s *Sandbox) Left() (c wire.Closed) {
	if s.left != nil {
		c.Checkpoint = new(describeCheckpoint(s.left))
	}
	return c
}
