package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// A sandbox in a container outlasts its connection, which is made again, and the container, which is replaced.

const (
	// mendPatience is how long a call waits for that, and partingPatience how long Close does.
	mendPatience, partingPatience = 2 * time.Minute, 15 * time.Second
	// A sandbox that has had maxReplacements within replacementSpan gets no more.
	maxReplacements, replacementSpan = 5, time.Minute
	// afterCall is how long after a call a workspace that is apart is saved, unless another call has done that.
	afterCall = time.Second
)

// EventSandboxMended is the type of the event with a SandboxMended.
const EventSandboxMended = "sandbox.mended"

// SandboxMended says that a sandbox has a new connection, or a new container.
type SandboxMended struct {
	Sandbox   int64  `json:"sandbox"`
	Container string `json:"container"`
	Replaced  bool   `json:"replaced"`
	Message   string `json:"message"`
}

// mending is what a sandbox in a container has for that.
type mending struct {
	line    atomic.Pointer[line] // nil unless it is in one
	parting atomic.Bool          // Close is waiting
	durable atomic.Pointer[checkpoint.Checkpoint]
	saver   atomic.Pointer[time.Timer]

	replaced []time.Time
}

// line is one connection.
type line struct {
	conn *wire.Conn
	// mended is closed once it has been lost and there is another, or will be none. outcome is then for the calls that it carried.
	mended  chan struct{}
	outcome error
}

func (l *line) lost() bool {
	if l == nil {
		return false
	}
	select {
	case <-l.conn.Lost():
		return true
	default:
		return false
	}
}

func (s *Sandbox) newLine() *line {
	l := &line{conn: s.box.Conn(), mended: make(chan struct{})}
	s.line.Store(l)
	return l
}

// keepMending returns when the sandbox is closing, or must be closed.
func (s *Sandbox) keepMending(l *line) {
	for {
		select {
		case <-s.life.Done():
			close(l.mended)
			return
		case <-l.conn.Lost():
		}
		told, err := s.mend()
		broken := l
		if err == nil {
			l = s.newLine()
			broken.outcome = fault.New(fault.Unreachable, "%s", told).WithHint("the call was not repeated; the sandbox takes calls again")
		} else {
			broken.outcome = fault.New(fault.Closed, "%w", err).WithHint("%s", cmp.Or(fault.From(err).Hint, "open another"))
		}
		if close(broken.mended); err != nil {
			return
		}
	}
}

// afterMending waits if a line is lost, and returns its outcome. It does not wait within another call, which may have the turn.
func (s *Sandbox) afterMending(ctx context.Context, l *line, patience time.Duration) error {
	if !l.lost() || callOf(ctx) != nil {
		return nil
	}
	select {
	case <-l.mended:
		return l.outcome
	case <-ctx.Done():
		return fault.New(fault.Cancelled, "the call was cancelled")
	case <-time.After(patience):
		return fault.New(fault.Unreachable, "the sandbox's container has been out of reach for %v", patience).WithHint("it is still being tried; call again later")
	}
}

// soundLine returns the line that a new call will use, which is nil outside a container.
func (s *Sandbox) soundLine(ctx context.Context) (*line, error) {
	l := s.line.Load()
	err := s.afterMending(ctx, l, mendPatience)
	if next := s.line.Load(); next != l {
		return next, nil
	}
	return l, err
}

// mend returns what to tell the user.
func (s *Sandbox) mend() (told string, err error) {
	ended := s.redial()
	if ended != nil && (!errors.Is(ended, driver.ErrEnded) || s.parting.Load()) {
		return "", ended
	}
	release, err := s.takeTurn(s.life)
	if err != nil {
		return "", err
	}
	defer release()
	s.empty = nil
	level := wire.NoteInfo
	if ended == nil {
		told = "the connection to the sandbox broke, and was made again: the calls in progress were abandoned, and its files, sessions and jobs are as they were"
		s.finishRestore(s.life, progress{})
	} else if told, err = s.replace(s.life); err != nil {
		return "", fmt.Errorf("the sandbox was lost, as %v; and it could not be started again: %w", ended, err) //nolint:errorlint // the code is err's
	} else {
		level, told = wire.NoteAlarm, fmt.Sprintf("the sandbox was lost, as %s. %s", remark(s.record.redactor.Replace(ended.Error())), told)
	}
	for _, moved := range s.publishAgain(s.box.net.relink()) {
		s.engine.notify("%s", moved)
	}
	s.sweeping.Go(s.followApps)
	s.note(level, told)
	_ = s.log(EventSandboxMended, SandboxMended{s.record.id, s.box.Enforced().Container, ended != nil, told}) // the next call will meet whatever is wrong
	return told, nil
}

