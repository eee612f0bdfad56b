package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// errFilesStay ends a rollback that needed only the variables.
var errFilesStay = errors.New("no file is to be restored")

// crowded refuses a rollback that could take back what others wrote.
type crowded struct {
	files, writers []string
	checkpoint     string
}

func (c *crowded) Error() string {
	return fmt.Sprintf("%s changed, perhaps by %s; checkpoint %s has the files as they were",
		printable.List(c.files, 5), strings.Join(printable.First(c.writers, 5), " or "), c.checkpoint)
}

// sessions names those that it covers. The caller holds own, or the transaction is over.
func (t *transaction) sessions() []string { return slices.Sorted(maps.Keys(t.parked)) }

// rollBack outlasts its call, which may have been interrupted. It touches no session that its calls did not.
func (t *transaction) rollBack() (*Outcome, error) {
	var started []int64
	t.update(func() { t.over, started = true, slices.Clone(t.started) })
	// Close gives calls a moment, and then takes the turn for good.
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	defer context.AfterFunc(t.life, func() { time.AfterFunc(callPatience, func() { cancel(context.Cause(t.life)) }) })()
	release, err := t.takeTurn(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	admit, _ := t.exclude(true) // which then refuses nothing
	defer admit()
	for _, job := range started { // first, as nothing is killed during a pause
		// It fails only for one that has ended, and been forgotten.
		_, _ = wire.SignalJob.Do(ctx, t.box.Conn(), wire.SignalJobParams{Job: job, Signal: int(syscall.SIGKILL)})
	}
	o, err := t.restore(ctx, nil)
	if crowd, ok := errors.AsType[*crowded](err); ok && t.ownsPaths(ctx) {
		if o, err = t.restore(ctx, t.call.paths); err != nil {
			return nil, crowd
		}
		if left := slices.DeleteFunc(crowd.files, func(name string) bool { return slices.Contains(t.call.paths, name) }); len(left) > 0 {
			o.Warnings = append(o.Warnings, fmt.Sprintf("left alone, as perhaps the work of %s: %s", strings.Join(printable.First(crowd.writers, 5), " or "), printable.List(left, 5)))
		}
	}
	return o, err
}

// restore goes back, in all files or only in some that are known to be its own.
func (t *transaction) restore(ctx context.Context, only []string) (*Outcome, error) {
	var resuming []*staged[wire.Resumed]
	defer func() {
		for _, r := range resuming {
			r.abandon()
		}
	}()
	// To the transactions beside this one, a rollback is a writer like any other.
	writing := &passage{method: wire.RestoreState.Name, writes: true, within: t.call}
	_ = t.junction.enter(ctx, writing, 0) // with no session, it waits for nothing
	defer t.junction.leave(writing)
	rest := func(ctx context.Context) error { return t.restoreRest(ctx, resuming) }
	var planned *Outcome
	_, err := t.restoreFiles(ctx, t.files, restoring{
		RewindOptions: RewindOptions{Paths: only},
		present: saving{paused: func(context.Context) error {
			for _, session := range t.sessions() {
				resuming = append(resuming, stage(t.Sandbox, wire.Resume, wire.StateParams{ID: t.parked[session].id}))
			}
			return nil
		}},
		veto: func(o *Outcome) error {
			planned = o
			others, err := t.check(ctx, o, only)
			for _, r := range resuming {
				err = cmp.Or(err, r.started())
			}
			// Beside others, not even a file's time is put back.
			if err == nil && (others || t.saved.Load().Root == t.files.Root) {
				return cmp.Or(rest(context.WithoutCancel(ctx)), errFilesStay)
			}
			return err
		},
		applied: rest,
	})
	if errors.Is(err, errFilesStay) {
		err = nil
	}
	return planned, err
}

// restoreRest sees to packages and sessions, once the files are back. All is paused.
func (t *transaction) restoreRest(ctx context.Context, resuming []*staged[wire.Resumed]) error {
	var installs bool
	t.update(func() { installs = t.installs })
	if installs {
		if err := t.packages.Select(ctx, t.packageSet); err != nil {
			return fmt.Errorf("the files are as before, but not the packages or the variables: %w", err)
		}
	}
	for _, r := range resuming {
		resumed, err := r.proceed()
		for _, m := range resumed.Sessions {
			if m.Missed != "" {
				err = errors.New(remark(m.Missed))
			}
		}
		if err != nil {
			return fmt.Errorf("the files are as before, but not the variables: %w", err)
		}
	}
	return nil
}

// check refuses a rollback that could take back more than its own calls did. Nothing says
// who wrote a file, so any change counts if there were others who could have made it.
func (t *transaction) check(ctx context.Context, o *Outcome, only []string) (others bool, err error) {
	writers, replaced := t.junction.met(t.call)
	if replaced != "" {
		return true, fmt.Errorf("%s ran meanwhile, and would be taken back too", replaced)
	}
	var files []string
	for _, f := range o.Files {
		files = append(files, string(f.Path))
	}
	if len(only) > 0 {
		since, err := t.engine.compare(ctx, t.after, t.saved.Load())
		if err == nil && (!slices.Equal(union(files, nil), union(only, nil)) || slices.ContainsFunc(since, changesAny(only))) {
			err = errors.New("they have changed again")
		}
		return false, err
	}
	for i, method := range writers {
		writers[i] = "a call of " + method
	}
	runs, err := t.engine.changes(`workspace = ? AND kind = ? AND id != ? AND (state = ? OR started > ?)`,
		t.box.workspace, KindRun, t.record.id, stateOpen, t.began.UnixNano())
	if len(runs) > 0 {
		writers = append(writers, "another sandbox in this workspace")
	}
	t.update(func() {
		for _, b := range t.background {
			writers = append(writers, b.what)
		}
	})
	if writers = union(writers, nil); len(writers) == 0 || len(files) == 0 || err != nil {
		return len(writers) > 0, err
	}
	return true, &crowded{files, writers, t.files.ID}
}

func changesAny(paths []string) func(tree.Change) bool {
	return func(c tree.Change) bool { return slices.Contains(paths, c.Path) }
}

// ownsPaths reports whether its work named its files, changed those, and met no call that named them too.
func (t *transaction) ownsPaths(ctx context.Context) bool {
	if len(t.call.paths) == 0 || t.after == nil || t.junction.contested(t.call) {
		return false
	}
	changes, err := t.engine.compare(ctx, t.files, t.after)
	return err == nil && slices.ContainsFunc(changes, changesAny(t.call.paths))
}

// losses says what a rollback ended, and does not bring back.
func (t *transaction) losses() (lost []string) {
	for _, session := range t.sessions() {
		if ended := t.ended[session]; len(ended) > 0 {
			lost = append(lost, fmt.Sprintf("session %q was rolled back without: %s", session, strings.Join(ended, ", ")))
		}
	}
	return lost
}
