package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
)

const (
	// MaxForks bounds the open forks of a sandbox, and of those in turn.
	MaxForks = 1024
	// maxDeparted bounds the closed ones that can still be merged.
	maxDeparted = 1024
)

// family is a sandbox that was opened, and all that were forked from it or from
// each other. It lasts until the last of them is closed.
type family struct {
	// workspace is the path that they all work at.
	workspace string
	// lasting says that it is the user's own, whose history outlives the family.
	lasting bool

	// folder holds the layers. It is a scratch workspace to the rest of Redoubt, so
	// the checkpoints under its key go with it, however its owner ends. The first fork makes it.
	folder *lease.Folder
	store  *checkpoint.Store // from then on, all share it

	kindred *kindred // nil unless it is kept

	noOverlays atomic.Bool // this machine refused one

	// cloudpickle is the last that a fork was given, as in wire.ForkParams.
	cloudpickle atomic.Pointer[string]

	layering sync.Mutex // guards layer and its worth
	layer    *layer     // the newest

	mu        sync.Mutex // guards the rest, folder, and each relative's last fields
	members   int        // open or opening
	relatives map[string]*relative
	departed  []*relative        // oldest first
	byRun     map[int64]*Sandbox // the members of one that is kept
}

// relative is a fork's place in its family.
type relative struct {
	id     string
	run    int64
	under  *layer
	parent *relative // nil for a fork of the first sandbox

	sandbox *Sandbox // nil once it is closed, and while it is detached
	// first and last are what it began and ended with. Both are dropped some time after it is closed.
	first, last *checkpoint.Checkpoint
	merged      []string // the ids of what keep has kept of it, which are dropped with those
}

func (f *family) key() string { return scratchWorkspace(f.folder) }

// join counts a fork that is about to open. It must leave, whether or not it opens.
func (f *family) join(e *Engine) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.members > MaxForks {
		return fault.New(fault.TooLarge, "%d forks are open, which is the limit", MaxForks).WithHint("close some")
	}
	if f.folder == nil {
		if err := e.openStore(); err != nil {
			return err
		}
		if f.folder, err = lease.New(e.scratches()); err != nil {
			return err
		}
		f.store, f.relatives = e.store, map[string]*relative{}
	}
	f.members++
	return nil
}

// leave removes all that the family has after its last member, and closes the store that they share.
// A kept one with members that are only detached stays as it is.
func (f *family) leave(s *Sandbox) (err error) {
	e := s.engine
	f.mu.Lock()
	defer f.mu.Unlock()
	if s.record != nil {
		delete(f.byRun, s.record.id)
	}
	if s.relative != nil {
		s.relative.sandbox = nil
	}
	if f.members--; f.members > 0 {
		return nil
	}
	if f.folder != nil && f.kindred != nil {
		f.kindred.byName.CompareAndDelete(f.name(), f)
		if e.inhabited(f.folder) {
			f.folder.Release()
			return nil
		}
	}
	if f.folder != nil {
		err = e.removeScratch(context.Background(), f.folder, true)
	}
	if e.store != nil && f.kindred == nil {
		err = errors.Join(err, e.store.Close())
	}
	return err
}

// welcome gives an open fork its place.
func (f *family) welcome(parent, fork *Sandbox, first *checkpoint.Checkpoint) error {
	if err := f.enrol(fork); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	fork.relative = &relative{id: fork.id(), run: fork.record.id, under: fork.under, parent: parent.relative, sandbox: fork, first: first}
	f.relatives[fork.relative.id] = fork.relative
	err := f.write()
	if err != nil {
		delete(f.relatives, fork.relative.id)
	}
	return err
}

// bury keeps what a closing fork began and ended with, for a merge, and returns the
// checkpoint that it leaves behind.
func (f *family) bury(e *Engine, r *relative, last *checkpoint.Checkpoint) (left *checkpoint.Checkpoint, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r.sandbox = nil
	forgotten := f.departed[:max(0, len(f.departed)+1-maxDeparted)]
	var first, kept *checkpoint.Checkpoint
	label := labelForkEnd + r.id
	if err := e.db.Write(eventlog.Durable, func(tx *eventlog.Tx) (err error) {
		adopt := func(cp *checkpoint.Checkpoint, key, label string) (adopted *checkpoint.Checkpoint) {
			if err == nil {
				adopted, err = e.store.Adopt(tx, cp, key, label, true)
			}
			return adopted
		}
		first, kept = adopt(r.first, f.key(), "the start of fork "+r.id), adopt(last, f.key(), label)
		if left = kept; f.lasting {
			left = adopt(last, f.workspace, label)
		}
		for _, old := range forgotten {
			err = cmp.Or(err, e.store.Drop(tx, append([]string{old.first.ID, old.last.ID}, old.merged...)))
		}
		return err
	}); err != nil {
		delete(f.relatives, r.id)
		return nil, err
	}
	for _, old := range forgotten {
		delete(f.relatives, old.id)
	}
	r.first, r.last = first, kept
	f.departed = append(slices.Delete(f.departed, 0, len(forgotten)), r)
	_ = f.write() // or the next host buries it again
	return left, nil
}

// keep copies a fork's checkpoint that was merged, in place of an earlier such copy if there is one.
func (f *family) keep(e *Engine, id string, cp, earlier *checkpoint.Checkpoint) (kept *checkpoint.Checkpoint, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := f.relatives[id]
	if r == nil {
		return cp, nil // it has been forgotten or started again, and no copy would ever be dropped
	}
	var replaced []string
	if earlier != nil {
		replaced = append(replaced, earlier.ID)
	}
	if err := e.db.Write(eventlog.Logged, func(tx *eventlog.Tx) (err error) {
		kept, err = e.store.Adopt(tx, cp, f.key(), "merged from fork "+id, true)
		return cmp.Or(err, e.store.Drop(tx, replaced))
	}); err != nil {
		return nil, err
	}
	r.merged = append(slices.DeleteFunc(r.merged, func(id string) bool { return slices.Contains(replaced, id) }), kept.ID)
	return kept, f.write()
}

// find returns a copy of a fork's record, and the checkpoint at which its line
// left that of another member, which is nil for the first sandbox.
func (f *family) find(id string, from *relative) (found relative, parting *checkpoint.Checkpoint, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	r := f.relatives[id]
	if r == nil {
		return found, nil, fault.New(fault.NotFound, "sandbox %.40q is not a fork in this sandbox's family", id).
			WithHint("merge one that fork returned; of those that are closed, the last %d are remembered", maxDeparted)
	}
	if r.sandbox == nil && r.last == nil {
		return found, nil, fault.New(fault.Conflict, "fork %s is running, but this gateway has not picked it up", id).WithHint("its log says why")
	}
	shared := func(r *relative) bool {
		for own := from; own != nil; own = own.parent {
			if own == r {
				return true
			}
		}
		return r == nil
	}
	if shared(r) {
		return found, nil, fault.New(fault.Invalid, "sandbox %s is this one, or one that it was forked from", id).
			WithHint("call merge on the parent, with the fork")
	}
	for found = *r; !shared(r.parent); {
		r = r.parent
	}
	return found, r.first, nil
}
