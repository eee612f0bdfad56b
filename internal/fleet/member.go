package fleet

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// member is a sandbox that this fleet holds.
type member struct {
	// turn is held to change it, and for a moment to let a call in. It guards what is not atomic.
	turn chan struct{}
	row
	box    *engine.Sandbox // nil unless it runs
	recipe *recipe         // of one that is owned, which has no file
	left   bool            // it is no longer the fleet's

	timer   *time.Timer
	ticking bool // the timer is set for no later than tickInterval
	unsaved bool // it is a fork, and there was no room to save its files

	shown  atomic.Pointer[row] // as last saved
	calls  atomic.Int64
	used   atomic.Int64                   // in Unix nanoseconds
	talker atomic.Pointer[engine.Sandbox] // the last box, for its notes
}

var errLeft = errors.New("the sandbox has left this fleet")

func (m *member) lock(ctx context.Context) error {
	select {
	case m.turn <- struct{}{}:
	case <-ctx.Done():
		return cancelled()
	}
	if m.left {
		m.unlock()
		return errLeft
	}
	return nil
}

func (m *member) tryLock() bool {
	select {
	case m.turn <- struct{}{}:
		return true
	default:
		return false
	}
}

func (m *member) unlock() { <-m.turn }

// show makes the row known to those who do not have the turn.
func (m *member) show() { m.shown.Store(new(m.row)) }

func (m *member) seen() *row { return m.shown.Load() }

// enlist returns a new member, with its turn taken.
func (f *Fleet) enlist(r row) (*member, error) {
	m := &member{turn: make(chan struct{}, 1), row: r}
	m.Holder = f.desk.name()
	m.turn <- struct{}{}
	m.used.Store(r.Used.UnixNano())
	m.show()
	m.timer = time.AfterFunc(time.Hour, func() { f.tick(m) })
	m.timer.Stop()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.life.Err() != nil {
		return nil, errClosed
	}
	f.members[r.ID] = m
	return m, nil
}

// register lets a member be found by its name without the database, once that is its own.
func (f *Fleet) register(m *member) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if name := m.heldName(); name != "" {
		f.names[name] = m
	} else if f.names[m.Name] == m {
		delete(f.names, m.Name)
	}
}

// discharge ends a membership. The caller has the turn.
func (f *Fleet) discharge(m *member) {
	m.left = true
	m.timer.Stop()
	f.mu.Lock()
	defer f.mu.Unlock()
	if delete(f.members, m.ID); f.names[m.Name] == m {
		delete(f.names, m.Name)
	}
}

func (f *Fleet) member(ref string) *member {
	f.mu.Lock()
	defer f.mu.Unlock()
	return cmp.Or(f.members[ref], f.names[ref])
}

// purpose is what a sandbox is wanted for.
type purpose int

const (
	toCall purpose = iota
	toStart
	toEnd // which no ceiling stands in the way of
)

// hold returns a sandbox with its turn taken, from another gateway if need be.
func (f *Fleet) hold(ctx context.Context, ref string, why purpose) (*member, error) {
	destroyed := fault.NotFound
	if why == toCall {
		destroyed = fault.Closed
	}
	for f.life.Err() == nil {
		m := f.member(ref)
		if m == nil {
			r, err := f.find(ctx, ref, destroyed)
			if err != nil {
				return nil, err
			} else if why == toCall && !r.active() {
				return nil, r.notRunning()
			}
			if err := f.takeOver(ctx, r, why); err != nil {
				return nil, err
			}
			if m = f.member(r.ID); m == nil {
				continue
			}
		}
		switch err := m.lock(ctx); {
		case errors.Is(err, errLeft):
			continue
		case err != nil:
			return nil, err
		case m.Status == wire.StatusDestroyed:
			defer m.unlock()
			return nil, m.gone(destroyed)
		}
		f.noticeDeath(m)
		return m, nil
	}
	return nil, errClosed
}

// move gives a member a new status, and logs that in the same transaction, after first
// if that is set. If it fails, the member is as it was last saved. The caller has the turn.
func (f *Fleet) move(m *member, status, reason, event string, first func(*eventlog.Tx) error) error {
	m.Status, m.Reason, m.UpdatedAt, m.Used = status, reason, time.Now().Unix(), time.Unix(0, m.used.Load())
	if status != wire.StatusRunning {
		m.Opened = nil
	}
	// A guest is started only once its row is sure to outlast the machine, as its files will.
	durability := eventlog.Durable
	if m.Owned || status == wire.StatusRunning {
		durability = eventlog.Logged
	}
	if err := f.db.Write(durability, func(tx *eventlog.Tx) error {
		if first != nil {
			if err := first(tx); err != nil {
				return err
			}
		}
		return cmp.Or(m.put(tx), m.announce(tx, event))
	}); err != nil {
		m.row = *m.seen()
		return err
	}
	m.show()
	f.register(m)
	f.options.Logger.Info(event, "sandbox", m.ID, "name", m.Name, "status", status, "reason", reason)
	return nil
}

// settle is move for what has happened already, which holds even if it cannot be saved yet.
func (f *Fleet) settle(m *member, status, reason, event string) error {
	before := m.row
	err := f.move(m, status, reason, event, nil)
	if err != nil {
		m.row = before
		m.Status, m.Reason, m.UpdatedAt, m.Opened = status, reason, time.Now().Unix(), nil
		m.show()
	}
	if settled := m.seen(); fault.Is(err, fault.NoSpace) {
		return f.db.Record(func(tx *eventlog.Tx) error { return cmp.Or(settled.put(tx), settled.announce(tx, event)) })
	}
	return err
}

// save writes what has changed beside the status. The caller has the turn.
func (f *Fleet) save(m *member) error {
	m.Used = time.Unix(0, m.used.Load())
	m.show()
	return f.db.Write(eventlog.Logged, m.put)
}

// adopt gives a member its running sandbox, and watches over that. The caller has the turn.
func (f *Fleet) adopt(m *member, box *engine.Sandbox) {
	m.box, m.Opened = box, new(box.Describe())
	m.talker.Store(box)
	f.schedule(m)
	go func() {
		<-box.Done()
		if m.lock(f.life) == nil {
			defer m.unlock()
			f.noticeDeath(m)
		}
	}()
}

// noticeDeath marks a member whose guest has ended unasked. The caller has the turn.
func (f *Fleet) noticeDeath(m *member) {
	if m.box == nil || m.box.Ended() == nil {
		return
	}
	box := m.box
	f.complain(m.ID, "clean up after its guest", box.Close())
	m.box, m.Died, m.Warnings = nil, true, []string{lostInDeath}
	f.complain(m.ID, "record its death", f.settle(m, wire.StatusError, "died: "+box.Ended().Error(), EventStopped))
}

const lostInDeath = "it ended unsaved: its processes, its variables and what it had in /tmp are lost"
