package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// transaction is the way back for an atomic cell, a checked call or an attempt. It
// has the files, and each session from just before one of its own calls could change that.
type transaction struct {
	*Sandbox
	call  *passage
	began time.Time

	// files is where it began, and after where its work ended, if that has been asked.
	files, after *checkpoint.Checkpoint
	packageSet   wire.PackageSet
	pinned       bool

	own    sync.Mutex // guards the rest
	over   bool
	parked map[string]*parking
	// ended is what earlier cells left running in those sessions, which a rollback ends.
	ended map[string][]string
	// background is what was at work before it began, and is no call.
	background []busybody
	started    []int64 // the jobs that its calls began
	installs   bool
}

// busybody is a job, or something in a session, that may write files.
type busybody struct {
	job           int64
	session, what string
}

// newTransaction returns one whose passage must be joined. Once it has, the transaction must be ended.
func (s *Sandbox) newTransaction(call *passage) *transaction {
	call.tx = &transaction{Sandbox: s, call: call, began: time.Now(), parked: map[string]*parking{}, ended: map[string][]string{}}
	return call.tx
}

// transactionsOf yields those that a call is within, innermost first.
func transactionsOf(ctx context.Context) iter.Seq[*transaction] {
	return func(yield func(*transaction) bool) {
		for p := passageIn(ctx); p != nil; p = p.within {
			if p.tx != nil && !yield(p.tx) {
				return
			}
		}
	}
}

// update changes what own guards.
func (t *transaction) update(change func()) {
	t.own.Lock()
	defer t.own.Unlock()
	change()
}

// begin saves the files, and the passage's session if it has one.
func (t *transaction) begin(ctx context.Context, how saving) error {
	t.packageSet = t.packages.Current()
	// All in one pause: a job that wrote after the save, and ended before the survey, would go unnoticed.
	return t.cover(ctx, t.call.session, true, func() (err error) {
		if err := t.survey(ctx); err != nil {
			return err
		}
		if t.files = nil; how.auto {
			t.files, err = t.unchanged(ctx)
		}
		if t.files == nil && err == nil {
			t.files, err = t.save(ctx, how)
		}
		return err
	})
}

// cover parks a session, if one is named, and runs also in the same pause. If it is patient, it waits for a busy one.
func (t *transaction) cover(ctx context.Context, session string, patient bool, also func() error) error {
	missed, err := t.tryCover(ctx, session, also)
	if missed != "" && err == nil && patient {
		// A cell whose call was abandoned may still be ending. Any call on the session waits for that.
		if _, err = wire.ListVariables.Do(ctx, t.box.Conn(), wire.SessionParams{Session: session}); err == nil {
			missed, err = t.tryCover(ctx, session, also)
		}
	}
	if missed != "" && err == nil {
		return fault.New(fault.Conflict, "the cell was not run, as it could not be taken back: %s", missed).WithHint("run it without atomic, a check or an attempt")
	}
	return err
}

func (t *transaction) tryCover(ctx context.Context, session string, also func() error) (missed string, err error) {
	release, err := t.takeTurn(ctx)
	if err != nil {
		return "", err
	}
	defer release()
	if t.covers(session) { // by a call beside this one
		return "", nil
	}
	err = t.still(ctx, syscall.LOCK_SH, entry{}, func() error {
		if session == "" {
			return also()
		}
		state := t.park(wire.ParkParams{Sessions: []string{session}, Pinned: true})
		err := state.started()
		if err == nil {
			err = also()
		}
		sessions, parkErr := state.sessions()
		var ended []string
		for _, s := range sessions {
			missed, ended = s.Why, s.LeftBehind
		}
		if err = cmp.Or(err, parkErr); err != nil || missed != "" || !t.keep(session, state, ended) {
			state.discard()
		}
		return err
	})
	return missed, err
}

// covers reports whether there is no need to park a session.
func (t *transaction) covers(session string) (covered bool) {
	t.update(func() { covered = t.over || t.parked[session] != nil })
	return covered
}

func (t *transaction) keep(session string, state *parking, ended []string) (kept bool) {
	t.junction.watch(t.call, session)
	t.update(func() {
		if kept = !t.over; kept {
			t.parked[session], t.ended[session] = state, ended
			t.background = slices.DeleteFunc(t.background, func(b busybody) bool { return b.session == session })
		}
	})
	return kept
}

