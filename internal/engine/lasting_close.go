package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// callPatience is how long Close waits for calls to end. One may be stuck on its client.
const callPatience = 2 * time.Second

// Close ends the calls, looks over what the sandbox wrote, and kills it. A
// second Close waits for the first.
func (s *Sandbox) Close() error { return s.closing() }

func (s *Sandbox) close() error {
	s.parting.Store(true)
	broken := s.afterMending(context.Background(), s.line.Load(), partingPatience)
	closed, lost := SandboxClosed{Sandbox: s.record.id}, false
	select {
	case <-s.box.Conn().Lost():
		closed.Error, lost = s.record.redactor.Replace(s.box.Explain(wire.ErrLost).Error()), true
		if fault.Is(broken, fault.Closed) {
			closed.Error = s.record.redactor.Replace(broken.Error())
		}
	default:
	}
	why := fault.New(fault.Closed, "%s", cmp.Or(closed.Error, "the sandbox is closed")).WithHint("open another")
	// A container may only be out of reach, and the next host will find out.
	detaching := (!lost || s.box.tether() != nil) && s.kept != nil && s.kept.detaching.Load()
	if detaching {
		why = fault.New(fault.Closed, "the sandbox's gateway is stopping").WithHint("the sandbox lives on; call again once a gateway runs")
	}
	s.mu.Lock()
	s.end(why)
	for _, call := range s.active {
		call.cancel(context.Cause(s.life))
	}
	closed.Calls = s.calls
	s.mu.Unlock()
	waitAtMost(&s.running, callPatience)

	if s.relative != nil {
		// Before Landlock 6, its parent's commands can stop its guest, and so whatever has the turn.
		defer s.box.backstop(0)()
	}
	relax := s.box.Conn().Hurry(wire.AnswerPatience)
	s.turn <- struct{}{} // for good: a restore in progress is cut short only if its guest falls silent
	relax()
	if s.sweeping.Wait(); detaching {
		return s.detach()
	}
	s.disown(lost)
	s.box.net.close()
	e := s.engine
	return errors.Join(
		s.lastLook(lost),
		e.db.Record(func(tx *eventlog.Tx) error {
			closed.After = s.atEnd
			_, err := tx.Append(s.box.workspace, EventSandboxClosed, closed)
			return cmp.Or(err, s.record.remove(tx))
		}),
		s.discard(),
	)
}

// disown makes a kept sandbox that is closing end with this process, should that be killed half way.
func (s *Sandbox) disown(lost bool) {
	if s.kept != nil && !lost {
		ctx, cancel := context.WithTimeout(context.Background(), overdue)
		defer cancel()
		_, _ = wire.Keep.Do(ctx, s.box.Conn(), wire.Keeping{Until: time.Unix(0, 0)}) // one that does not answer is killed next
	}
}

// lastLook stops everything for good, and raises the last alarms.
func (s *Sandbox) lastLook(lost bool) error {
	ctx, box := context.Background(), s.box
	if !lost {
		// Never resumed: the guest is killed with everything in it still stopped.
		patience := time.AfterFunc(overdue, func() { _ = s.box.Close() })
		_, err := s.pause(ctx)
		lost = !patience.Stop() || err != nil
	}
	if s.relative != nil {
		return s.depart(ctx, lost)
	} else if box.isApart() {
		return s.leaveApart(ctx, lost)
	}
	if !lost && !s.fleeting() {
		s.saveAtEnd(ctx)
	}
	if s.scratch != nil {
		return nil // nothing on the host will ever act on its files
	}
	if lost {
		_ = box.Close()
		var err error
		if box, err = s.engine.start(ctx, box.policy, true); err != nil {
			return fmt.Errorf("look for new hooks: %w", err)
		}
		defer box.Close()
	}
	_, err := box.review(ctx, s.record.id, s.box.View().Appeared(), s.reported...)
	if s.reviewed != nil && err == nil {
		err = s.tidy(ctx)
	}
	return err
}

// discard lets go of all that open took.
func (s *Sandbox) discard() (err error) {
	if s.box != nil {
		s.box.net.close()
		err = s.box.Retire()
	}
	if s.record != nil && s.record.live.file != nil {
		s.record.live.discard()
	}
	if s.packages != nil {
		err = errors.Join(err, s.packages.Close())
	}
	if s.kept != nil {
		err = errors.Join(err, s.kept.vacate())
	} else if s.scratch != nil {
		err = errors.Join(err, s.engine.removeScratch(context.Background(), s.scratch, s.relative == nil))
	}
	s.under.letGo(s.engine)
	return errors.Join(err, s.family.leave(s))
}

// waitAtMost waits for calls, one of which may be stuck on its client.
func waitAtMost(calls *sync.WaitGroup, patience time.Duration) {
	ended := make(chan struct{})
	go func() { calls.Wait(); close(ended) }()
	select {
	case <-ended:
	case <-time.After(patience):
	}
}

// endPatience is how long a closing sandbox may take to save what its last call did.
const endPatience = 5 * time.Second

// saveAtEnd tells what the last call did from what others do later. All is paused for good.
func (s *Sandbox) saveAtEnd(ctx context.Context) {
	if s.saved.Load() == nil || !s.box.policy.Checkpoints.Auto {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, endPatience)
	defer cancel()
	// If any of this fails, only the account of that call is the poorer.
	cp, err := s.unchanged(ctx)
	if cp == nil && err == nil {
		held, _, err := s.engine.lockWorkspace(ctx, s.box.workspace, syscall.LOCK_SH)
		if err != nil {
			return
		}
		defer held.release()
		how := automatic("after its last call")
		how.unsynced = true
		cp, _ = s.save(ctx, how)
	}
	if cp != nil {
		s.atEnd = cp.ID
	}
}
