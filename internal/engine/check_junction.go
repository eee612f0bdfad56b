package engine

import (
	"context"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// junction gives an atomic or checked cell its session to itself, from before it is parked
// until it is rolled back, and tells each transaction what else went on meanwhile.
type junction struct {
	// sessions is set before the first session can start.
	sessions atomic.Bool

	mu    sync.Mutex
	calls []*passage // in order of arrival
}

// passage is a call as a transaction sees it.
type passage struct {
	method string
	// within is the call that it is made for, and tx its own transaction. Either may be nil.
	within *passage
	tx     *transaction
	// paths are all the files that it writes, if it names them.
	paths []string
	// session is the one whose turn it takes, if any.
	session        string
	changesSession bool
	writes, atomic bool
	// replaces reports whether it takes a session's variables away, without waiting for its turn.
	replaces func(session string) bool

	done chan struct{}

	// junction.mu guards these. All but the first are for a transaction.
	running  bool
	watched  []string // the sessions that it would take back
	rivalled bool     // another call named one of its paths
	writers  []string // the methods that may have written files beside it
	replaced string   // one that changed a watched session
}

// passageOf returns nil for a call that is nothing to a transaction, and for a cell, which enters by itself.
func passageOf(method string, effect wire.Effect, params any) *passage {
	switch p := params.(type) {
	case wire.CellParams, wire.InstallParams:
		return nil
	case wire.WriteParams:
		return &passage{method: method, writes: true, paths: []string{string(p.Path)}}
	case wire.UploadParams:
		return &passage{method: method, writes: true, paths: []string{string(p.Path)}}
	case wire.SetParams:
		return &passage{method: method, session: sessionName(p.Session), changesSession: true}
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

var errNoTurn error = &fault.Error{Code: fault.TimedOut, Message: "timed out before its turn"}

type passageKey struct{}

// passageIn returns that of the innermost call in progress, or nil.
func passageIn(ctx context.Context) *passage {
	p, _ := ctx.Value(passageKey{}).(*passage)
	return p
}

// under reports whether it is made for another, at any remove.
func (p *passage) under(other *passage) bool {
	return p.within != nil && (p.within == other || p.within.under(other))
}

// join enters the junction, readies the transactions that the call is within, and returns
// the context for calls that are made for it. Unless it fails, the caller must leave.
func (s *Sandbox) join(ctx context.Context, p *passage, timeout time.Duration) (context.Context, error) {
	p.within, p.paths = passageIn(ctx), s.inWorkspace(p.paths)
	if err := s.junction.enter(ctx, p, timeout); err != nil {
		return nil, err
	}
	for t := range transactionsOf(ctx) {
		if err := t.prepare(ctx, p); err != nil {
			s.junction.leave(p)
			return nil, err
		}
	}
	return context.WithValue(ctx, passageKey{}, p), nil
}

// inWorkspace spells paths as a checkpoint does. If one is elsewhere, there are none.
func (s *Sandbox) inWorkspace(paths []string) (inside []string) {
	workspace := s.box.View().Workspace
	for _, name := range paths {
		if !path.IsAbs(name) {
			name = path.Join(workspace, name)
		}
		name, ok := policy.Below(workspace, path.Clean(name))
		if !ok {
			return nil
		}
		inside = append(inside, name)
	}
	return inside
}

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
			if p.under(other) { // which has the turn for it
				ahead = nil
				break
			}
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
	if p.tx == nil || p == other || p.under(other) || other.under(p) {
		return
	}
	if other.writes && !slices.Contains(p.writers, other.method) {
		p.writers = append(p.writers, other.method)
	}
	p.rivalled = p.rivalled || slices.ContainsFunc(other.paths, func(name string) bool { return slices.Contains(p.paths, name) })
	for _, session := range p.watched {
		if other.changesSession && other.session == session || other.replaces != nil && other.replaces(session) {
			p.replaced = other.method
		}
	}
}

// watch has a transaction notice, from now on, what others do to a session.
func (j *junction) watch(p *passage, session string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	p.watched = append(p.watched, session)
	for _, other := range j.calls {
		if other.running {
			p.meet(other)
		}
	}
}

// contested reports whether a transaction has met another call that named one of its paths.
func (j *junction) contested(p *passage) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return p.rivalled
}

func (j *junction) leave(p *passage) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.calls = slices.DeleteFunc(j.calls, func(other *passage) bool { return other == p })
	close(p.done)
}

// met returns what a transaction has met so far.
func (j *junction) met(p *passage) (writers []string, replaced string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(p.writers), p.replaced
}
