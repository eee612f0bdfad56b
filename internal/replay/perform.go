package replay

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/timeline"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// A step is interrupted once it has taken slowness times as long as it did, and leeway more.
const slowness, leeway = 10, time.Minute

// perform makes a step's call and compares its result, or else says why it cannot.
func (r *replayer) perform(ctx context.Context, i int, st *stage) (obstacle string, err error) {
	s := r.Steps[i]
	if s.Before != "" && st.checkpoints[s.Before] == "" {
		now, err := st.Present(ctx)
		if err != nil {
			return "", err
		}
		st.checkpoints[s.Before] = now.ID
	}
	q, obstacle, err := r.prepare(s, st)
	if obstacle != "" || err != nil {
		return obstacle, err
	}
	params, err := json.Marshal(q.params)
	if err != nil {
		return "", err
	}
	for _, a := range r.attempts {
		if r.Steps[a.index].ID == s.Attempt {
			ctx = engine.Within(ctx, a.id)
		}
	}
	if s.Kind == timeline.Attempt {
		return r.beginAttempt(ctx, i, st, params, q.input)
	}
	limited, cancel := context.WithTimeout(ctx, slowness*s.Duration+leeway)
	defer cancel()
	result, err := st.Call(limited, q.method, params, engine.Streams{Input: feed(q.input, nil)})
	st.Notes() // they are about a sandbox that nobody has asked for
	if ctx.Err() != nil || fault.Is(err, fault.Closed) {
		return "", cmp.Or(context.Cause(ctx), err)
	}
	if r.compare(r.last(), st, result, err); s.Call == 0 {
		r.endRun(ctx, s, st)
	}
	return "", nil
}

// feed gives an input, once ready is closed or if that is nil.
func feed(input []byte, ready <-chan struct{}) func(context.Context) ([]byte, error) {
	return func(ctx context.Context) (piece []byte, err error) {
		if ready != nil {
			select {
			case <-ready:
			case <-ctx.Done():
				return nil, context.Cause(ctx)
			}
		}
		if piece, input = input, nil; len(piece) == 0 {
			err = io.EOF
		}
		return piece, err
	}
}

// endRun runs a plain run's check, if that ran, and clears up after both.
func (r *replayer) endRun(ctx context.Context, s *timeline.Step, st *stage) {
	defer st.endRun(ctx)
	if s.Check == nil || s.Check.Outcome == wire.NotChecked {
		return
	}
	o := r.origins[s.Run]
	dir := bytes.Replace([]byte(o.Dir), []byte(st.was), []byte(st.is), 1)
	ran, err := do(ctx, st, wire.RunCommand, wire.Command{Command: o.Check, Cwd: wire.Text(dir)})
	word := map[bool]string{true: "passed\n", false: "did not pass\n"}
	r.last().contrast([]facet{{"check", word[s.Check.Outcome == wire.Passed]}}, []facet{{"check", word[err == nil && ran.ExitCode == 0]}})
}

// compare holds a call's result, or its error, against the record.
func (r *replayer) compare(result *Result, st *stage, replayed json.RawMessage, err error) {
	s := r.Steps[result.index]
	o := r.origins[s.Run]
	recorded, missing := s.Whole(r.db, s.WholeResult, s.Result)
	var failure *fault.Error
	if err != nil {
		failure = fault.From(err)
	} else {
		st.learn(recorded, replayed)
		replayed = st.AsLogged(bytes.ReplaceAll(replayed, []byte(st.is), []byte(st.was)), missing == "")
	}
	if s.Call == 0 && s.Error != nil && failure != nil {
		return // neither could start, and a run's error has no code
	}
	was, is := r.masker.facets(recorded, s.Error, s.Tool != ""), r.masker.facets(replayed, failure, s.Tool != "")
	switch {
	case s.Call == 0 && (o.Policy == nil || missing == timeline.NotKept && s.Before == ""):
		was = was[:statusFacets]
		result.note("its output is not compared, as that was not kept")
	case s.Call == 0 && o.Terminal != nil && timeline.OutputOf(recorded).Stderr != "":
		was = was[:statusFacets]
		result.note("its output is not compared, as only a part of that went to its terminal")
	case missing != "" && (s.Kind == timeline.Command || s.Kind == timeline.Cell):
		result.note("only the two ends of its output are compared, as %s", lacking("whole", missing))
	}
	if result.contrast(was, is); failure != nil && result.Outcome == Diverged {
		result.note("%s", failure.Message)
	}
}

// attempt is one that is open on a stage. It is a call that lasts while others are made.
type attempt struct {
	index int
	stage *stage
	notes []string
	id    string
	// Closing over lets it end. ended is closed once it has, and the last two are set.
	over, ended chan struct{}
	result      json.RawMessage
	err         error
}

func (r *replayer) beginAttempt(ctx context.Context, i int, st *stage, params json.RawMessage, input []byte) (obstacle string, err error) {
	if last := r.Steps[len(r.Steps)-1]; r.Keep != nil && r.Steps[i].End > last.ID && last.Attempt != 0 {
		return "the replay ends within it, so its check is not run", nil
	}
	a := &attempt{index: i, stage: st, notes: r.last().Notes, over: make(chan struct{}), ended: make(chan struct{})}
	begun := make(chan string, 1)
	go func() {
		defer close(a.ended)
		a.result, a.err = st.Call(ctx, wire.Attempt.Name, params, engine.Streams{Input: feed(input, a.over), Output: func(_ wire.Kind, data []byte) error {
			var b wire.AttemptBegun
			err := json.Unmarshal(data, &b)
			begun <- b.Attempt
			return err
		}})
	}()
	select {
	case a.id = <-begun:
		r.attempts, r.held = append(r.attempts, a), r.held[:len(r.held)-1] // its result comes after those of its calls
	case <-a.ended:
		r.compare(r.last(), st, a.result, a.err)
	}
	return "", nil
}

// endAttempts ends those that had ended before a step began, or with nil, all.
func (r *replayer) endAttempts(ctx context.Context, before *timeline.Step) error {
	for i := len(r.attempts) - 1; i >= 0; i-- {
		a := r.attempts[i]
		if before != nil && r.Steps[a.index].End > before.ID {
			continue
		}
		if err := r.settle(ctx); err != nil || r.stopped() {
			return err
		}
		close(a.over)
		<-a.ended
		r.attempts, r.on, r.previous = append(r.attempts[:i], r.attempts[i+1:]...), a.stage, a.index
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		result := r.hold(a.index)
		result.Notes = a.notes
		r.compare(result, a.stage, a.result, a.err)
	}
	return nil
}
