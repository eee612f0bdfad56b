package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/abridge"
	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/denial"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// run is one call of Run, or a Sandbox's place in the history.
type run struct {
	*sandbox
	*change
	env      policy.Environ
	redactor *strings.Replacer
	live     lock
	event    int64 // its RunStarted
	heeded   int64 // the last event that askedSignal has seen
	lost     error // why some output could not be written
	lasting  bool  // it is a Sandbox's whole life
	setup    Setup

	from     *checkpoint.Checkpoint // nil without checkpoints
	errand   *errand                // or nil
	unfollow func()
}

// Run confines one command in a sandbox of its own, between two checkpoints.
// If the command ran, there is a result, even if there is an error too.
func (e *Engine) Run(ctx context.Context, p policy.Policy, cmd Command) (*RunResult, error) {
	r, err := e.startRun(ctx, p, cmd)
	if err != nil {
		return nil, err
	}
	defer r.release()
	return r.finish(ctx, cmd, r.execute(ctx, cmd))
}

// startRun makes a sandbox and the first checkpoint. The caller must finish the run, and release it.
func (e *Engine) startRun(ctx context.Context, p policy.Policy, cmd Command) (*run, error) {
	if len(cmd.Argv) == 0 {
		return nil, fault.New(fault.Invalid, "no command to run")
	}
	go warmEncoders()
	box, away, held, err := e.enterForRun(ctx, p, &cmd)
	if err != nil {
		return nil, err
	}
	r := &run{sandbox: box, errand: away, change: &change{workspace: box.workspace, kind: KindRun}, redactor: p.Redactor(e.Host.Env)}
	if r.env, err = box.connect(); err != nil {
		err = box.Explain(err)
	} else {
		r.from, err = r.begin(ctx, cmd)
	}
	if held.release(); err == nil && away != nil {
		err = r.setOut(ctx)
	}
	if err != nil {
		r.release()
		return nil, err
	}
	box.Conn() // waits for an Early guest, while a signal still cancels
	box.net.follow(r)
	r.unfollow = r.follow(ctx, r.from)
	return r, nil
}

// warmEncoders has package json study a run's records while the guest starts, and not while it waits.
func warmEncoders() {
	_, _ = json.Marshal([]any{detail{}, RunStarted{}, &RunResult{}})
}

func (r *run) release() {
	if r.live.file != nil {
		r.live.discard()
	}
	_ = r.Close() // there is nothing more to be done about it
	r.errand.release()
}

// finish records how the command ended, and saves what it left.
func (r *run) finish(ctx context.Context, cmd Command, ran execution) (_ *RunResult, err error) {
	if r.errand != nil {
		ctx = context.WithoutCancel(ctx) // to give up now would be to lose all that it did
	}
	box, before := r.files(), r.from
	result, execErr := r.account(ctx, cmd, ran)
	r.unfollow()
	if errors.Is(execErr, wire.ErrLost) || ctx.Err() != nil {
		// Its row stays open, and the next use of the workspace saves what it left.
		return nil, cmp.Or(execErr, context.Cause(ctx), r.record(result))
	}
	appeared := sync.OnceValue(r.appeared)
	if before == nil && r.errand == nil {
		go appeared() // beside the record
	}
	if err = r.record(result); r.errand != nil {
		err = cmp.Or(r.comeBack(ctx), err)
	}
	if before == nil {
		_, reviewErr := box.review(ctx, r.id, appeared())
		err = cmp.Or(err, reviewErr)
	} else {
		var saveErr error
		// The summary is written there after the checkpoint, and would look like an edit made since.
		if rel, ok := policy.Below(box.workspace, cmd.ReportFile); ok {
			box.scope.Hidden = union(box.scope.Hidden, []string{rel})
		}
		result.Unsaved = r.Writable
		result.Changes, saveErr = r.end(ctx, before)
		err = cmp.Or(saveErr, err)
	}
	if execErr != nil {
		return nil, execErr
	}
	return result, cmp.Or(err, r.lost)
}

// announce tells the user what is not as they asked.
func (s *sandbox) announce() {
	e := s.engine
	for _, notice := range s.View().Notices {
		e.notify("%s", notice)
	}
	enforced := s.Enforced()
	for i, m := range []driver.Mechanism{enforced.Memory, enforced.CPUs, enforced.Pids} {
		if asked := i < 2 || s.policy.Limits.Pids != policy.DefaultPids; asked && m.Weakness != "" {
			e.notify("no cgroup here, so the %s limit is kept by %s: %s", []string{"memory", "CPU", "process"}[i], m.By, m.Weakness)
		}
	}
}

