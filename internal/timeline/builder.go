package timeline

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// The types of the events that steps are made of. Package engine writes all but the last.
const (
	runStarted     = "run.started"
	runFinished    = "run.finished"
	runChanged     = "run.changed"
	runLost        = "run.lost"
	runDenied      = "run.denied"
	runAlarm       = "run.alarm"
	networkDenied  = "network.denied"
	tried          = "trace.step"
	callStarted    = "call.started"
	callFinished   = "call.finished"
	sandboxClosed  = "sandbox.closed"
	rewindStarted  = "restore.started"
	rewindFinished = "restore.finished"
	saved          = "checkpoint.saved"
)

func mayBegin(k eventlog.Kind) bool {
	return k.Type == runStarted || k.Type == callStarted || k.Type == rewindStarted || k.Type == saved
}

// Concerns reports whether a Builder has a use for such events.
func Concerns(k eventlog.Kind) bool {
	switch k.Type {
	case runFinished, runChanged, runLost, runDenied, runAlarm, networkDenied, callFinished, sandboxClosed, rewindFinished:
		return true
	case tried:
		return k.Method == MethodRun
	}
	return mayBegin(k)
}

// record has the fields of all those events that a step needs.
type record struct {
	Run, Sandbox, Change, Call, Parent, Attempt int64

	Method, Kind, ID, Label, Why, From string
	Before, After, Checkpoint, Saved   string
	Effect                             wire.Effect
	Auto, Stepped                      bool
	Argv                               wire.Texts
	Dir, Path                          wire.Text
	Terminal                           *wire.Window
	Params, Result, Error              json.RawMessage
	Whole, Input                       Kept
	Duration                           time.Duration `json:"duration_ns"`
	wire.Denial
}

// vouched returns the part of a call's result that Redoubt wrote. An app could put any check or denial in its own.
func (r *record) vouched(params json.RawMessage) json.RawMessage {
	if !wire.IsAppName(r.Method) {
		return r.Result
	}
	var asked, fields map[string]json.RawMessage
	if !r.Stepped || json.Unmarshal(params, &asked) != nil || asked[wire.CheckParam] == nil || json.Unmarshal(r.Result, &fields) != nil {
		return nil
	}
	check, _ := json.Marshal(map[string]json.RawMessage{wire.CheckField: fields[wire.CheckField]}) // it has just been parsed
	return check
}

// place names a call. A run has no call's number, and nor has a rewind, which runs share their numbers with.
type place struct{ run, call int64 }

// Builder makes steps of events, which it must be given in order. It remembers only the steps that may still change.
type Builder struct {
	open  map[place]*Step
	inner map[place]*Step // the steps on whose behalf calls are being made
	// By workspace: the calls that have ended and have no After yet, and the last run.
	waiting map[string][]*Step
	lastRun map[string]*Step
}

// Add returns the steps that an event made or changed.
func (b *Builder) Add(event eventlog.Event) []*Step {
	if b.open == nil {
		*b = Builder{map[place]*Step{}, map[place]*Step{}, map[string][]*Step{}, map[string]*Step{}}
	}
	var r record
	if !Concerns(eventlog.Kind{Type: event.Type, Method: MethodRun}) || json.Unmarshal(event.Data, &r) != nil {
		return nil
	}
	fresh := func(kind, method, title string) *Step {
		return &Step{ID: event.ID, Workspace: event.Workspace, Sandbox: event.Sandbox, Time: event.Time, Status: Running, Kind: kind, Method: method, Title: title}
	}
	switch event.Type {
	case callStarted:
		return b.beginCall(fresh("", r.Method, ""), &r)
	case callFinished:
		return b.endCall(event, &r)
	case runStarted:
		s := fresh(Command, MethodRun, commandLine(r.Argv))
		s.Run, s.Before, s.WholeParams, b.open[place{r.Run, 0}], b.lastRun[s.Workspace] = r.Run, r.Before, r.Whole, s, s
		s.Params, _ = json.Marshal(wire.Command{Argv: r.Argv, Cwd: r.Dir, Terminal: r.Terminal}) // it holds only strings and numbers
		return append(b.reached(s.Workspace, s.Before, s.ID), s)
	case rewindStarted:
		if r.Run != 0 { // a sandbox's own, which its call stands for
			return nil
		}
		s := fresh(Restore, r.Kind, r.Kind+" to checkpoint "+r.Target)
		s.Before, s.Target, b.open[place{r.Change, 0}] = r.Saved, r.Target, s
		return append(b.reached(s.Workspace, s.Before, s.ID), s)
	case saved:
		// One that is from another is a copy that Redoubt made, as for a fork.
		if r.Auto || r.From != "" || b.find(func(s *Step) bool { return s.Workspace == event.Workspace && s.Call != 0 && s.Kind != Look }) != nil {
			return nil
		}
		s := fresh(Checkpoint, MethodCheckpoint, strings.TrimSpace("checkpoint "+r.Label))
		s.Before, s.After = r.ID, r.ID
		s.settle(event.ID)
		return []*Step{s}
	case sandboxClosed:
		return b.close(event, r.Sandbox, r.After)
	case runLost:
		return b.close(event, r.Run, r.After)
	case runAlarm:
		return b.alarm(event, &r)
	case tried:
		return b.judgeRun(event)
	}
	return b.amend(event, &r)
}

