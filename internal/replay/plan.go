package replay

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/timeline"
)

// MaxSteps bounds a replay. Calls that only read do not count.
const MaxSteps = 10_000

// Range selects steps: a workspace's, a gateway's sandbox's, or those of the run or sandbox with a number.
type Range struct {
	Workspace, Sandbox string
	Run                int64
	// From and To are steps, both included. Without From, a workspace's range begins
	// after the last change from outside, and a sandbox's at its start.
	From, To int64
	// Ignore names the files that are not compared, beside those that differ whenever they are written.
	Ignore policy.Patterns
}

// Plan is the steps to replay.
type Plan struct {
	Steps []*timeline.Step
	// Notes say why it begins where it does.
	Notes []string

	engine  *engine.Engine
	db      *eventlog.DB
	ignore  policy.Patterns
	origins map[int64]*origin // by run
	// empty says that the first step was the first in a scratch workspace, whose checkpoints have gone with it.
	empty bool
}

// origin is how a run or a sandbox began.
type origin struct {
	engine.RunStarted
	workspace string
	event     int64
}

// path is where it saw its workspace.
func (o *origin) path() string { return cmp.Or(string(o.Path), o.workspace) }

// List returns the last steps up to a range's end, whether or not they could be replayed.
func List(ctx context.Context, e *engine.Engine, r Range) ([]*timeline.Step, error) {
	db, err := e.Log()
	if err != nil {
		return nil, err
	}
	q := timeline.Query{Workspace: r.Workspace, Sandbox: r.Sandbox, Run: r.Run, After: max(r.From-1, 0), Last: MaxSteps + 1}
	q.Keep = func(s *timeline.Step) bool { return s.Kind != timeline.Look }
	if r.To != 0 {
		q.Before = r.To + 1
	}
	if r.Run != 0 {
		origins, err := findOrigins(ctx, db, map[int64]bool{r.Run: true})
		if err != nil {
			return nil, err
		} else if origins[r.Run] == nil {
			return nil, fault.New(fault.NotFound, "the log has no run or sandbox %d", r.Run).WithHint("redoubt log --all shows their numbers")
		}
		q.Workspace, q.After = origins[r.Run].workspace, max(q.After, origins[r.Run].event-1)
	}
	steps, err := timeline.Read(ctx, db, q)
	for _, id := range []int64{r.From, r.To} {
		if err == nil && id != 0 && len(steps) <= MaxSteps && !slices.ContainsFunc(steps, func(s *timeline.Step) bool { return s.ID == id }) {
			err = fault.New(fault.NotFound, "there is no step %d here", id).WithHint("redoubt replay --list shows the steps' numbers")
		}
	}
	return steps, err
}

// NewPlan finds a range's steps, and the checkpoint that they began from.
func NewPlan(ctx context.Context, e *engine.Engine, r Range) (p *Plan, err error) {
	if r.To != 0 && r.From > r.To {
		return nil, fault.New(fault.Invalid, "step %d comes after step %d", r.From, r.To).WithHint("give the earlier as --from")
	}
	p = &Plan{engine: e, ignore: slices.Concat(r.Ignore, unstable())}
	if p.Steps, err = List(ctx, e, r); err != nil {
		return nil, err
	}
	p.db, _ = e.Log() // List has opened it
	runs := map[int64]bool{}
	for _, s := range p.Steps {
		runs[s.Run] = true
	}
	if delete(runs, 0); len(runs) == 0 {
		return nil, fault.New(fault.NotFound, "nothing has been run in %s", cmp.Or(r.Sandbox, r.Workspace, "that sandbox")).
			WithHint("name another folder with --workspace, or a sandbox with --sandbox")
	}
	if p.origins, err = findOrigins(ctx, p.db, runs); err != nil {
		return nil, err
	}
	start := 0
	if r.From == 0 && r.Workspace != "" {
		if start, err = p.sinceOutside(ctx); err != nil {
			return nil, err
		}
	}
	if len(p.Steps)-start > MaxSteps {
		return nil, fault.New(fault.TooLarge, "that is more than %d steps", MaxSteps).WithHint("narrow it with --from and --to")
	}
	return p, p.begin(start, r.From != 0)
}

