package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (s *Sandbox) runCell(ctx context.Context, p wire.CellParams, streams Streams) (cell wire.Cell, err error) {
	if err := complete(&p.Bounds, s.options.Timeout); err != nil {
		return cell, err
	}
	call := &passage{method: wire.RunCell.Name, session: sessionName(p.Session), writes: true, atomic: p.Atomic}
	if err := s.junction.enter(ctx, call, p.Timeout()); err != nil {
		cell.TimedOut = errors.Is(err, errNoTurn)
		cell.Interrupted = !cell.TimedOut
		cell.Error = &wire.CellError{Type: "KeyboardInterrupt", Message: "the cell was stopped before its turn came, and did not run"}
		return cell, context.Cause(s.life)
	}
	defer s.junction.leave(call)
	if !p.Atomic {
		return runBounded(ctx, s, wire.RunCell, p, streams.withInput(false))
	}

	t := &transaction{Sandbox: s, call: call, began: time.Now()}
	defer func() { t.state.discard() }()
	if err := t.begin(ctx); err != nil {
		return cell, err
	}
	// If the call itself fails, as when its client hangs up, the cell may have run in part.
	cell, err = runBounded(ctx, s, wire.RunCell, p, streams.withInput(false))
	if err != nil || cell.Error != nil || cell.TimedOut || cell.Interrupted || cell.OutOfMemory {
		t.report(&cell, t.rollBack())
	}
	if cell.NotRolledBack != "" && (err != nil || ctx.Err() != nil) { // its client may see no result
		s.note(wire.NoteAlarm, "an atomic cell was not rolled back: "+cell.NotRolledBack)
	}
	return cell, err
}

// transaction is an atomic cell's way back.
type transaction struct {
	*Sandbox
	call  *passage
	began time.Time

	files *checkpoint.Checkpoint
	state *parking
	// background names what was at work before the cell, and is no call.
	background []string
	// ended is what earlier cells left running in its session, which a rollback ends.
	ended []string
}

func (t *transaction) begin(ctx context.Context) error {
	missed, err := t.save(ctx)
	if missed != "" && err == nil {
		// A cell whose call was abandoned may still be ending. Any call on the session waits for that.
		t.state.discard()
		if _, err = wire.ListVariables.Do(ctx, t.box.Conn(), wire.SessionParams{Session: t.call.session}); err == nil {
			missed, err = t.save(ctx)
		}
	}
	if missed != "" && err == nil {
		return fault.New(fault.Conflict, "the cell was not run, as it could not be taken back: %s", missed).WithHint("run it without atomic")
	}
	return err
}

// save keeps the files and the session, or says why the session was missed.
func (t *transaction) save(ctx context.Context) (missed string, err error) {
	release, err := t.takeTurn(ctx)
	if err != nil {
		return "", err
	}
	defer release()
	// All in one pause: a job that wrote after the save, and ended before the survey, would go unnoticed.
	err = t.still(ctx, syscall.LOCK_SH, entry{}, func() (err error) {
		t.state = t.park(wire.ParkParams{Sessions: []string{t.call.session}, Pinned: true})
		if err := cmp.Or(t.survey(ctx), t.state.started()); err != nil {
			return err
		}
		if t.files, err = t.unchanged(ctx); t.files == nil && err == nil {
			t.files, err = t.Sandbox.save(ctx, automatic("before an atomic cell"))
		}
		sessions, parkErr := t.state.sessions()
		for _, session := range sessions {
			missed, t.ended = session.Why, session.LeftBehind
		}
		return cmp.Or(err, parkErr)
	})
	return missed, err
}

// survey finds what may write files and is no call. Whatever starts later is a call's doing. All is paused.
func (t *transaction) survey(ctx context.Context) error {
	jobs, jobsErr := wire.ListJobs.Do(ctx, t.box.Conn(), struct{}{})
	for _, job := range jobs.Jobs {
		if job.Running {
			t.background = append(t.background, fmt.Sprintf("job %d", job.Job))
		}
	}
	list, err := wire.ListSessions.Do(ctx, t.box.Conn(), struct{}{})
	var names []string
	for _, session := range list.Sessions {
		if session.Name != t.call.session {
			names = append(names, session.Name)
		}
	}
	if err = cmp.Or(jobsErr, err); err != nil || len(names) == 0 {
		return err
	}
	// Only an interpreter that parks says which threads and children it has.
	others := t.park(wire.ParkParams{Sessions: names, Pinned: true})
	defer others.discard()
	sessions, err := others.sessions()
	for _, session := range sessions {
		if !session.Captured {
			t.background = append(t.background, fmt.Sprintf("session %q", session.Name))
		} else if slices.ContainsFunc(session.LeftBehind, mayWrite) {
			t.background = append(t.background, fmt.Sprintf("what session %q left running", session.Name))
		}
	}
	return err
}

