package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// emptyState is the id of the state that has no session.
	emptyState = "empty"

	// Bounds on what is recorded of a guest's account of its sessions.
	maxSessions   = 256
	maxLeftBehind = 50
	maxLosses     = 1000
	maxRemark     = 300
)

// memory is what a sandbox knows of its sessions' past.
type memory struct {
	// elder is the sandbox that it was forked from, whose guest may hold its ancestors' states.
	elder *Sandbox

	junction   junction
	everParked atomic.Bool
	empty      *staged[wire.Parked] // the making of emptyState; the turn guards it

	statesMu sync.Mutex
	states   []state // oldest first
}

// state is memory that the guest was told to park, and the checkpoint that it is part of.
type state struct{ id, checkpoint string }

// holder returns the sandbox whose guest parked a state and may still have it, or nil.
func (s *Sandbox) holder(id string) *Sandbox {
	for ; s != nil; s = s.elder {
		s.statesMu.Lock()
		held := slices.ContainsFunc(s.states, func(st state) bool { return st.id == id })
		if s.statesMu.Unlock(); held && s.life.Err() == nil {
			break
		}
	}
	return s
}

// forgetStates forgets those that match, oldest first, and returns their ids.
func (s *Sandbox) forgetStates(match func(state) bool) (ids []string) {
	s.statesMu.Lock()
	defer s.statesMu.Unlock()
	s.states = slices.DeleteFunc(s.states, func(st state) bool {
		if !match(st) {
			return false
		}
		ids = append(ids, st.id)
		return true
	})
	return ids
}

// dropOrphans ends the parked processes whose checkpoints are gone, whoever dropped those. The caller has the turn.
func (s *Sandbox) dropOrphans() {
	var checkpoints []string
	s.statesMu.Lock()
	for _, st := range s.states {
		checkpoints = append(checkpoints, st.checkpoint)
	}
	if s.statesMu.Unlock(); len(checkpoints) > 0 {
		gone, _ := s.engine.store.Gone(checkpoints) // the next time will do
		s.dropStates(s.forgetStates(func(st state) bool { return slices.Contains(gone, st.checkpoint) })...)
	}
}

func (s *Sandbox) dropStates(ids ...string) {
	if len(ids) > 0 {
		// It fails only if the guest is gone, and its processes with it.
		_, _ = wire.DropStates.Do(s.life, s.box.Conn(), wire.DropParams{IDs: ids})
	}
}

// unpin lets a checkpoint's memory be evicted like any other's.
func (s *Sandbox) unpin(cp *checkpoint.Checkpoint) {
	if cp.Beside != nil && cp.Beside.State != emptyState {
		_, _ = wire.UnpinState.Do(s.life, s.box.Conn(), wire.StateParams{ID: cp.Beside.State}) // as for dropStates
	}
}

// staged is a call on the guest that sends Started part of the way, and goes on beside the host's work.
type staged[Out any] struct {
	call        *wire.Call[Out] // nil if it did not begin
	ready, done chan struct{}
	out         Out
	err         error
}

// stage begins one. Not even a close cuts it short, since that waits for the turn.
func stage[In, Out any](s *Sandbox, p wire.Primitive[In, Out], in In) *staged[Out] {
	c := &staged[Out]{ready: make(chan struct{}), done: make(chan struct{})}
	if c.call, c.err = p.Start(context.Background(), s.box.Conn(), in); c.err != nil {
		close(c.done)
		return c
	}
	go func() {
		defer close(c.done)
		defer c.call.Close()
		started := false
		c.out, c.err = c.call.Wait(func(kind wire.Kind, _ []byte) error {
			if kind != wire.Started || started {
				return wire.Unexpected(kind)
			}
			started = true
			close(c.ready)
			return nil
		})
	}()
	return c
}

func (c *staged[Out]) started() error {
	select {
	case <-c.ready:
		return nil
	case <-c.done:
		return c.err
	}
}

func (c *staged[Out]) result() (Out, error) {
	<-c.done
	return c.out, c.err
}

// proceed sends End, and returns the result.
func (c *staged[Out]) proceed() (Out, error) {
	if c.call != nil {
		_ = c.call.Send(wire.End, nil) // the result has any error too
	}
	return c.result()
}

// abandon hangs up on a call, if there is one and it has not ended.
func (c *staged[Out]) abandon() {
	if c != nil && c.call != nil {
		c.call.Close()
	}
}

// parking is a state in the making.
type parking struct {
	*staged[wire.Parked]
	sandbox  *Sandbox
	id       string
	packages wire.PackageSet
	kept     bool
}

// park begins a state, which the caller must discard. All is paused, and the caller has the turn.
func (s *Sandbox) park(p wire.ParkParams) *parking {
	p.ID, p.ProcessLimit = rand.Text(), s.box.policy.Limits.Pids
	made := &parking{sandbox: s, packages: s.packages.Current()}
	if !s.junction.sessions.Load() {
		// Until there is a session, all checkpoints share one state, which stays.
		if p.ID, p.Pinned = emptyState, true; s.empty == nil {
			s.empty = stage(s, wire.Park, p)
		}
		made.id, made.staged = p.ID, s.empty
	} else {
		made.id, made.staged = p.ID, stage(s, wire.Park, p)
	}
	return made
}

// sessions waits for the state, and says what is in it. The caller has the turn.
func (p *parking) sessions() (sessions []wire.CapturedSession, err error) {
	parked, err := p.result()
	if len(parked.Evicted) > 0 {
		p.sandbox.forgetStates(func(st state) bool {
			return slices.ContainsFunc(parked.Evicted, func(l wire.Loss) bool { return l.Name == st.id })
		})
	}
	for _, m := range parked.Sessions[:min(len(parked.Sessions), maxSessions)] {
		p.sandbox.everParked.Store(true)
		sessions = append(sessions, wire.CapturedSession{
			Name: remark(m.Session), Captured: m.Missed == "", Why: remark(m.Missed), LeftBehind: remarks(m.LeftBehind),
		})
	}
	return sessions, err
}

// keepFor makes the state part of a checkpoint. The caller has the turn.
func (p *parking) keepFor(cp *checkpoint.Checkpoint) error {
	s := p.sandbox
	sessions, err := p.sessions()
	if err == nil {
		err = s.engine.store.Extend(cp, checkpoint.Beside{State: p.id, Sessions: sessions, Packages: p.packages}, s.options.ID)
	}
	if err != nil || p.id == emptyState {
		return err
	}
	s.statesMu.Lock()
	defer s.statesMu.Unlock()
	p.kept, s.states = true, append(s.states, state{p.id, cp.ID})
	return nil
}

// discard drops the state, if there is one and it was not kept.
func (p *parking) discard() {
	if p != nil && p.id != emptyState && !p.kept {
		<-p.done
		p.sandbox.dropStates(p.id)
	}
}

func sessionName(name string) string { return cmp.Or(name, wire.DefaultSession) }

func losses(lost []wire.Loss) (cut []wire.Loss) {
	for i, l := range lost {
		if i == maxLosses {
			return append(cut, wire.Loss{Name: "…", Why: "there are more, which are not listed"})
		}
		cut = append(cut, wire.Loss{Name: remark(l.Name), Why: remark(l.Why)})
	}
	return cut
}