// sinceOutside returns the first step since the files were last changed from outside. A sandbox's cells need
// those before them, so it goes back to that sandbox's first step.
func (p *Plan) sinceOutside(ctx context.Context) (start int, err error) {
	next, ran := -1, false
	for i, s := range slices.Backward(p.Steps) {
		if s.Before == "" {
			continue
		}
		if ran {
			paths, err := p.changedBetween(ctx, i, p.Steps[next])
			if err != nil {
				return 0, err
			} else if len(paths) > 0 {
				start = next
				p.Notes = append(p.Notes, fmt.Sprintf("%s changed from outside before step %d", some(paths), p.Steps[next].ID))
				break
			}
		}
		next, ran = i, ran || s.Run != 0
	}
	for i := len(p.Steps) - 1; i >= start; i-- {
		if s := p.Steps[i]; usesPython(s) {
			first := slices.IndexFunc(p.Steps, func(other *timeline.Step) bool { return actor(other) == actor(s) })
			if first < start && slices.ContainsFunc(p.Steps[first:start], func(other *timeline.Step) bool { return actor(other) == actor(s) && usesPython(other) }) {
				start, p.Notes = first, nil // the replay tells of those changes as it meets them
			}
		}
	}
	return start, nil
}

func usesPython(s *timeline.Step) bool {
	return s.Kind == timeline.Cell || strings.HasPrefix(s.Method, "python.")
}

// actor names a step's lasting sandbox, or is empty.
func actor(s *timeline.Step) string {
	if s.Call == 0 {
		return ""
	}
	return cmp.Or(s.Sandbox, strconv.FormatInt(s.Run, 10))
}

// begin drops the steps before start and, unless that was named, those whose checkpoints are gone.
func (p *Plan) begin(start int, named bool) error {
	steps := p.Steps[start:]
	first := slices.IndexFunc(steps, func(s *timeline.Step) bool { return s.Before != "" })
	kept := slices.IndexFunc(steps, func(s *timeline.Step) bool { return p.engine.Recorded(s.Workspace, s.Before) != nil })
	switch o := p.origins[steps[0].Run]; {
	case kept >= 0 && kept == first:
	case o != nil && o.Scratch && start == 0 && !named:
		p.empty = true
	case first < 0:
		return fault.New(fault.NotFound, "those steps had no checkpoints, so there is none to begin from").
			WithHint("leave --no-checkpoint out, and auto_checkpoint on, for work that you may want to replay")
	case kept < 0:
		return fault.New(fault.NotFound, "the checkpoints of those steps have been dropped").WithHint("checkpoints.keepRuns and keepDays, in the policy file, keep more")
	case named:
		return fault.New(fault.NotFound, "the checkpoint from before step %d has been dropped", steps[0].ID).WithHint("the next that has one is step %d", steps[kept].ID)
	default:
		p.Notes = append(p.Notes, fmt.Sprintf("the steps before %d are left out, as their checkpoints have been dropped", steps[kept].ID))
		steps = steps[kept:]
	}
	p.Steps = steps
	return nil
}

// findOrigins returns those that the log has.
func findOrigins(ctx context.Context, db *eventlog.DB, runs map[int64]bool) (map[int64]*origin, error) {
	found := map[int64]*origin{}
	_, err := db.Find(ctx, eventlog.Search{Match: func(k eventlog.Kind) bool {
		return k.Type == engine.EventRunStarted || k.Type == engine.EventSandboxOpened
	}}, func(event eventlog.Event) bool {
		if o := (&origin{workspace: event.Workspace, event: event.ID}); json.Unmarshal(event.Data, &o.RunStarted) == nil && runs[o.Run] {
			found[o.Run] = o
		}
		return len(found) < len(runs)
	})
	return found, err
}

func some(names []string) string {
	const few = 5
	if len(names) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
	}
	return strings.Join(names, ", ")
}
