package python

import (
	"maps"
	"slices"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// idleDescriptors are a kernel's three streams and its socket.
const idleDescriptors = 4

var errReplaced error = &fault.Error{Code: fault.Cancelled, Message: "the session was replaced by a restore"}

// Resume implements wire.Resume.
func (s *Sessions) Resume(p wire.StateParams, stream *wire.Stream) (result wire.Resumed, err error) {
	from, err := s.states.find(p.ID)
	if err != nil {
		return result, err
	}
	next := &state{}
	sideBySide(from.images, &next.images, (*image).clone)
	if err = stream.Send(wire.Started, nil); err == nil {
		var kind wire.Kind
		if kind, _, err = stream.Receive(); err == nil && kind != wire.End {
			err = wire.Unexpected(kind)
		}
	}
	if err == nil {
		err = s.jobs.Cover() // or a protected file could be reopened for writing
	}
	if err != nil {
		next.end()
		return result, err
	}
	s.closeNewer(from)
	// All go before any comes, which may need another's lock.
	for _, one := range next.images {
		if one.Missed == "" {
			s.replace(one.Session, nil)
		}
	}
	sideBySide(next.images, &result.Sessions, s.install)
	return result, nil
}

func sideBySide[In, Out any](inputs []In, outputs *[]Out, work func(In) Out) {
	*outputs = make([]Out, len(inputs))
	var all sync.WaitGroup
	for i, input := range inputs {
		all.Go(func() { (*outputs)[i] = work(input) })
	}
	all.Wait()
}

// clone returns an image with a process of its own, asleep.
func (i image) clone() *image {
	if i.process == nil {
		return &i
	}
	var err error
	if i.process, err = i.process.fork(); err != nil {
		i.Missed, i.LeftBehind = err.Error(), nil
	} else {
		i.process.held.Sleep()
	}
	return &i
}

func (s *Sessions) closeNewer(than *state) {
	s.mu.Lock()
	names := slices.Sorted(maps.Keys(s.byName))
	s.mu.Unlock()
	for _, name := range names {
		if than.covers(name) && !slices.ContainsFunc(than.images, func(one *image) bool { return one.Session == name }) {
			s.replace(name, nil)
		}
	}
}

// install makes a session of an image, whose process it uses up.
func (s *Sessions) install(one *image) wire.SessionMemory {
	report := one.SessionMemory
	if one.Missed != "" {
		return report
	}
	fresh := newSession(one.Session)
	fresh.cells, fresh.version, fresh.lost = one.cells, one.version, one.lost
	if one.process != nil {
		k, notes, err := one.process.wake(&fresh.background)
		if err != nil {
			fresh.lost, report.Missed = true, "it could not be woken, and has lost its variables: "+err.Error()
		} else {
			report.LeftBehind = slices.Concat(report.LeftBehind, notes)
			k.version, k.bereft = one.version, one.bereft
			fresh.kernel = k
		}
	}
	s.replace(one.Session, fresh)
	return report
}

// replace gives a name to another session, or to none. The one that had it ends
// at once, even in a pause: it flushes nothing, and its running call fails.
func (s *Sessions) replace(name string, with *session) {
	s.mu.Lock()
	old := s.byName[name]
	if s.byName[name] = with; with == nil {
		delete(s.byName, name)
	}
	var k *kernel
	if old != nil {
		if k = old.kernel; old.interrupt != nil {
			old.interrupt(errReplaced)
		}
	}
	s.mu.Unlock()
	if k != nil {
		k.shed(false)
		k.Discard(idleDescriptors)
		go s.dispose(old)
	}
}

// dispose frees what a replaced session still has, once no call uses it.
func (s *Sessions) dispose(old *session) {
	old.turn <- struct{}{}
	defer func() { <-old.turn }()
	if old.kernel != nil {
		old.kernel.dispose()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	old.kernel = nil
}
