package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Attach takes over a kept sandbox whose host has detached or died, and finishes what
// that left open. Its policy, workspace and timeout are those that it was opened with, and its ceiling is the engine's.
// A fork should come after its elders, or it cannot use their checkpoints' live memory.
//
// The error is a fault.NotFound if it has ended, a fault.Conflict if it has a host, and a
// fault.Unsupported if this build cannot serve its guest. Whatever runs there is left running.
func (e *Engine) Attach(ctx context.Context, id string, o OpenOptions) (*Sandbox, error) {
	folder, guest, err := e.claimKept(ctx, id, false)
	if err != nil {
		return nil, err
	}
	k, from := &kept{folder: folder, guest: guest}, new(origin)
	var g driver.Guest
	d, err := e.driverOf(guest)
	if guest == "" {
		err = driver.ErrEnded
	} else if err == nil {
		g, err = d.Attach(ctx, guest, func(conn *wire.Conn) (spec driver.Spec, _ *view.View, err error) {
			answered, cancel := context.WithTimeout(ctx, overdue)
			defer cancel()
			if k.keeping, err = wire.Rejoin.Do(answered, conn, struct{}{}); err == nil {
				err = cmp.Or(unseal(k, originFile, from), unseal(k, progressFile, &k.progress))
			}
			return e.specOf(from, guest), from.View, err
		})
	}
	var s *Sandbox
	if err == nil {
		o.Kept, o.Scratch, o.Timeout = id, from.Options.Scratch, from.Options.Timeout
		s, err = e.rebuild(ctx, o, k, g, from)
	} else {
		folder.Release()
	}
	if err != nil {
		return nil, fmt.Errorf("attach to sandbox %s: %w", id, err)
	}
	s.watch()
	return s, nil
}

// specOf returns what the guest in that folder was started with.
func (e *Engine) specOf(from *origin, kept string) driver.Spec {
	if from.Container == nil {
		return driver.Spec{Policy: from.Policy, Host: from.Host}
	}
	spec := *from.Container
	spec.Host.Remembered, spec.Host.Ceiling = e.Host.Remembered, e.Host.Ceiling
	spec.Mark.Owner, _ = e.owner() // it was written before the guest was started
	_, spec.Mark.Name = readMark(kept)
	return spec
}

// rebuild owns k and g.
func (e *Engine) rebuild(ctx context.Context, o OpenOptions, k *kept, g driver.Guest, from *origin) (*Sandbox, error) {
	record, err := e.findRun(k.guest)
	var f *family
	if err == nil {
		f, err = e.rejoinFamily(from, record.Family)
	}
	if err != nil {
		g.Detach()
		k.folder.Release()
		return nil, err
	}
	if from.Container != nil {
		g = newTether(e.specOf(from, k.guest), &container{Guest: g})
	}
	s := e.newSandbox(o, f)
	s.home = from.Home
	from.Host.Remembered, from.Host.Ceiling = e.Host.Remembered, e.Host.Ceiling
	s.kept, s.record, s.engine.Host = k, record, from.Host
	s.box = &sandbox{Guest: g, engine: s.engine, policy: from.Policy, workspace: record.change.workspace, scope: from.Scope}
	record.sandbox, record.redactor = s.box, from.Policy.Redactor(from.Host.Env)
	if err := s.resume(ctx, from); err != nil {
		s.end(err)
		return nil, errors.Join(s.box.Explain(err), s.release())
	}
	return s, nil
}

// findRun returns the open run of a guest that lives.
func (e *Engine) findRun(guest string) (*run, error) {
	id, event, err := readRun(guest)
	if err != nil {
		return nil, err
	}
	found, err := e.changes(isOpen+` AND id = ?`, id)
	if len(found) == 0 {
		return nil, cmp.Or(err, driver.ErrEnded)
	}
	return &run{change: found[0], event: event, lasting: true}, nil
}

