package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	askInterval = 50 * time.Millisecond
	// askPatience is how long a call waits for another gateway's to end, and startPatience for a start.
	askPatience, startPatience = 5 * time.Second, 2 * time.Minute
)

// takeOver makes a sandbox and its family members, unless it has become one or has gone meanwhile.
func (f *Fleet) takeOver(ctx context.Context, r row, why purpose) error {
	patience := askPatience
	if r.Status == wire.StatusCreating {
		patience = startPatience
	}
	for began := time.Now(); ; {
		holder, err := f.pickUp(ctx, r.Family, why)
		if holder == "" || f.member(r.ID) != nil {
			return f.unlessMember(r.ID, err)
		}
		if r.Owned || time.Since(began) > patience {
			return marked{fault.New(fault.Conflict, "%s is in use through another gateway, process %s", r.title(), filepath.Base(holder)).
				WithHint("use that one, or wait until no call or owner holds it or its forks there"), ErrNotRunning}
		}
		f.desk.ask(holder, r.Family)
		if err := f.pause(ctx, askInterval); err != nil {
			return err
		}
	}
}

// unlessMember drops an error that can only be a relative's.
func (f *Fleet) unlessMember(id string, err error) error {
	if f.member(id) != nil {
		f.complain(id, "pick up its family", err)
		return nil
	}
	return err
}

// pickUp takes all of a family that it does not have, or else names the gateway that has them.
func (f *Fleet) pickUp(ctx context.Context, family string, why purpose) (holder string, err error) {
	defer f.guard(family)()
	var rows []row
	if err := f.db.Write(eventlog.Logged, func(tx *eventlog.Tx) (err error) {
		if rows, err = selectRows(tx, `state ->> 'family' = ?`, family); err != nil {
			return err
		}
		rows = slices.DeleteFunc(rows, func(r row) bool { return f.member(r.ID) != nil })
		for _, r := range rows {
			if f.desk.elsewhere(r.Holder) {
				holder = r.Holder
				return nil
			} else if err := f.admits(&r); err != nil && why != toEnd {
				return err
			}
		}
		for _, r := range rows {
			r.Holder = f.desk.name()
			err = cmp.Or(err, r.put(tx))
		}
		return err
	}); err != nil || holder != "" {
		return holder, err
	}
	for _, r := range rows { // parents first
		err = errors.Join(err, f.attach(context.WithoutCancel(ctx), r))
	}
	return "", err
}

// attach makes a member of a row that this fleet has claimed, and finishes what its last holder left undone.
func (f *Fleet) attach(ctx context.Context, r row) error {
	m, err := f.enlist(r)
	if err != nil {
		return err
	}
	defer m.unlock()
	f.register(m)
	var box *engine.Sandbox
	if r.active() || r.Status == wire.StatusDestroyed {
		if box, err = f.reattach(ctx, m); err != nil && !fault.Is(err, fault.NotFound) {
			f.discharge(m)
			return marked{fault.From(fmt.Errorf("pick up %s: %w", r.title(), err)), ErrNotRunning}
		}
	}
	if box != nil && r.Status == wire.StatusRunning && !r.Owned {
		f.adopt(m, box)
		f.preserve(ctx, m)
		return cmp.Or(box.Started(), f.save(m))
	} else if box != nil {
		f.complain(r.ID, "end it", box.Close())
	}
	switch deadline, reason := f.deadline(&r); {
	case r.Status == wire.StatusDestroyed:
		_, err = f.erase(ctx, m)
	case r.Owned:
		_, err = f.destroy(ctx, m, "was destroyed, as its gateway had ended", false)
	case r.Status == wire.StatusCreating:
		err = f.abandon(ctx, m, "as its gateway ended meanwhile")
	case r.Status == wire.StatusRunning && f.engine.WasStopped(r.ID):
		m.Warnings = nil
		return f.settle(m, wire.StatusStopped, "was stopped, as its gateway ended", EventStopped)
	case r.Status == wire.StatusRunning:
		m.Died, m.Warnings = true, []string{lostInDeath}
		if !deadline.IsZero() && deadline.Before(time.Now()) {
			return f.settle(m, wire.StatusStopped, "was found to have "+reason+", while no gateway ran", EventReaped)
		}
		if err = f.settle(m, wire.StatusError, "was found dead: the machine had restarted, or its first process was killed", EventStopped); err == nil {
			f.comeBack(ctx, m)
		}
	}
	return err
}

