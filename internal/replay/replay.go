// Package replay does recorded steps again, in forks of the checkpoint that they began from, and
// compares each with its record. It never writes to the workspace that they were recorded in.
//
//	plan, err := replay.NewPlan(ctx, e, replay.Range{Workspace: dir})
//	results, err := plan.Run(ctx, replay.Options{Policy: p})
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/timeline"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// Options says how to replay.
type Options struct {
	// Policy has the network and the variables. Each recorded policy adds its files and limits.
	Policy policy.Policy
	// IgnoreOutput matches the passages of output that may differ.
	IgnoreOutput []*regexp.Regexp
	// Inputs stand in, by step, for those that the log lacks.
	Inputs map[int64][]byte
	// KeepGoing goes on after a divergence, from the recorded files.
	KeepGoing bool
	// Keep, if set, opens the sandbox of the last step, which is then left open. The checkpoint is nil for an empty workspace.
	Keep func(ctx context.Context, p policy.Policy, python string, of *checkpoint.Checkpoint) (*engine.Sandbox, error)
	// Report, if set, is given each result once it is final.
	Report func(*Result)
}

// What came of a step.
const (
	Same     = "same"
	Diverged = "diverged"
	// NotReplayed is a step that cannot be. The next goes on from the recorded files.
	NotReplayed = "not_replayed"
)

// Result is what came of one step. Its texts came from a sandbox.
type Result struct {
	Step    int64  `json:"step"`
	Kind    string `json:"kind"`
	Title   string `json:"title"`
	Outcome string `json:"outcome"`
	// Differs names what did: exit status, check, stdout, stderr, value, images, tables, displays or files.
	Differs []string `json:"differs,omitempty"`
	Diff    string   `json:"diff,omitempty"`
	// Notes say why it was not replayed, what was not compared, and what may explain a divergence.
	Notes []string `json:"notes,omitempty"`

	index int // in the plan
}

func (r *Result) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

func (r *Result) diverge(what, diff string) {
	r.Outcome, r.Differs, r.Diff = Diverged, append(r.Differs, what), r.Diff+diff
}

type replayer struct {
	*Plan
	Options
	masker masker

	stages  map[string]*stage
	lastUse map[string]int
	kept    string // the name of the stage that Keep opens
	on      *stage // that of the last step which had one
	// files is what the workspace has by now, for a step whose own checkpoint is gone. It is nil while that is empty.
	files *checkpoint.Checkpoint

	attempts []*attempt // open ones, outermost first
	// held are results that wait until the files are compared: a call's are saved only as the next begins.
	held, results []*Result
	previous      int // the last step that had a checkpoint, or -1
	diverged      bool
}