func (s *Sandbox) resume(ctx context.Context, from *origin) (err error) {
	e, past := s.engine, s.kept.progress
	if s.record.live, err = e.lockRun(s.record.id, syscall.LOCK_EX); err != nil {
		return err
	}
	s.secrets.given, s.reported = past.Given, past.Reported
	maps.Copy(s.merged, past.Merged)
	if err := s.useKept(from.Options.Scratch || from.Forked || s.box.isApart()); err != nil {
		return err
	}
	if err := s.family.reseat(s, from); err != nil {
		return err
	}
	if err := s.reconnect(from, past.Published); err != nil {
		return err
	}
	var cut int
	if s.calls, cut, err = e.closeCalls(ctx, s.options.ID, s.record.id, s.record.event); err != nil {
		return err
	}
	unchecked, err := e.escalateCutOff(s.options.ID, s.record.id)
	if err := cmp.Or(err, s.findLast(), s.findJobs(ctx), s.findStates(ctx)); err != nil {
		return err
	}
	for _, message := range unchecked {
		s.note(wire.NoteAlarm, message)
	}
	if s.box.Outdated() {
		e.notify("another build of Redoubt started this sandbox; stop and start it to have all of this one's")
	}
	// Its owner can still mend the rest, and only with the sandbox in hand.
	ctx = context.WithoutCancel(ctx)
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	s.finishRestore(ctx, past)
	if !s.box.forked() && (cut > 0 || s.reviewed == nil && s.calls > 0) {
		s.review(ctx, s.box.View().Appeared()) // a save may have been committed, and never looked over
	}
	return nil
}

// reconnect serves the network again, with the certificates that the sandbox trusts and on the ports that it had.
func (s *Sandbox) reconnect(from *origin, published []wire.Published) error {
	k, err := loadKeys(from.Policy, new(from.Host))
	if err == nil {
		err = k.vault.UseLeaves(from.Leaves)
	}
	if err != nil {
		return err
	}
	n := newNetwork(s.box, from.Policy, k)
	s.box.net = n
	n.follow(s.record) // first, or a connection would meet the rules of its start
	n.serveIfNeeded()
	for _, moved := range s.publishAgain(published) {
		s.engine.notify("%s", moved)
	}
	return nil
}

// findLast finds the checkpoint that the guest's journal counts from. If it is wrong, the next save looks at every file.
func (s *Sandbox) findLast() error {
	var last *checkpoint.Checkpoint
	if s.under != nil {
		last = s.under.holds
	} else if s.relative != nil {
		last = s.relative.first
	}
	if id := s.record.after; id != "" {
		found, err := s.engine.store.Find(s.box.workspace, id)
		if err != nil && !fault.Is(err, fault.NotFound) {
			return err
		}
		last, s.reviewed = cmp.Or(found, last), found
	}
	s.saved.Store(last)
	return nil
}

// findJobs counts limits and denials for each job from now on.
func (s *Sandbox) findJobs(ctx context.Context) error {
	list, err := wire.ListJobs.Do(ctx, s.box.Conn(), struct{}{})
	now := s.box.Usage()
	for _, job := range list.Jobs {
		s.rememberJob(job.Job, now)
	}
	return err
}

// findStates pairs what the guest has parked with checkpoints, and ends what belongs to none.
func (s *Sandbox) findStates(ctx context.Context) error {
	var named []state
	ids := []string{emptyState}
	if err := s.engine.db.Read(func(tx *eventlog.Tx) error {
		return tx.Query(`SELECT detail ->> '$.beside.state' AS state, id FROM checkpoints WHERE workspace = ? AND time >= ? AND state != ? ORDER BY seq`,
			func(r eventlog.Row) error {
				named, ids = append(named, state{r.Text(0), r.Text(1)}), append(ids, r.Text(0))
				return nil
			}, s.box.workspace, s.record.started.UnixNano(), emptyState)
	}); err != nil {
		return err
	}
	held, err := wire.RetainStates.Do(ctx, s.box.Conn(), wire.DropParams{IDs: ids})
	if err != nil {
		return err
	}
	list, err := wire.ListSessions.Do(ctx, s.box.Conn(), struct{}{})
	s.statesMu.Lock()
	defer s.statesMu.Unlock()
	for _, st := range named {
		// A copy of a checkpoint names the same state.
		if i := slices.Index(held.IDs, st.id); i >= 0 {
			s.states, held.IDs[i] = append(s.states, st), ""
		}
	}
	s.everParked.Store(len(s.states) > 0)
	s.junction.sessions.Store(len(s.states)+len(list.Sessions) > 0)
	return err
}
