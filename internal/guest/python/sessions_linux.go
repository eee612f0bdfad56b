package python

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/guest/shell"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	maxSessions = 256
	maxName     = 128
)

// Sessions is one sandbox's interpreters.
type Sessions struct {
	jobs   *shell.Shell
	states states

	mu     sync.Mutex // guards byName, and the fields of each session that say so
	byName map[string]*session
}

// New starts nothing yet.
func New(jobs *shell.Shell) *Sessions { return &Sessions{jobs: jobs, byName: map[string]*session{}} }

type session struct {
	name       string
	turn       chan struct{} // full while a call runs; its waiters are served in order
	background backlog

	// These belong to the call whose turn it is. It changes kernel under Sessions.mu, for Resume to read.
	kernel *kernel
	lost   bool // an interpreter died, and no cell has said so yet

	// These are guarded by Sessions.mu.
	cells     int
	version   string
	interrupt context.CancelCauseFunc // not nil while a call runs
	ending    int                     // how many resets and closes wait for the turn
}

func newSession(name string) *session { return &session{name: name, turn: make(chan struct{}, 1)} }

// turn is one call's hold on a session.
type turn struct {
	*session
	all *Sessions
	// ctx also ends when the session is interrupted.
	ctx context.Context
}

// find returns nil if there is no such session and none is to be made.
func (s *Sessions) find(name string, create bool) (*session, error) {
	name = cmp.Or(name, wire.DefaultSession)
	if len(name) > maxName || strings.ContainsFunc(name, unicode.IsControl) {
		return nil, fault.New(fault.Invalid, "%.40q cannot name a session", name).WithHint("use up to %d bytes of printable text", maxName)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byName[name] == nil && create {
		if len(s.byName) >= maxSessions {
			return nil, fault.New(fault.TooLarge, "this sandbox has %d sessions, which is the limit", maxSessions).WithHint("close one")
		}
		s.byName[name] = newSession(name)
	}
	return s.byName[name], nil
}

// take waits for a session's turn, until patience ends, and sees that it has a
// living interpreter. The caller must release it.
func (s *Sessions) take(ctx, patience context.Context, name string) (*turn, error) {
	for {
		// Or a session would count as busy although its call came after the checkpoint.
		s.jobs.Gate.Enter()
		s.jobs.Gate.Leave()
		found, err := s.find(name, true)
		if err != nil {
			return nil, err
		}
		select {
		case found.turn <- struct{}{}: // a free turn is taken however short the patience
		default:
			select {
			case found.turn <- struct{}{}:
			case <-patience.Done():
				return nil, context.Cause(patience)
			}
		}
		t := &turn{session: found, all: s}
		if !t.begin(ctx) {
			<-found.turn
			continue
		}
		if err := cmp.Or(t.revive(), context.Cause(t.ctx)); err != nil {
			t.release()
			return nil, err
		}
		return t, nil
	}
}

// begin reports false if the session was closed while the call waited.
func (t *turn) begin(ctx context.Context) bool {
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	if t.all.byName[t.name] != t.session {
		return false
	}
	if t.ctx, t.interrupt = context.WithCancelCause(ctx); t.ending > 0 {
		t.interrupt(wire.ErrInterrupted)
	}
	return true
}

func (t *turn) revive() error {
	if t.kernel != nil && t.kernel.dead() {
		t.bury(&wire.Report{})
	}
	if t.kernel != nil {
		t.kernel.settle(&t.all.jobs.Gate)
	}
	if t.kernel != nil || t.ctx.Err() != nil {
		return nil
	}
	k, err := startKernel(t.ctx, t.all.jobs, &t.background)
	if err == nil {
		t.all.mu.Lock()
		defer t.all.mu.Unlock()
		t.kernel, t.version = k, k.version
	}
	return err
}

// bury disposes of an interpreter that died or can no longer be talked to.
func (t *turn) bury(report *wire.Report) (how string) {
	how = t.kernel.end(report)
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	t.kernel, t.lost = nil, true
	return how
}

func (t *turn) release() {
	t.all.states.weighSoon(t.all)
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	t.interrupt(nil)
	if t.interrupt = nil; t.all.byName[t.name] != t.session {
		go t.all.dispose(t.session) // it may have started an interpreter since it was replaced
	} else if t.version == "" { // it never started
		delete(t.all.byName, t.name)
	}
	<-t.turn
}

// List implements wire.ListSessions.
func (s *Sessions) List(struct{}, *wire.Stream) (wire.SessionList, error) {
	list, python := wire.SessionList{Sessions: []wire.Session{}}, s.jobs.Settings().Python
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.byName)) {
		one := s.byName[name]
		list.Sessions = append(list.Sessions, wire.Session{Name: name, Busy: one.interrupt != nil, Cells: one.cells, Version: one.version, Executable: python})
	}
	return list, nil
}

// Interrupt implements wire.InterruptSession. It does not wait for the call to end.
func (s *Sessions) Interrupt(p wire.SessionParams, _ *wire.Stream) (none struct{}, err error) {
	found, err := s.find(p.Session, false)
	s.mu.Lock()
	defer s.mu.Unlock()
	if found != nil && found.interrupt != nil {
		found.interrupt(wire.ErrInterrupted)
	}
	return none, err
}

// Reset implements wire.ResetSession.
func (s *Sessions) Reset(p wire.SessionParams, stream *wire.Stream) (none struct{}, err error) {
	return none, s.end(stream.Context(), p.Session, false)
}

// Close implements wire.CloseSession.
func (s *Sessions) Close(p wire.SessionParams, stream *wire.Stream) (none struct{}, err error) {
	return none, s.end(stream.Context(), p.Session, true)
}

// end interrupts the calls that came before it, and then ends the interpreter.
func (s *Sessions) end(ctx context.Context, name string, forget bool) error {
	found, err := s.find(name, false)
	if found == nil {
		return err
	}
	s.mu.Lock()
	if found.ending++; found.interrupt != nil {
		found.interrupt(wire.ErrInterrupted)
	}
	s.mu.Unlock()

	select {
	case found.turn <- struct{}{}:
		defer func() { <-found.turn }()
		if found.kernel != nil {
			found.kernel.end(&wire.Report{})
		}
		found.background.take()
	case <-ctx.Done():
		err = context.Cause(ctx)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if found.ending--; err != nil {
		return err
	}
	found.kernel, found.lost = nil, false
	if found.cells = 0; forget && s.byName[found.name] == found {
		delete(s.byName, found.name)
	}
	return nil
}