// begin records the start.
func (r *run) begin(ctx context.Context, cmd Command) (*checkpoint.Checkpoint, error) {
	e := r.engine
	r.announce()
	for _, arg := range cmd.Argv {
		if arg = r.redactor.Replace(arg); len(arg) > abridge.MaxArgument {
			arg = strings.ToValidUTF8(arg[:abridge.MaxArgument], "") + "…"
		}
		r.Argv = append(r.Argv, arg)
	}
	r.setUp(cmd)
	r.Writable, r.Guarded, r.Bare = r.View().WritableElsewhere(), r.View().Guarded(), r.policy.Bare != nil
	if r.isApart() {
		r.Guarded, r.Audited = nil, true // its command writes to no folder of the host's workspace
	}
	if cmd.NoCheckpoint {
		return nil, e.db.Write(eventlog.Logged, r.open)
	}
	before, err := r.files().save(ctx, "before a run", func(tx *eventlog.Tx, cp *checkpoint.Checkpoint) error {
		r.before = cp.ID
		return r.open(tx)
	})
	if fault.Is(err, fault.TooLarge) || fault.Is(err, fault.NoSpace) {
		return nil, fault.New(fault.From(err).Code, "%w", err).WithHint("%s; or run with --no-checkpoint", fault.From(err).Hint)
	} else if err == nil {
		e.warnUnreadable(before)
	}
	return before, err
}

func (r *run) open(tx *eventlog.Tx) (err error) {
	workspace := r.sandbox.workspace
	if r.before != "" {
		others, err := r.engine.liveRuns(tx, workspace)
		if err != nil {
			return err
		}
		if len(others) > 0 {
			r.Doubt = doubtOverlap
		}
	}
	if err := r.insert(tx); err != nil {
		return err
	}
	if !r.isApart() {
		if err := remember(tx, workspace, r.View().Found); err != nil {
			return err
		}
	}
	if r.live.file != nil {
		r.live.discard() // of a transaction that failed
	}
	if r.live, err = r.engine.lockRun(r.id, syscall.LOCK_EX); err != nil {
		return err
	}
	event, argv := EventRunStarted, r.Argv
	if r.lasting {
		event, argv = EventSandboxOpened, nil
	}
	r.event, err = tx.Append(workspace, event, RunStarted{
		Run: r.id, Argv: argv, Dir: wire.Text(r.View().Dir), Env: r.env.Names(), Network: r.policy.Network, Reach: r.policy.Reach,
		Limits: r.policy.Limits, Writable: r.Writable, Enforced: r.Enforced(), Before: r.before, GuestPID: r.guestPID(),
		Setup: r.describeSetup(),
	})
	return err
}

func overlap(a, b string) bool { return policy.Within(a, b) || policy.Within(b, a) }

// liveRuns returns the runs in progress that can write in the workspace.
func (e *Engine) liveRuns(tx *eventlog.Tx, workspace string) ([]*change, error) {
	runs, err := queryChanges(tx, isOpen+` AND kind = ?`, KindRun)
	overlaps := func(dir string) bool { return overlap(dir, workspace) }
	return slices.DeleteFunc(runs, func(c *change) bool {
		return (c.Bare || !overlaps(c.workspace)) && !slices.ContainsFunc(c.Writable, overlaps) || !e.alive(c)
	}), err
}

// execution is how one command of a run ended.
type execution struct {
	wire.ExecResult
	err            error
	job            *Job
	started, ended time.Time
}

func (r *run) execute(ctx context.Context, cmd Command) execution {
	ran := execution{job: &Job{Stopped: make(chan struct{}, 1), sandbox: r.sandbox, id: r.id, started: make(chan struct{})}, started: time.Now()}
	if r.before != "" {
		ran.job.output = newTranscript()
		defer r.showOutput(ran.job, cmd)()
	}
	defer r.heed(ran.job.halt)()
	cmd.Argv = r.net.keys.concealAll(cmd.Argv)
	ran.ExecResult, ran.err = ran.job.run(ctx, cmd, r.env)
	ran.ended = time.Now()
	return ran
}

// account ends the run's connections, and always returns a result to record.
func (r *run) account(ctx context.Context, cmd Command, ran execution) (*RunResult, error) {
	job, outcome, started, err := ran.job, ran.ExecResult, ran.started, ran.err
	result := &RunResult{Run: r.id, ExecResult: outcome, Duration: ran.ended.Sub(started)}
	r.net.drain(ctx)
	r.net.close()
	if err != nil {
		err = r.explainLaunch(r.Explain(err), cmd.Argv[0])
		result.Error = r.redactor.Replace(err.Error())
		return result, err
	}
	r.transcribe(result, cmd, job.output)
	usage := r.Usage()
	result.OutOfMemory, result.OutOfPids = result.OutOfMemory || usage.OOMKills > 0, result.OutOfPids || usage.ForksRefused > 0
	for _, d := range denial.OfCommand(r.View(), r.policy.Network, outcome.Bumped, outcome.ExitCode != 0, job.messages.String()) {
		result.Denials = append(result.Denials, Denial{r.id, d.Target, d.Reason, d.Remedy, d.Guess})
	}
	result.Bumped = nil
	result.Refused = r.net.traffic.refused(started, time.Now())
	if r.lost = job.lost; cmd.Terminal != nil && outcome.StdinRead > 0 {
		r.Doubt = doubtTyped
	}
	if unread := job.fed.Load() - outcome.StdinRead; cmd.Terminal != nil && unread > 0 {
		r.engine.notify("the command did not read the last %d keys that were typed; if they were for your shell, type them again", unread)
	}
	for _, name := range r.View().StagedEmpty() {
		name = r.View().Short(name)
		r.engine.notify("warning: git has taken in the hidden %s as an empty file, so a checkout or reset would erase the real one; "+
			"run git rm --cached %s, and ignore it", name, printable.Argument(name))
	}
	return result, nil
}

