package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Only its host reaches a guest. So another process asks through the state folder, where no sandbox can:
// by an event for work to stop, and by a posting for containers to be measured. Each host looks once a second.

// EventHaltAsked holds a HaltAsked.
const EventHaltAsked = "run.halting"

// HaltAsked records that a run's owner asked for its work to stop.
type HaltAsked struct {
	Run   int64 `json:"run"`
	Force bool  `json:"force,omitempty"`
}

const (
	heedInterval = time.Second
	// wantedPosting is renewed by whoever wants containers measured. It and their answers hold for postingLife.
	wantedPosting = "measures-wanted"
	postingLife   = 10 * time.Second
)

type measure struct {
	wire.Use
	Time time.Time `json:"time"`
}

func usePosting(run int64) string { return fmt.Sprint(run, "-use") }

// Halt asks a live run of any process to signal its command, with SIGTERM or by force with SIGKILL. A lasting
// sandbox that is not kept does so to its jobs, interrupts its calls, and stays open. It does not wait.
func (e *Engine) Halt(run int64, force bool) error {
	if err := e.openLog(); err != nil {
		return err
	}
	found, err := e.changes(isOpen+` AND kind = ? AND id = ?`, KindRun, run)
	switch {
	case err != nil:
		return err
	case len(found) == 0 || !e.alive(found[0]):
		return fault.New(fault.NotFound, "run %d is not live", run).WithHint("it may have just ended")
	case found[0].Guest != "":
		return fault.New(fault.Unsupported, "run %d is a gateway's sandbox", run).WithHint("use redoubt sandbox stop")
	}
	return e.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
		_, err := tx.Append(found[0].workspace, EventHaltAsked, HaltAsked{run, force})
		return err
	})
}

// WantMeasures has the hosts of containers measure them, for the next few seconds.
func (e *Engine) WantMeasures() {
	if e.openLog() == nil && !e.db.PostedWithin("", wantedPosting, postingLife/2) {
		_ = e.db.For("").Post(wantedPosting, nil) // then there are no figures
	}
}

// Measured returns what a container's guest has lately said of its processes, or nil, and when.
func (e *Engine) Measured(sandbox string, run int64) (*wire.Use, time.Time) {
	var m measure
	if e.openLog() != nil || json.Unmarshal(e.db.Posted(sandbox, usePosting(run)), &m) != nil || time.Since(m.Time) > postingLife {
		return nil, m.Time
	}
	return &m.Use, m.Time
}

// heed answers both until stop is called. halt is nil for a kept sandbox.
func (r *run) heed(halt func(context.Context, syscall.Signal)) (stop func()) {
	db, contained := r.engine.db, r.policy.Container.Used()
	life, end := context.WithCancel(context.Background())
	measured := false
	cease := wire.Every(heedInterval, func() {
		ctx, cancel := context.WithTimeout(life, overdue)
		defer cancel()
		if halt != nil {
			if signal := r.askedSignal(); signal != 0 {
				halt(ctx, signal)
			}
		}
		if !contained || !db.PostedWithin("", wantedPosting, postingLife) {
			return
		}
		if use, err := wire.Measure.Do(ctx, r.Conn(), struct{}{}); err == nil {
			encoded, _ := json.Marshal(measure{use, time.Now()}) // it holds only numbers and a time
			measured = db.Post(usePosting(r.id), encoded) == nil || measured
		}
	})
	return func() {
		end()
		if cease(); measured {
			db.Unpost(usePosting(r.id))
		}
	}
}

// askedSignal returns the one that has been asked for since it last looked, or 0.
func (r *run) askedSignal() (signal syscall.Signal) {
	_ = r.engine.db.Read(func(tx *eventlog.Tx) error { // the next look goes on from the same event
		return tx.Query(`SELECT id, type, data FROM events WHERE id > ? AND (type = ? OR id = (SELECT max(id) FROM events)) ORDER BY id`,
			func(row eventlog.Row) error {
				var asked HaltAsked
				if r.heeded = row.Int(0); row.Text(1) != EventHaltAsked || json.Unmarshal(row.Blob(2), &asked) != nil || asked.Run != r.id {
					return nil
				}
				if asked.Force {
					signal = syscall.SIGKILL
				} else if signal == 0 {
					signal = syscall.SIGTERM
				}
				return nil
			}, max(r.heeded, r.event), EventHaltAsked)
	})
	return signal
}

// halt signals a plain run's command, as a signal to redoubt run would. What is left when that exits is killed.
func (j *Job) halt(ctx context.Context, signal syscall.Signal) {
	_ = j.Control(ctx, wire.ControlParams{Signal: int(signal), Resume: true}) // it may have just ended
}

// halt ends the work of a sandbox whose program goes on.
func (s *Sandbox) halt(ctx context.Context, signal syscall.Signal) {
	list, _ := wire.ListJobs.Do(ctx, s.box.Conn(), struct{}{}) // a guest that is lost has none
	s.mu.Lock()
	for _, call := range s.active {
		if call.Effect == wire.Runs && call.Name != wire.Attempt.Name { // which would be rolled back
			call.cancel(fault.New(fault.Cancelled, "the user stopped the sandbox's work, in the inspector"))
		}
	}
	s.mu.Unlock()
	s.note(wire.NoteInfo, "the user stopped the sandbox's work, in the inspector")
	for _, job := range list.Jobs {
		if job.Running {
			_, _ = wire.SignalJob.Do(ctx, s.box.Conn(), wire.SignalJobParams{Job: job.Job, Signal: int(signal)}) // it may have just ended
		}
	}
}

// attend heeds for as long as the sandbox takes calls.
func (s *Sandbox) attend() {
	halt := s.halt
	if s.kept != nil {
		halt = nil
	}
	stop := s.record.heed(halt)
	<-s.life.Done()
	stop()
}