// mayWrite reports whether something left behind runs by itself. A library's pool of threads only serves cells.
func mayWrite(what string) bool {
	return strings.HasPrefix(what, "thread ") || strings.HasPrefix(what, "child process ")
}

// rollBack outlasts its call, which may have been interrupted. It touches no other session.
func (t *transaction) rollBack() error {
	release, err := t.takeTurn(t.life)
	if err != nil {
		return err
	}
	defer release()
	admit, _ := t.exclude(true) // which then refuses nothing
	defer admit()
	var resuming *staged[wire.Resumed]
	defer func() { resuming.abandon() }()
	resume := func(context.Context) error {
		resumed, err := resuming.proceed()
		for _, m := range resumed.Sessions {
			if m.Missed != "" {
				err = errors.New(remark(m.Missed))
			}
		}
		if err != nil {
			return fmt.Errorf("the files are as before, but not the variables: %w", err)
		}
		return nil
	}
	_, err = t.restoreFiles(t.life, t.files, restoring{
		present: saving{paused: func(context.Context) error {
			resuming = stage(t.Sandbox, wire.Resume, wire.StateParams{ID: t.state.id})
			return nil
		}},
		veto: func(o *Outcome) error {
			others, err := t.check(o)
			// Beside others, not even a file's time is put back.
			if err = cmp.Or(err, resuming.started()); err == nil && (others || t.saved.Load().Root == t.files.Root) {
				return cmp.Or(resume(t.life), errFilesStay)
			}
			return err
		},
		applied: resume,
	})
	if errors.Is(err, errFilesStay) {
		return nil
	}
	return err
}

// errFilesStay ends a rollback that needed only the variables.
var errFilesStay = errors.New("no file is to be restored")

// check refuses a rollback that could take back more than the cell did. Nothing says
// who wrote a file, so any change counts if there were others who could have made it.
func (t *transaction) check(o *Outcome) (others bool, err error) {
	writers, replaced := t.junction.met(t.call)
	if replaced != "" {
		return true, fmt.Errorf("%s ran meanwhile, and would be taken back too", replaced)
	}
	for i, method := range writers {
		writers[i] = "a call of " + method
	}
	runs, err := t.engine.changes(`workspace = ? AND kind = ? AND id != ? AND (state = ? OR started > ?)`,
		t.box.workspace, KindRun, t.record.id, stateOpen, t.began.UnixNano())
	if len(runs) > 0 {
		writers = append(writers, "another sandbox in this workspace")
	}
	if writers = union(writers, t.background); len(writers) == 0 || len(o.Files) == 0 || err != nil {
		return len(writers) > 0, err
	}
	var files []string
	for _, f := range o.Files {
		files = append(files, string(f.Path))
	}
	return true, fmt.Errorf("%s changed, perhaps by %s; checkpoint %s has the files as they were",
		strings.Join(first(files, 5), ", "), strings.Join(first(writers, 5), " or "), t.files.ID)
}

func (t *transaction) report(cell *wire.Cell, refusal error) {
	if refusal != nil {
		cell.NotRolledBack = refusal.Error()
		return
	}
	cell.RolledBack = true
	if e := cell.Error; e != nil && (e.Type == "SessionLost" || cell.TimedOut || cell.Interrupted) {
		e.Message, _, _ = strings.Cut(e.Message, "; the session's variables are ") // kept, or lost: neither is so now
		cell.StateLost = cell.StateLost && e.Type != "SessionLost"
	}
	if len(t.ended) > 0 {
		t.engine.notify("session %q was rolled back without: %s", t.call.session, strings.Join(t.ended, ", "))
	}
}
