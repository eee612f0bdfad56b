package wire

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// How long a guest may keep the host waiting, before their connection is ended.
const (
	// AnswerPatience is for what takes it no work, such as a ping.
	AnswerPatience = time.Minute
	// WorkPatience is for a call that the host makes for itself, from its last frame. A slow disk must fit in it.
	WorkPatience = 30 * time.Minute
)

// looks is how often the watchdog looks within AnswerPatience. It counts its looks and
// reads no clock, so that hours for which the host was suspended count as one.
const looks = 12

// owed reports whether the host makes the call for itself, perhaps with a lock
// held and nobody to cancel it. Any other may rightly wait for ever.
func owed(method string) bool {
	switch method {
	case Configure.Name, Pause.Name, Scan.Name, Apply.Name, Changed.Name, Inspect.Name,
		Park.Name, Resume.Name, DropStates.Name, UnpinState.Name, RetainStates.Name, CloseSession.Name:
		return true
	}
	return false
}

// debt is something that the host waits for.
type debt struct {
	what   string
	work   bool        // it has WorkPatience
	excuse func() bool // if set, reports whether it is the guest that waits
	waited time.Duration
}

// watchdog ends a connection whose guest has fallen silent. It has no timer while nothing is owed.
type watchdog struct {
	conn    *Conn
	moved   atomic.Bool // some work has had a frame, and other work may be queued behind it
	probing atomic.Bool

	mu       sync.Mutex // guards the rest
	debts    map[*debt]struct{}
	patience time.Duration // for work
	timer    *time.Timer   // or nil
}

func (w *watchdog) interval() time.Duration { return min(w.patience, AnswerPatience) / looks }

func (w *watchdog) expect(d *debt) (settle func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.debts[d] = struct{}{}; w.timer == nil {
		w.timer = time.AfterFunc(w.interval(), w.look)
	}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.debts, d)
	}
}

func (w *watchdog) look() {
	w.mu.Lock()
	defer w.mu.Unlock()
	moved := w.moved.Swap(false)
	for d := range w.debts {
		limit := w.patience
		if !d.work {
			limit = min(limit, AnswerPatience)
		}
		if d.work && moved {
			d.waited = 0
		} else if d.excuse != nil && d.excuse() {
			continue
		} else if d.waited += w.interval(); d.waited > limit {
			delete(w.debts, d)
			go w.conn.fail(fault.New(fault.Closed, "its guest has not answered %s for %v", d.what, limit))
		} else if d.work {
			w.probe()
		}
	}
	if w.timer = nil; len(w.debts) > 0 {
		w.timer = time.AfterFunc(w.interval(), w.look)
	}
}

// probe makes sure that the guest is still there. Yamux heeds no deadline while its peer has
// stopped reading, or stopped half way through a frame: only the end of the connection frees a caller then.
func (w *watchdog) probe() {
	if w.probing.CompareAndSwap(false, true) {
		go func() {
			defer w.probing.Store(false)
			defer w.expect(&debt{what: "a ping"})()
			_, _ = w.conn.session.Ping() // it fails only with the connection
		}()
	}
}

// Hurry gives the guest no more than patience for anything, until relax is called.
func (c *Conn) Hurry(patience time.Duration) (relax func()) {
	w := &c.watchdog
	w.mu.Lock()
	defer w.mu.Unlock()
	before := w.patience
	if w.patience = min(before, patience); w.timer != nil && w.timer.Stop() {
		w.timer.Reset(w.interval())
	}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.patience = before
	}
}

// watch makes the call's result a debt.
func (c *Exchange) watch(method string) {
	w := &c.conn.watchdog
	var started, ended atomic.Bool
	c.passed = func(kind Kind) {
		w.moved.Store(true)
		started.CompareAndSwap(false, kind == Started)
		ended.CompareAndSwap(false, kind == End)
	}
	// From its Started, such a call lasts for as long as the host likes.
	staged := method == Pause.Name || method == Resume.Name
	c.settle = w.expect(&debt{what: method, work: true, excuse: func() bool { return staged && started.Load() && !ended.Load() }})
}

// Overdue gives a call that should have ended by now AnswerPatience to do so. The
// time that the caller takes over its frames does not count.
func (c *Exchange) Overdue() {
	c.state.Lock()
	defer c.state.Unlock()
	if !c.released && c.settle == nil {
		c.settle = c.conn.watchdog.expect(&debt{what: "a call that is past its timeout", excuse: c.delivering.Load})
	}
}
