package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// junction gives an atomic cell its session to itself, from before it is parked
// until it is rolled back, and tells it what else went on meanwhile.
type junction struct {
	// sessions is set before the first session can start.
	sessions atomic.Bool

	mu    sync.Mutex
	calls []*passage // in order of arrival
}

// passage is a call as an atomic cell sees it.
type passage struct {
	method string
	// session is the one whose turn it takes, if any.
	session        string
	writes, atomic bool
	// replaces reports whether it takes a session's variables away, without waiting for its turn.
	replaces func(session string) bool

	done chan struct{}

	// junction.mu guards these. The last two are for an atomic cell.
	running  bool
	writers  []string // the methods that may have written files beside it
	replaced string   // one that took its session's variables away
}

// passageOf returns nil for a call that is nothing to an atomic cell, and for a cell, which enters by itself.
func passageOf(method string, effect wire.Effect, params any) *passage {
	switch p := params.(type) {
	case wire.CellParams, wire.InstallParams:
		return nil
	case wire.SetParams:
		return &passage{method: method, session: sessionName(p.Session)}
	case wire.GetParams:
		return &passage{method: method, session: sessionName(p.Session)}
	case wire.SessionParams:
		switch method {
		case wire.InterruptSession.Name:
			return nil
		case wire.ListVariables.Name:
			return &passage{method: method, session: sessionName(p.Session)}
		}
		return &passage{method: method, replaces: func(session string) bool { return session == sessionName(p.Session) }}
	case wire.RestoreParams:
		return &passage{method: method, writes: !p.DryRun, replaces: func(string) bool { return !p.DryRun && len(p.Paths) == 0 }}
	}
	if effect == wire.Reads {
		return nil
	}
	return &passage{method: method, writes: true}
}

var errNoTurn = errors.New("timed out before its turn")

// enter waits for the earlier calls on the same session, if either is atomic: only ever for
// earlier ones, so there is no circle. A timeout of zero is none. Unless it fails, the caller must leave.
func (j *junction) enter(ctx context.Context, p *passage, timeout time.Duration) error {
	if p.done = make(chan struct{}); p.session != "" {
		j.sessions.Store(true)
	}
	j.mu.Lock()
	var ahead []*passage
	for _, other := range j.calls {
		if (p.atomic || other.atomic) && p.session == other.session {
			ahead = append(ahead, other)
		}
	}
	j.calls = append(j.calls, p)
	j.mu.Unlock()
	if len(ahead) > 0 && timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, errNoTurn)
		defer cancel()
	}
	for _, other := range ahead {
		select {
		case <-other.done:
		case <-ctx.Done():
			j.leave(p)
			return context.Cause(ctx)
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, other := range j.calls {
		if other.running {
			p.meet(other)
			other.meet(p)
		}
	}
	p.running = true
	return nil
}

func (p *passage) meet(other *passage) {
	if !p.atomic {
		return
	}
	if other.writes && !slices.Contains(p.writers, other.method) {
		p.writers = append(p.writers, other.method)
	}
	if other.replaces != nil && other.replaces(p.session) {
		p.replaced = other.method
	}
}

func (j *junction) leave(p *passage) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.calls = slices.DeleteFunc(j.calls, func(other *passage) bool { return other == p })
	close(p.done)
}

// met returns what an atomic cell has met so far.
func (j *junction) met(p *passage) (writers []string, replaced string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(p.writers), p.replaced
}