// Run replays the steps, up to the first that diverges.
func (p *Plan) Run(ctx context.Context, o Options) (_ []*Result, err error) {
	r := &replayer{Plan: p, Options: o, masker: newMasker(o.IgnoreOutput), stages: map[string]*stage{}, lastUse: map[string]int{}, previous: -1}
	for id := range o.Inputs {
		if !slices.ContainsFunc(p.Steps, func(s *timeline.Step) bool { return s.ID == id }) {
			return nil, fault.New(fault.NotFound, "step %d is given an input, and is not among those to replay", id).WithHint("redoubt replay --list shows the steps' numbers")
		}
	}
	var last *timeline.Step
	for i, s := range p.Steps {
		if name := p.stageName(s); name != "" {
			if r.lastUse[name], last = i, s; o.Keep != nil {
				r.kept = name
			}
		}
		if r.files == nil && !p.empty {
			r.files = p.engine.Recorded(s.Workspace, s.Before)
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		for _, a := range r.attempts {
			<-a.ended
		}
		r.attempts = nil
		err = errors.Join(err, r.closeStages(len(p.Steps)))
	}()
	for i := 0; err == nil && i < len(p.Steps) && !r.stopped(); i++ {
		err = cmp.Or(r.advance(ctx, i), context.Cause(ctx))
	}
	if err == nil {
		err = r.endAttempts(ctx, nil)
	}
	if err == nil {
		err = r.settle(ctx)
	}
	if err == nil && o.Keep != nil && last != nil && !r.stopped() {
		_, err = r.enter(ctx, last, r.files)
	}
	return r.results, err
}

func (r *replayer) stopped() bool { return r.diverged && !r.KeepGoing }

func (r *replayer) last() *Result { return r.held[len(r.held)-1] }

func (r *replayer) hold(i int) *Result {
	s := r.Steps[i]
	r.held = append(r.held, &Result{Step: s.ID, Kind: s.Kind, Title: s.Title, Outcome: Same, index: i})
	return r.last()
}

// advance does one step, and concludes those before it.
func (r *replayer) advance(ctx context.Context, i int) error {
	s := r.Steps[i]
	if err := r.endAttempts(ctx, s); err != nil {
		return err
	}
	if s.Before != "" || s.Call == 0 || r.stages[r.stageName(s)] != r.on {
		if err := r.settle(ctx); err != nil {
			return err
		}
	}
	if r.stopped() {
		return nil
	}
	result := r.hold(i)
	if s.Before != "" {
		if err := r.noteOutside(ctx, s, result); err != nil {
			return err
		}
		r.previous, r.files = i, cmp.Or(r.engine.Recorded(s.Workspace, s.Before), r.files)
	}
	if s.Run == 0 { // from the command line: its result follows from checkpoints alone
		if s.Kind == timeline.Restore && r.engine.Recorded(s.Workspace, s.After) == nil {
			result.Outcome = NotReplayed
			result.note("its checkpoints have been dropped")
		}
		return nil
	}
	obstacle := r.obstacle(s)
	if obstacle == "" {
		st, err := r.enter(ctx, s, r.files)
		if err = cmp.Or(err, r.closeStages(i)); err != nil {
			return fmt.Errorf("make a sandbox for step %d: %w", s.ID, err)
		}
		if obstacle, err = r.perform(ctx, i, st); err != nil {
			return fmt.Errorf("replay step %d: %w", s.ID, err)
		}
	}
	if obstacle != "" {
		result.Outcome = NotReplayed
		result.note("%s", obstacle)
	}
	if result.Outcome == Diverged {
		return r.settle(ctx)
	}
	return nil
}

func (r *replayer) noteOutside(ctx context.Context, s *timeline.Step, result *Result) error {
	if r.previous < 0 {
		return nil
	}
	paths, err := r.changedBetween(ctx, r.previous, s)
	if len(paths) > 0 {
		result.note("before it, %s changed from outside or in the background, and is taken from the record", some(paths))
	}
	return err
}

// enter returns a step's stage, with those files.
func (r *replayer) enter(ctx context.Context, s *timeline.Step, files *checkpoint.Checkpoint) (st *stage, err error) {
	name := r.stageName(s)
	if st = r.stages[name]; st == nil {
		if st, err = r.open(ctx, r.origins[s.Run], files, name == r.kept); err != nil {
			return nil, err
		}
		r.stages[name] = st
	} else if s.Before == "" && st == r.on && len(r.held) > 1 {
		return st, nil // it goes on from the step before, whose job may be writing
	}
	r.on = st
	now, err := st.Present(ctx)
	if err != nil || files == nil {
		return st, err
	}
	if changes, err := r.differences(ctx, now, files); err != nil || len(changes) == 0 {
		return st, err
	}
	return st, st.Become(ctx, files)
}

// closeStages closes those that no step from that one on needs.
func (r *replayer) closeStages(from int) (err error) {
	for name, st := range r.stages {
		if r.lastUse[name] < from && name != r.kept && !slices.ContainsFunc(r.attempts, func(a *attempt) bool { return a.stage == st }) {
			err = errors.Join(err, st.Close())
			delete(r.stages, name)
		}
	}
	return err
}

// settle compares the files that the held steps have left, and reports those steps.
func (r *replayer) settle(ctx context.Context) error {
	if len(r.held) == 0 {
		return nil
	}
	first := r.held[0]
	s := r.Steps[first.index]
	recorded := r.engine.Recorded(s.Workspace, s.After)
	if s.Run != 0 && first.Outcome != NotReplayed {
		if err := r.compareFiles(ctx, first, recorded); err != nil {
			return err
		}
	} else if recorded != nil {
		r.files = recorded
	}
	for _, result := range r.held {
		if result.Outcome == Diverged {
			r.explain(result)
			r.diverged = true
		}
		if r.results = append(r.results, result); r.Report != nil {
			r.Report(result)
		}
	}
	r.held = nil
	return nil
}

func (r *replayer) compareFiles(ctx context.Context, result *Result, recorded *checkpoint.Checkpoint) (err error) {
	s := r.Steps[result.index]
	if r.files, err = r.on.Present(ctx); err != nil {
		return fmt.Errorf("save the files after step %d: %w", s.ID, err)
	}
	switch {
	case recorded == nil && s.After != "":
		result.note("its files are not compared, as its checkpoint has been dropped")
	case recorded == nil && s.Attempt == 0 && (s.Before != "" || s.Call == 0):
		result.note("its files are not compared, as no checkpoint was made after it")
	}
	if recorded == nil {
		return nil
	}
	late, err := r.changedLate(ctx, result.index)
	changes, changesErr := r.differences(ctx, recorded, r.files)
	if err = cmp.Or(err, changesErr); err != nil {
		return err
	}
	var passed []string
	slices.Sort(late)
	changes = slices.DeleteFunc(changes, func(c tree.Change) bool {
		if _, found := slices.BinarySearch(late, c.Path); found {
			passed = append(passed, c.Path)
			return true
		}
		return false
	})
	if len(passed) > 0 {
		result.note("%s changed after it had ended, and is not compared", some(passed))
	}
	if len(changes) > 0 {
		diff, err := r.patchOf(ctx, r.on.policy, recorded, changes)
		result.diverge("files", "# files: a is as recorded, and b as replayed\n"+diff)
		if r.KeepGoing {
			r.files = recorded
		}
		return err
	}
	return nil
}

// explain adds how the replay's sandbox is known to differ from the recorded one.
func (r *replayer) explain(result *Result) {
	s := r.Steps[result.index]
	o, st := r.origins[s.Run], r.stages[r.stageName(s)]
	if o.Network != policy.NetNone && r.Policy.Network == policy.NetNone {
		result.note("it had a network, and the replay has none; --net or --allow gives one")
	} else if unset := slices.DeleteFunc(slices.Clone(o.Env), func(name string) bool { return slices.Contains(st.EnvNames(), name) }); len(unset) > 0 {
		result.note("it had %s, whose values the log does not keep; --env gives one", some(unset))
	}
	if cp := r.engine.Recorded(s.Workspace, s.Before); cp != nil {
		if named := slices.DeleteFunc(cp.Hidden, func(name string) bool { return !strings.Contains(result.Diff, path.Base(name)) }); len(named) > 0 {
			result.note("no checkpoint holds the hidden %s, so a replay lacks it", some(named))
		}
	}
	for _, earlier := range slices.Backward(r.results) {
		if was := r.Steps[earlier.index]; earlier.Outcome == NotReplayed && was.Run == s.Run && (was.Kind == timeline.Command || usesPython(was)) {
			result.note("it may need more of step %d, which was not replayed, than its files", earlier.Step)
			break
		}
	}
	if len(o.Writable) > 0 {
		result.note("it could write to %s, which a replay can only read", some(o.Writable))
	}
	for _, other := range r.Steps {
		if other != s && other.Kind != timeline.Attempt && s.Kind != timeline.Attempt && other.ID < s.End && s.ID < other.End {
			result.note("it ran beside step %d, and a replay does one step at a time", other.ID)
			break
		}
	}
}