// redial goes on for as long as the container may be there: to give it up would be to lose what it has not saved.
func (s *Sandbox) redial() error {
	guest := s.box.tether().now.Load().Guest.(driver.Redialer)
	for wait := 50 * time.Millisecond; ; wait = min(2*wait, 5*time.Second) {
		if err := guest.Redial(s.life); err == nil || errors.Is(err, driver.ErrEnded) {
			return err
		}
		select {
		case <-s.life.Done():
			return context.Cause(s.life)
		case <-time.After(wait):
		}
	}
}

// replace starts another container, and says what that lacks. The caller has the turn.
func (s *Sandbox) replace(ctx context.Context) (told string, err error) {
	e, t, last := s.engine, s.box.tether(), s.lastSaved()
	s.replaced = append(slices.DeleteFunc(s.replaced, func(at time.Time) bool { return time.Since(at) > replacementSpan }), time.Now())
	if len(s.replaced) > maxReplacements {
		return "", fmt.Errorf("it has been replaced %d times within %v", maxReplacements, replacementSpan)
	}
	_ = t.Close() // or a sweep removes it
	next, err := e.startContainer(ctx, t.spec)
	if err != nil {
		return "", err
	}
	// Nothing may see it half filled, or Close would take that for the sandbox's work.
	box := *s.box
	if box.Guest = next; t.spec.Apart != "" && last != nil {
		err = cmp.Or(e.dropUnfinished(box.workspace, s.record.id), box.fill(ctx, last, nil))
	}
	if err == nil {
		err = box.configure(ctx, unattended(box.environment(), box.policy))
	}
	if err != nil {
		return "", errors.Join(err, next.Close())
	}
	t.now.Store(next)
	s.forgetStates(func(state) bool { return true })
	s.mu.Lock()
	s.jobs = nil
	s.mu.Unlock()
	if err := s.entrustAgain(); err != nil {
		return "", err
	}
	switch {
	case t.spec.Apart == "":
		told = "It runs again, with its workspace as it was"
	case last == nil:
		told = "It runs again, with the files that it began with"
	default:
		told = fmt.Sprintf("It runs again from checkpoint %s, of %v ago, without later changes to its files", last.ID, time.Since(last.Time).Round(time.Second))
	}
	lacks := []string{told, "its processes and what it had outside the workspace are lost"}
	if t.spec.Apart != "" && len(box.scope.Exclude) > 0 {
		lacks = append(lacks, "so is what it wrote in excluded paths")
	}
	if s.junction.sessions.Load() {
		cp := s.durable.Load()
		if cp == nil && s.kept != nil {
			cp = s.lastDurable(ctx)
		}
		lacks = append(lacks, s.loadDurable(ctx, cp)...)
	}
	return strings.Join(printableAll(lacks), "; "), nil
}

// loadDurable gives a new guest the variables of a durable checkpoint, which may be nil, and says how that went.
func (s *Sandbox) loadDurable(ctx context.Context, cp *checkpoint.Checkpoint) []string {
	if cp == nil || len(cp.Beside.Sessions) == 0 {
		return []string{"its variables are lost, as no durable checkpoint has them"}
	}
	s.durable.Store(cp)
	return append([]string{"its variables are those of checkpoint " + cp.ID}, s.loadSessions(ctx, cp, "its container was lost")...)
}

// lastDurable returns the newest durable checkpoint that a kept sandbox has made, or nil.
func (s *Sandbox) lastDurable(ctx context.Context) (last *checkpoint.Checkpoint) {
	made, _ := s.engine.madeBy(ctx, s.options.ID) // or it has none
	for _, cp := range made {
		if cp.Beside != nil && cp.Beside.Durable && (last == nil || cp.Time.After(last.Time)) {
			last = &cp
		}
	}
	return last
}

// entrustAgain is entrust for a guest that replaces another.
func (s *Sandbox) entrustAgain() error {
	k := s.kept
	if k == nil {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return cmp.Or(seal(k, originFile, s.origin()), s.tellKeeping(k.keeping))
}

// saveSoon follows a call that can write. The next such call would save what it did, but the container may be lost first.
func (s *Sandbox) saveSoon() {
	if !s.box.isApart() || !s.box.policy.Checkpoints.Auto {
		return
	}
	if earlier := s.saver.Swap(time.AfterFunc(afterCall, func() {
		s.mu.Lock()
		busy := len(s.active) > 0
		if s.mu.Unlock(); busy {
			s.saveSoon()
		} else if release, err := s.takeTurn(s.life); err == nil {
			defer release()
			_, _ = s.present(s.life, "after a call") // the next call will meet whatever is wrong
		}
	})); earlier != nil {
		earlier.Stop()
	}
}
