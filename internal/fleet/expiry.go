package fleet

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// tickInterval is how often the use of a busy sandbox is written down, so that no call pays for that.
	tickInterval = time.Second
	// longestSleep bounds a timer, which stands still while the machine sleeps. A failed stop is tried again after it.
	longestSleep = 30 * time.Second
)

// lifetime returns how long a sandbox may run, or 0.
func (f *Fleet) lifetime(r *row) time.Duration {
	asked := wire.Seconds(&r.Config.Lifecycle.TTLSeconds)
	if c := f.ceilingOver(r); c != nil {
		return policy.Lowest(asked, c.Lifetime)
	}
	return asked
}

// outlived reports whether its lifetime is over, after which only the calls in progress go on.
func (f *Fleet) outlived(r *row) bool {
	life := f.lifetime(r)
	return life > 0 && time.Since(r.Started) >= life
}

// deadline returns when a running sandbox expires unless it is used, or zero, and what to say of it then.
func (f *Fleet) deadline(r *row) (at time.Time, reason string) {
	if life := f.lifetime(r); life > 0 {
		at, reason = r.Started.Add(life), fmt.Sprintf("expired after its lifetime of %v", life)
	}
	if idle := wire.Seconds(&r.Config.Lifecycle.IdleTTLSeconds); idle > 0 && (at.IsZero() || r.Used.Add(idle).Before(at) && !f.outlived(r)) {
		at, reason = r.Used.Add(idle), fmt.Sprintf("expired after %v without a call", idle)
	}
	return at, reason
}

// overstays reports whether calls have kept a sandbox past the ceiling's lifetime for longer than a command may take.
func (f *Fleet) overstays(r *row) bool {
	c := f.ceilingOver(r)
	return c != nil && c.Lifetime > 0 && time.Since(r.Started)-c.Lifetime > cmp.Or(c.Limits.Timeout, wire.DefaultTimeout)
}

// schedule sets the timer of a running member, and tells its guest when to end if it has no host. The caller has the turn.
func (f *Fleet) schedule(m *member) {
	// A call that has just ended is owed its tick too.
	m.ticking, m.Used = m.calls.Load() > 0 || m.used.Load() != m.seen().Used.UnixNano(), time.Unix(0, m.used.Load())
	at, _ := f.deadline(&m.row)
	switch {
	case m.Owned:
		m.box.ExpireAt(wire.WithItsHost())
	case at.IsZero():
		m.box.ExpireAt(at)
	default:
		m.box.ExpireAt(at.Add(tickInterval))
	}
	switch {
	case m.ticking, m.unsaved:
		m.timer.Reset(tickInterval)
	case !at.IsZero():
		m.timer.Reset(min(time.Until(at), longestSleep))
	}
}

// touch counts a call that begins. The caller has the turn, and calls done at its end.
func (m *member) touch() (done func()) {
	m.calls.Add(1)
	m.used.Store(time.Now().UnixNano())
	if !m.ticking {
		m.ticking = true
		m.timer.Reset(tickInterval)
	}
	return func() {
		m.used.Store(time.Now().UnixNano()) // first, so that it is never seen idle since before this call
		m.calls.Add(-1)
	}
}

// preserve saves a fork's files. If there is no room, each tick tries again. The caller has the turn.
func (f *Fleet) preserve(ctx context.Context, m *member) {
	err := m.box.Preserve(ctx)
	if !m.unsaved {
		f.complain(m.ID, "save its files", err)
	}
	if m.unsaved = fault.Is(err, fault.NoSpace); m.unsaved {
		m.timer.Reset(tickInterval)
	}
}

// tick writes down a member's use, and a fork's files once it is idle, or stops it if it has expired.
func (f *Fleet) tick(m *member) {
	if m.lock(f.life) != nil {
		return
	}
	defer m.unlock()
	if f.noticeDeath(m); m.box == nil {
		return
	}
	busy := m.calls.Load() > 0
	if busy {
		m.used.Store(time.Now().UnixNano())
	}
	used := m.used.Load() != m.seen().Used.UnixNano()
	if (used || m.unsaved) && !busy && !m.Owned {
		f.preserve(f.life, m)
	}
	if used {
		f.complain(m.ID, "record its use", f.save(m))
	}
	at, reason := f.deadline(&m.row)
	if at.IsZero() || time.Now().Before(at) || busy && !f.overstays(&m.row) {
		f.schedule(m)
	} else if err := f.stop(f.life, m, "", reason, EventReaped); err != nil {
		f.complain(m.ID, "stop it, though it has expired", err)
		m.timer.Reset(longestSleep)
	}
}