func (f *Fleet) reattach(ctx context.Context, m *member) (*engine.Sandbox, error) {
	e, err := f.engine.For(f.engine.Host.Cwd, f.engine.Host.Env, f.ceilingOver(&m.row))
	if err != nil {
		return nil, err
	}
	return e.Attach(ctx, m.ID, f.withForks(engine.OpenOptions{}))
}

// sweep picks up the sandboxes that need a gateway and have none, and what is left of destroyed ones.
func (f *Fleet) sweep(ctx context.Context) error {
	var ids []string // first, as there may be hundreds of its own
	for _, m := range f.held(func(*member) bool { return true }) {
		ids = append(ids, m.seen().ID)
	}
	own, _ := json.Marshal(ids) // strings
	rows, err := f.rows(`id NOT IN (SELECT coalesce(value, '') FROM json_each(?))`, string(own))
	families := map[string]bool{}
	rows = slices.DeleteFunc(rows, func(r row) bool {
		if families[r.Family] || !f.orphaned(&r) {
			return true
		}
		families[r.Family] = true
		return false
	})
	return cmp.Or(err, sideBySide(rows, func(r row) error {
		if _, err := f.pickUp(ctx, r.Family, toCall); err != nil {
			if _, said := f.passed.LoadOrStore(r.ID, true); !said {
				f.complain(r.ID, "pick it up", err)
			}
		}
		return nil
	}))
}

// handOver gives a family to another gateway, unless it is in use. That one asks again.
func (f *Fleet) handOver(family, to string) {
	defer f.guard(family)()
	relatives := func() []*member { return f.held(func(m *member) bool { return m.seen().Family == family }) }
	var locked []*member
	for _, m := range relatives() {
		if m.tryLock() {
			locked = append(locked, m)
		}
	}
	// Counted again, as a fork may have joined.
	if len(locked) == len(relatives()) && !slices.ContainsFunc(locked, func(m *member) bool { return m.left || m.Owned || m.calls.Load() > 0 }) {
		f.complain(family, "hand it over", errors.Join(f.letGo(locked, to), f.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
			// Those that it was handed itself, and never came to pick up.
			return tx.Exec(`UPDATE sandboxes SET state = json_set(state, '$.holder', ?) WHERE state ->> 'family' = ? AND state ->> 'holder' = ?`, to, family, f.desk.name())
		})))
		return
	}
	for _, m := range locked {
		m.unlock()
	}
}

// letGo leaves a family to another gateway, or to any. It takes their turns from the caller.
func (f *Fleet) letGo(family []*member, to string) (err error) {
	for _, m := range slices.Backward(family) {
		if f.noticeDeath(m); m.box != nil {
			if m.calls.Load() > 0 {
				m.used.Store(time.Now().UnixNano())
			}
			f.schedule(m) // for the guest's sake
			err = errors.Join(err, m.box.Detach())
			m.box = nil
		}
	}
	err = errors.Join(err, f.db.Write(eventlog.Logged, func(tx *eventlog.Tx) (err error) {
		for _, m := range family {
			if m.Holder, m.Used = to, time.Unix(0, m.used.Load()); !m.left {
				err = cmp.Or(err, m.put(tx))
			}
		}
		return err
	}))
	for _, m := range family {
		if !m.left {
			f.discharge(m)
		}
		m.unlock()
	}
	return err
}

// guard keeps others from moving a family, until the function that it returns is called.
func (f *Fleet) guard(family string) (release func()) {
	moved := make(chan struct{})
	for {
		other, busy := f.moving.LoadOrStore(family, moved)
		if !busy {
			return func() { f.moving.Delete(family); close(moved) }
		}
		<-other.(chan struct{})
	}
}