// record logs how the command ended.
func (r *run) record(result *RunResult) error {
	return r.engine.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
		for _, d := range result.Denials {
			d.Target, d.Reason, d.Remedy = r.redactor.Replace(d.Target), r.redactor.Replace(d.Reason), r.redactor.Replace(d.Remedy)
			if _, err := tx.Append(r.sandbox.workspace, EventDenied, d); err != nil {
				return err
			}
		}
		if _, err := tx.Append(r.sandbox.workspace, EventRunFinished, result); err != nil || r.before != "" {
			return err
		}
		if r.isApart() || r.Bare && !slices.ContainsFunc(r.Writable, func(dir string) bool { return overlap(dir, r.sandbox.workspace) }) {
			return r.remove(tx)
		}
		// The last of these is kept, for an undo to say that it reaches past one.
		r.state, r.Guarded = stateUnsaved, nil
		return cmp.Or(tx.Exec(`DELETE FROM changes WHERE workspace = ? AND state = ?`, r.sandbox.workspace, stateUnsaved), r.update(tx))
	})
}

// end saves what the command left.
func (r *run) end(ctx context.Context, before *checkpoint.Checkpoint) (*tree.Summary, error) {
	e, workspace := r.engine, r.sandbox.workspace
	held, _, err := e.lockWorkspace(ctx, workspace, syscall.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer held.release()
	if r.overlapped() {
		r.Doubt = cmp.Or(r.Doubt, doubtOverlap)
	}
	summary, err := r.files().conclude(ctx, r.change, before, r.appeared(), EventRunChanged)
	if err != nil && r.state == stateOpen {
		r.Doubt, r.Audited = doubtUnsaved, true
		_ = e.db.Write(eventlog.Logged, r.update) // or it counts as cut off
	}
	if err != nil {
		return nil, fmt.Errorf("save the workspace after the run: %w", err)
	}
	if err := e.tidy(ctx, r.policy, workspace); err != nil {
		e.notify("could not thin out old checkpoints: %v", err)
	}
	return summary, nil
}

// overlapped reports whether anything else has begun in the workspace since the run did. In doubt it says yes.
func (r *run) overlapped() (found bool) {
	return r.engine.db.Read(func(tx *eventlog.Tx) error {
		return tx.Query(`SELECT DISTINCT workspace FROM events WHERE id > ? AND type IN (?, ?, ?)`, func(row eventlog.Row) error {
			found = found || overlap(row.Text(0), r.sandbox.workspace)
			return nil
		}, r.event, EventRunStarted, EventRewindStarted, EventSandboxOpened)
	}) != nil || found
}

// conclude makes a run's second checkpoint, looks over what it wrote, and closes its row.
func (s *sandbox) conclude(ctx context.Context, run *change, before *checkpoint.Checkpoint, appeared []string, event string) (*tree.Summary, error) {
	e, label := s.engine, fmt.Sprintf("after run %d", run.id)
	// First what needs no checkpoint: a command could make that fail on purpose.
	reported, reviewErr := s.review(ctx, run.id, appeared)
	reported = append(reported, run.Reported...)
	after, err := s.save(ctx, label, run.reach)
	if err != nil {
		return nil, err
	}
	changes, gaps, err := e.compareWithGaps(ctx, before, after)
	if err != nil {
		return nil, err
	}
	e.warnGaps(run, gaps)
	_, err = s.review(ctx, run.id, s.suspects(changes), reported...)
	reviewErr = cmp.Or(reviewErr, err)

	summary := tree.Summarize(changes)
	if run.after, run.state, run.Guarded = after.ID, stateDone, nil; summary.Total() == 0 {
		run.state = stateUnchanged
	}
	// If power fails before this is on disk, the run is closed again as a lost one.
	return &summary, cmp.Or(e.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
		_, err := tx.Append(s.workspace, event, RunChanged{run.id, after.ID, summary})
		return cmp.Or(err, run.update(tx))
	}), reviewErr)
}
