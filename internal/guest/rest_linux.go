package guest

import (
	"encoding/json"
	"runtime/debug"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// restAfter is how long after its last call a guest gives back what it can.
	restAfter = time.Second
	// restAgain is how often it looks whether the processes that kept it from that have ended.
	restAgain = 30 * time.Second
)

// rest keeps an idle guest cheap. A gateway has hundreds, and their user often
// has only 128 inotify instances, for them and for all other programs.
type rest struct {
	*guest

	mu    sync.Mutex // guards the rest, and is held while it gives things back
	calls int
	last  time.Time
	freed bool
	timer *time.Timer
}

// restWhenIdle comes after all else that adds to the table.
func (g *guest) restWhenIdle() {
	r := &rest{guest: g}
	r.timer = time.AfterFunc(restAfter, r.settle)
	for name, handler := range g.table {
		if name == wire.WatchApps.Name { // which is always in progress
			continue
		}
		g.table[name] = func(params json.RawMessage, s *wire.Stream) (any, error) {
			r.count(1)
			defer r.count(-1)
			return handler(params, s)
		}
	}
}

func (r *rest) count(calls int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.calls += calls; r.calls == 0 {
		r.last, r.freed = time.Now(), false
		r.timer.Reset(restAfter)
	}
}

func (r *rest) settle() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.calls > 0 {
		return
	}
	wait := r.workspace.Rest(time.Since(r.last))
	// With no call and no process, nothing can look at a file until a call has covered it again.
	// One that is parked counts: a fork can wake it without a call here.
	if r.jobs.Empty() {
		r.box.Rest()
	} else {
		wait = max(wait, restAgain)
	}
	if wait > 0 {
		r.timer.Reset(wait)
	}
	if !r.freed {
		r.freed = true
		go debug.FreeOSMemory()
	}
}