// Forget lets go of a workspace's steps that are no gateway's, whose events have been erased.
func (b *Builder) Forget(workspace string) {
	erased := func(s *Step) bool { return s.Sandbox == "" && s.Workspace == workspace }
	maps.DeleteFunc(b.open, func(_ place, s *Step) bool { return erased(s) })
	maps.DeleteFunc(b.inner, func(_ place, s *Step) bool { return erased(s) })
	maps.DeleteFunc(b.lastRun, func(_ string, s *Step) bool { return erased(s) })
	if waiting, ok := b.waiting[workspace]; ok {
		b.waiting[workspace] = slices.DeleteFunc(waiting, erased)
	}
}

// amend adds to a run or a rewind.
func (b *Builder) amend(event eventlog.Event, r *record) []*Step {
	at := place{cmp.Or(r.Change, r.Run), 0}
	s := b.open[at]
	if s == nil {
		return nil
	}
	var failure string
	if json.Unmarshal(r.Error, &failure) == nil && (event.Type == runFinished || event.Type == rewindFinished) {
		s.Error = &fault.Error{Code: fault.Internal, Message: failure}
		s.fail(failure)
	}
	switch event.Type {
	case runDenied, networkDenied:
		s.deny(r.Denial)
		return []*Step{s}
	case runFinished:
		s.Duration, s.Result, s.WholeResult = r.Duration, joinObjects(event.Data, r.Result), r.Whole
		if s.Error == nil {
			s.absorb(s.Result, true)
		}
	case rewindFinished:
		s.Duration = event.Time.Sub(s.Time)
	}
	if s.After = r.After; event.Type != runFinished || s.Before == "" {
		delete(b.open, at)
	}
	s.settle(event.ID)
	return []*Step{s}
}

// joinObjects gives a run's result the fields of its event.
func joinObjects(event, result json.RawMessage) json.RawMessage {
	fields := map[string]json.RawMessage{}
	_, _ = json.Unmarshal(event, &fields), json.Unmarshal(result, &fields) // older events have no result
	delete(fields, "result")
	delete(fields, "error")
	joined, _ := json.Marshal(fields) // they have just been decoded
	return joined
}

func (b *Builder) beginCall(s *Step, r *record) []*Step {
	at := place{r.Sandbox, r.Call}
	if r.Parent != 0 {
		parent := place{r.Sandbox, r.Parent}
		if owner := cmp.Or(b.open[parent], b.inner[parent]); owner != nil {
			b.inner[at] = owner
		}
		return nil
	}
	if attempt := b.open[place{r.Sandbox, r.Attempt}]; attempt != nil && r.Attempt != 0 {
		s.Attempt = attempt.ID
	}
	s.Run, s.Call, s.Params, s.WholeParams, b.open[at] = r.Sandbox, r.Call, r.Params, r.Whole, s
	s.describe(r.Effect)
	return []*Step{s}
}

