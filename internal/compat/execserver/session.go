package execserver

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/fleet"
)

const (
	maxSessions = 256
	maxExpired  = 100_000 // ids that are remembered
)

var (
	errLost  = fault.New(fault.Closed, "the session's interpreter has ended, and its variables are gone; its files are kept").WithHint("run the earlier code again")
	errReset = fault.New(fault.Cancelled, "the session was reset while this code ran or waited")
)

// session is an id from one reset to the next. Its sandbox starts when it is first needed.
type session struct {
	id   string
	life context.Context
	end  context.CancelCauseFunc
	turn chan struct{} // held to use or change box
	box  *box
	lost bool // its variables went, and only a preload has noticed

	// The server's mu guards these.
	calls int
	used  time.Time
	preloads
}

// add lists a new session, in place of any of that id. The caller holds mu.
func (s *server) add(id string) *session {
	one := &session{id: id, turn: make(chan struct{}, 1), used: time.Now()}
	one.life, one.end = context.WithCancelCause(s.life)
	s.sessions[id] = one
	return one
}

// wasExpired reports, once, that an id has expired. The caller holds mu.
func (s *server) wasExpired(id string) (notice string) {
	if !s.expired[id] {
		return ""
	}
	delete(s.expired, id)
	return "Session " + id + " expired after " + s.ttl.String() + " without a call: its variables are gone, and its files are kept."
}

// enter finds or creates a session, which does not expire until leave.
func (s *server) enter(id string) (one *session, expired string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if one = s.sessions[id]; one == nil && len(s.sessions) >= maxSessions {
		return nil, "", fault.New(fault.TooLarge, "there are %d sessions, which is the limit", maxSessions).WithHint("wait for one to expire, or use one of them")
	} else if one == nil {
		one = s.add(id)
	}
	one.calls++
	return one, s.wasExpired(id), nil
}

func (s *server) leave(one *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	one.calls, one.used = one.calls-1, time.Now()
}

// ready gives a session a sandbox that has its folder and its preloads. The caller has the turn.
func (s *server) ready(ctx context.Context, one *session) error {
	if err := s.awaitSetUp(ctx); err != nil {
		return err
	} else if one.life.Err() != nil {
		return context.Cause(one.life)
	}
	if one.box != nil && one.box.rebuilt != s.rebuilt.Load() {
		s.drop(one)
		return fault.New(fault.Closed, "%s was deleted and has been rebuilt, so the session's variables are gone", s.path()).WithHint("run the earlier code again")
	}
	// A caller that gives up must not leave the sandbox half prepared.
	if one.box == nil {
		b, warm := s.pool.Take()
		if !warm {
			var err error
			if b, err = s.newBox(one.life, false); err != nil {
				return err
			}
		}
		one.box = b
	}
	if err := s.checkEnded(one, s.moveIn(one)); err != nil {
		return err
	}
	return s.checkEnded(one, s.sendPreloads(one))
}

// checkEnded lets go of a sandbox that an error shows to be of no more use. The caller has the turn.
func (s *server) checkEnded(one *session, err error) error {
	if errors.Is(err, fleet.ErrNotRunning) || errors.Is(err, fleet.ErrNoSandbox) || fault.Is(err, fault.Closed) {
		s.drop(one)
		return errLost
	}
	return err
}

// moveIn grants the session's folder, unless the sandbox has it. The user may have deleted the one that it had.
func (s *server) moveIn(one *session) error {
	folder := s.path("sessions", one.id)
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	now, err := os.Stat(folder)
	if err != nil || os.SameFile(now, one.box.folder) {
		return err
	} else if err := s.fleet.Grant(one.life, one.box.id, view.Grant{Path: folder, Writable: true, Reveal: true}); err != nil {
		return err
	}
	// Links stand for the app's relative paths. The session can make none, and keeps what it has put there.
	for _, name := range s.readable {
		if base := filepath.Base(name); filepath.Dir(name) == s.root && base != "plots" && base != "tables" && exists(name) {
			if err := os.Symlink(name, filepath.Join(folder, base)); err != nil && !errors.Is(err, fs.ErrExist) {
				s.log.Warn("cannot link a folder for a session", "session", one.id, "error", err.Error())
			}
		}
	}
	if _, err = s.manage(one.life, one.box, invocation("enter", folder)); err == nil {
		one.box.folder = now
	}
	return err
}

// drop ends a session's sandbox. The caller has the turn.
func (s *server) drop(one *session) {
	if one.box != nil {
		s.discard(one.box)
		one.box = nil
	}
}

// retire ends a session that is no longer listed, and returns once nothing of it runs.
func (s *server) retire(one *session) {
	one.end(errReset)
	one.turn <- struct{}{}
	defer func() { <-one.turn }()
	s.drop(one)
}

func (s *server) expireEvery(interval time.Duration) {
	for {
		select {
		case <-s.life.Done():
			return
		case <-time.After(interval):
		}
		for _, one := range s.takeExpired() {
			s.retire(one)
			s.log.Info("a session expired", "session", one.id)
		}
	}
}

func (s *server) takeExpired() (idle []*session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, one := range s.sessions {
		if one.calls > 0 || time.Since(one.used) < s.ttl {
			continue
		}
		for other := range s.expired {
			if len(s.expired) < maxExpired {
				break
			}
			delete(s.expired, other)
		}
		delete(s.sessions, id)
		s.expired[id], idle = true, append(idle, one)
	}
	return idle
}
