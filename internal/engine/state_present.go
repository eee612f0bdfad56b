package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// history is what a sandbox knows of its files' past. The turn guards it.
type history struct {
	// saved is the checkpoint that the guest's journal counts from, or nil before the first.
	saved     atomic.Pointer[checkpoint.Checkpoint]
	savedAt   time.Time // when its files were last seen to be the workspace's
	slowSaves int       // automatic ones in a row
	// ancestors are the keys of the sandboxes that it was forked from, nearest first.
	ancestors []string

	reviewed *checkpoint.Checkpoint
	reported []string
	untidy   backlog
	atEnd    string // the checkpoint that it closed with
}

// forked reports whether the workspace is a fork's own copy, which nothing else can reach or outlive.
func (s *sandbox) forked() bool { return s.workspace != s.View().Workspace }

// fleeting reports whether the workspace and its history go with the sandbox, and so with a loss of power.
func (s *Sandbox) fleeting() bool { return s.scratch != nil && s.kept == nil || s.under != nil }

func (s *Sandbox) takeTurn(ctx context.Context) (release func(), err error) {
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if err := s.engine.openStore(); err != nil {
		<-s.turn
		return nil, err
	}
	return func() { <-s.turn }, nil
}

// pause stops every process and file call in the sandbox.
func (s *Sandbox) pause(ctx context.Context) (resume func() error, err error) {
	// Once all has stopped, the end of ctx must not resume: the caller may be in the middle of a restore.
	call, err := wire.Pause.Start(context.WithoutCancel(ctx), s.box.Conn(), struct{}{})
	if err != nil {
		return nil, err
	}
	paused := errors.New("paused")
	commit := context.AfterFunc(ctx, call.Close)
	_, err = call.Wait(func(wire.Kind, []byte) error { return paused })
	if !commit() {
		return nil, context.Cause(ctx)
	} else if !errors.Is(err, paused) {
		call.Close()
		return nil, cmp.Or(err, wire.Unexpected(wire.Result))
	}
	return func() error {
		defer call.Close()
		_ = call.Send(wire.End, nil) // Wait meets any error too
		_, err := call.Wait(nil)
		return err
	}, nil
}

// saving describes a checkpoint of a lasting sandbox.
type saving struct {
	label string
	auto  bool
	// full looks at every file, whatever the journal says.
	full bool
	// paused, if set, runs once all is paused. If it fails, nothing is saved.
	paused func(context.Context) error
	// also, if set, runs in the transaction that commits the checkpoint.
	also recorder
	// adjust, if set, has the last word on the store's options.
	adjust func(*checkpoint.SaveOptions)

	unsynced bool
}

// savePresent makes a checkpoint of the workspace at one instant, and looks over
// what is new. The caller has the turn.
func (s *Sandbox) savePresent(ctx context.Context, o saving) (cp *checkpoint.Checkpoint, err error) {
	err = s.still(ctx, syscall.LOCK_SH, entry{}, func() (err error) {
		cp, err = s.save(ctx, o)
		return err
	})
	return cp, err
}

// present returns a checkpoint that equals the workspace: the last, or else a new
// automatic one. The caller has the turn.
func (s *Sandbox) present(ctx context.Context, label string) (*checkpoint.Checkpoint, error) {
	if last, err := s.unchanged(ctx); last != nil || err != nil {
		return last, err
	}
	return s.savePresent(ctx, automatic(label))
}

// automatic describes a checkpoint that is made only if something differs from the last.
func automatic(label string) saving {
	return saving{label: label, auto: true, adjust: func(o *checkpoint.SaveOptions) { o.SkipUnchanged = true }}
}

// unchanged returns the last checkpoint if the journal vouches for it, or else nil.
func (s *Sandbox) unchanged(ctx context.Context) (*checkpoint.Checkpoint, error) {
	last := s.saved.Load()
	if last == nil {
		return nil, nil
	}
	if changed, err := wire.Changed.Do(ctx, s.box.Conn(), wire.ChangedParams{Root: last.Root}); changed || err != nil {
		return nil, err
	}
	return last, nil
}

// still runs work with the workspace locked and the sandbox paused.
func (s *Sandbox) still(ctx context.Context, how int, purpose entry, work func() error) error {
	var held lock
	if box := s.box; !box.forked() {
		var err error
		if held, _, err = s.engine.settle(ctx, box.policy, box.workspace, how, purpose); err != nil {
			return err
		}
	}
	defer held.release()
	resume, err := s.pause(ctx)
	if err != nil {
		return err
	}
	if err = cmp.Or(work(), resume()); err == nil {
		s.tidyIfDue(ctx)
	}
	return err
}

// save is savePresent for a caller that holds the sandbox still.
func (s *Sandbox) save(ctx context.Context, o saving) (*checkpoint.Checkpoint, error) {
	began := time.Now()
	if o.paused != nil {
		if err := o.paused(ctx); err != nil {
			return nil, err
		}
	}
	s.reviewRedirects(ctx)
	last := s.saved.Load()
	options := checkpoint.SaveOptions{
		Label: o.label, Auto: o.auto, Scan: s.box.scope, Journal: true, Base: last, Full: o.full,
		Unsynced: o.unsynced || o.auto && s.fleeting(),
	}
	options.Also = func(tx *eventlog.Tx, cp *checkpoint.Checkpoint) error {
		// The next call may begin from it, so retention must know that it is in use.
		if err := s.record.reach(tx, cp); err != nil || o.also == nil {
			return err
		}
		return o.also(tx, cp)
	}
	if o.adjust != nil {
		o.adjust(&options)
	}
	cp, err := s.box.saveWith(ctx, options)
	if s.reviewSince(ctx, cp, !o.auto); err != nil {
		return nil, err
	}
	if last == nil || cp.ID != last.ID {
		s.untidy++
	}
	s.saved.Store(cp)
	s.savedAt = began
	return cp, nil
}

// find returns the checkpoint that an id, the start of one, a label or wire.Latest
// names: this sandbox's, or else its nearest ancestor's.
func (s *Sandbox) find(ref string) (found *checkpoint.Checkpoint, err error) {
	for _, key := range append([]string{s.box.workspace}, s.ancestors...) {
		found, keyErr := s.engine.findOrLatest(key, ref)
		if !fault.Is(keyErr, fault.NotFound) {
			return found, keyErr
		}
		err = cmp.Or(err, keyErr)
	}
	return nil, err
}

func (e *Engine) findOrLatest(key, ref string) (*checkpoint.Checkpoint, error) {
	if ref != wire.Latest {
		return e.store.Find(key, ref)
	}
	all, err := e.store.List(key)
	for _, cp := range slices.Backward(all) {
		if !cp.Auto && len(cp.Only) == 0 {
			return &cp, nil
		}
	}
	return nil, cmp.Or[error](err, fault.New(fault.NotFound, "this workspace has no checkpoint yet that somebody asked for").
		WithHint("make one first, or name an automatic one by its id"))
}