func (b *Builder) endCall(event eventlog.Event, r *record) []*Step {
	at := place{r.Sandbox, r.Call}
	if owner := b.inner[at]; owner != nil {
		if delete(b.inner, at); owner.Kind == Cell && owner.Tool != "" && r.Method == wire.RunCell.Name {
			owner.absorbCell(r.Result)
		}
		if owner.absorb(r.vouched(nil), false); owner.End != 0 { // a tool's cell can outlast it
			owner.settle(owner.End)
		}
		return []*Step{owner}
	}
	s := b.open[at]
	if s == nil {
		return nil
	}
	delete(b.open, at)
	s.Duration, s.Before, s.Result, s.WholeResult, s.Input = r.Duration, r.Checkpoint, r.Result, r.Whole, r.Input
	if json.Unmarshal(r.Error, &s.Error) == nil && s.Error != nil {
		if s.fail(s.Error.Message); s.Error.Code == fault.Denied {
			s.deny(wire.Denial{Reason: s.Error.Message})
		}
	}
	if s.absorb(r.vouched(s.Params), true); s.Method == wire.RunCell.Name {
		s.absorbCell(r.Result)
	}
	s.settle(event.ID)
	changed := append(b.reached(s.Workspace, s.Before, s.ID), s)
	if s.Kind == Attempt { // no checkpoint tells what its last call did from what its check and its rollback did
		b.waiting[s.Workspace] = slices.DeleteFunc(b.waiting[s.Workspace], func(other *Step) bool { return other.Attempt == s.ID })
	}
	if s.Kind == Checkpoint {
		s.After = s.Before
	} else if s.Before != "" {
		b.waiting[s.Workspace] = append(b.waiting[s.Workspace], s)
	}
	return changed
}

// reached gives a checkpoint, as their After, to the calls that had ended by an event.
func (b *Builder) reached(workspace, checkpoint string, by int64) (changed []*Step) {
	if checkpoint == "" {
		return nil
	}
	b.waiting[workspace] = slices.DeleteFunc(b.waiting[workspace], func(s *Step) bool {
		if s.End < by {
			s.After, changed = checkpoint, append(changed, s)
		}
		return s.End < by
	})
	if len(b.waiting[workspace]) == 0 {
		delete(b.waiting, workspace)
	}
	return changed
}

// close ends what a run or a sandbox left open.
func (b *Builder) close(event eventlog.Event, run int64, after string) []*Step {
	changed := b.reached(event.Workspace, after, event.ID)
	for at, s := range b.open {
		if at.run != run {
			continue
		}
		if s.After = after; s.End == 0 {
			s.End, s.Status, s.Failure = event.ID, Lost, "was cut off"
		}
		delete(b.open, at)
		changed = append(changed, s)
	}
	for at := range b.inner {
		if at.run == run {
			delete(b.inner, at)
		}
	}
	// Whatever comes next in the workspace is no longer their doing.
	if b.waiting[event.Workspace] = slices.DeleteFunc(b.waiting[event.Workspace], func(s *Step) bool { return s.Run == run }); len(b.waiting[event.Workspace]) == 0 {
		delete(b.waiting, event.Workspace)
	}
	return changed
}

// alarm blames a run, or a tool, which looks as it ends. Any other call is looked over as the next begins.
func (b *Builder) alarm(event eventlog.Event, r *record) []*Step {
	s := b.find(func(s *Step) bool { return s.Run == r.Run && (s.Call == 0 || s.Tool != "" && s.Writes()) })
	for _, ended := range slices.Backward(b.waiting[event.Workspace]) {
		if s == nil && ended.Run == r.Run {
			s = ended
		}
	}
	if s == nil || len(s.Alarms) == maxListed {
		return nil
	}
	s.Alarms = append(s.Alarms, "wrote "+string(r.Path)+": "+r.Why)
	return []*Step{s}
}

func (b *Builder) judgeRun(event eventlog.Event) []*Step {
	var try wire.TraceStep
	s := b.lastRun[event.Workspace]
	if json.Unmarshal(event.Data, &try) != nil || s == nil || try.SandboxID != strconv.FormatInt(s.Run, 10) {
		return nil
	}
	s.judge(wire.StepCheck{Outcome: try.StrategyOutcome, Summary: try.Summary, Tries: try.Attempt, RolledBack: try.RolledBack})
	s.settle(s.End)
	return []*Step{s}
}

// find returns the newest open step of which wanted is true, or nil.
func (b *Builder) find(wanted func(*Step) bool) (found *Step) {
	for _, s := range b.open {
		if wanted(s) && (found == nil || s.ID > found.ID) {
			found = s
		}
	}
	return found
}

// mayChange reports whether a later event can add to a step.
func (b *Builder) mayChange(s *Step) bool {
	return s.End == 0 || b.open[place{s.Run, s.Call}] == s || b.lastRun[s.Workspace] == s && s.Check == nil || slices.Contains(b.waiting[s.Workspace], s)
}