// prepare comes before each of its own calls.
func (t *transaction) prepare(ctx context.Context, call *passage) error {
	var sessions []string
	if call.changesSession {
		sessions = []string{call.session}
	} else if call.replaces != nil {
		list, err := wire.ListSessions.Do(ctx, t.box.Conn(), struct{}{})
		if err != nil {
			return err
		}
		for _, s := range list.Sessions {
			if call.replaces(s.Name) {
				sessions = append(sessions, s.Name)
			}
		}
	}
	for _, session := range slices.DeleteFunc(sessions, t.covers) {
		// What stops runaway work never waits for it, and is never refused.
		if err := t.cover(ctx, session, call.changesSession, func() error { return nil }); call.changesSession && err != nil {
			return err
		} else if err != nil {
			t.engine.notify("no rollback brings back session %q, which could not be saved before %s", session, call.method)
		}
	}
	return nil
}

// survey finds what may write files and is no call. Whatever starts later is a call's doing. All is paused.
func (t *transaction) survey(ctx context.Context) error {
	t.background = nil
	jobs, jobsErr := wire.ListJobs.Do(ctx, t.box.Conn(), struct{}{})
	for _, job := range jobs.Jobs {
		if job.Running {
			t.background = append(t.background, busybody{job: job.Job, what: fmt.Sprintf("job %d", job.Job)})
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
			t.background = append(t.background, busybody{what: fmt.Sprintf("session %q", session.Name)})
		} else if slices.ContainsFunc(session.LeftBehind, mayWrite) {
			t.background = append(t.background, busybody{session: session.Name, what: fmt.Sprintf("what session %q left running", session.Name)})
		}
	}
	return err
}

// mayWrite reports whether something left behind runs by itself. A library's pool of threads only serves cells.
func mayWrite(what string) bool {
	return strings.HasPrefix(what, "thread ") || strings.HasPrefix(what, "child process ")
}

// adoptJob says that a job does this call's work, as an app's does, so that what it writes may be rolled back.
func adoptJob(ctx context.Context, job int64) {
	for t := range transactionsOf(ctx) {
		t.update(func() {
			t.background = slices.DeleteFunc(t.background, func(b busybody) bool { return job != 0 && b.job == job })
		})
	}
}

// noteResult tells the transactions around a call what it has started or installed.
func noteResult(ctx context.Context, result any) {
	for t := range transactionsOf(ctx) {
		t.update(func() {
			switch r := result.(type) {
			case wire.Job:
				t.started = append(t.started, r.Job)
			case wire.Outcome:
				t.started = append(t.started, r.Job)
			case wire.InstallResult, wire.Restored:
				t.installs = true
			}
			t.started = slices.DeleteFunc(t.started, func(job int64) bool { return job == 0 })
		})
	}
}

// effects lists what its calls have done, beside writing files.
func (t *transaction) effects() (effects []wire.SideEffect) {
	t.update(func() {
		for _, job := range t.started {
			effects = append(effects, wire.SideEffect{Kind: "job", Target: wire.Text(fmt.Sprint(job)), ReversibleBy: wire.SignalJob.Name})
		}
		for _, session := range t.sessions() {
			effects = append(effects, wire.SideEffect{Kind: "python_session", Target: wire.Text(session), ReversibleBy: wire.RestoreState.Name})
		}
		for _, p := range t.packages.Current().Packages {
			if t.installs && !slices.Contains(t.packageSet.Packages, p) {
				effects = append(effects, wire.SideEffect{Kind: "package_install", Target: wire.Text(p.Name + "==" + p.Version), ReversibleBy: wire.RestoreState.Name})
			}
		}
	})
	return effects
}

// changes saves the present as the end of the work, and lists what differs from the start.
func (t *transaction) changes() ([]tree.Change, error) {
	release, err := t.takeTurn(t.life)
	if err != nil {
		return nil, err
	}
	defer release()
	if t.after, err = t.present(t.life, "after "+t.call.method); err != nil {
		return nil, err
	}
	changes, err := t.engine.compare(t.life, t.files, t.after)
	return tree.Leaves(changes), err
}

// pin keeps its checkpoint from retention, however many follow, until it ends.
func (t *transaction) pin() error {
	t.pinned = true
	return t.repin(func(ids []string) []string { return append(ids, t.files.ID) })
}

func (s *Sandbox) repin(change func(ids []string) []string) error {
	s.pinsMu.Lock()
	defer s.pinsMu.Unlock()
	s.pins = change(s.pins)
	encoded, _ := json.Marshal(s.pins) // they are strings
	return s.engine.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
		return tx.Exec(`UPDATE changes SET detail = json_set(detail, '$.pinned', json(?)) WHERE id = ?`, string(encoded), s.record.id)
	})
}

// end lets go of the way back.
func (t *transaction) end() {
	t.update(func() { t.over = true })
	for _, state := range t.parked {
		state.discard()
	}
	if t.pinned {
		// If this fails, the checkpoint is only kept for longer.
		_ = t.repin(func(ids []string) []string {
			i := slices.Index(ids, t.files.ID)
			return slices.Delete(ids, i, i+1)
		})
	}
}
