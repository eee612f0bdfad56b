package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/abridge"
	"github.com/redoubt-sandbox/redoubt/internal/denial"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/timeline"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// MaxCalls bounds the calls in progress on one sandbox.
const MaxCalls = 256

type activeCall struct {
	*Primitive
	cancel context.CancelCauseFunc
	number int64
	step   int64 // the number of the client's call that it is, or is made for
	trace  string
	// stepped is set once it logs its own steps.
	stepped bool
}

type callKey struct{}

// callOf returns the innermost call in progress, or nil.
func callOf(ctx context.Context) *activeCall {
	call, _ := ctx.Value(callKey{}).(*activeCall)
	return call
}

// Call validates, records and makes a call, and returns its result as JSON. When
// ctx ends, a command or a cell is interrupted and still has a result. If the parameters
// have wire.CheckParam, the call is checked, and the result has wire.CheckField.
func (s *Sandbox) Call(ctx context.Context, method string, params json.RawMessage, streams Streams) (json.RawMessage, error) {
	line, err := s.soundLine(ctx)
	if err != nil {
		return nil, err
	}
	result, err := s.call(ctx, method, params, streams)
	if err != nil {
		err = cmp.Or(s.afterMending(ctx, line, mendPatience), err)
	}
	return result, err
}

func (s *Sandbox) call(ctx context.Context, method string, params json.RawMessage, streams Streams) (json.RawMessage, error) {
	p, err := s.findPrimitive(ctx, method)
	if err != nil {
		return nil, err
	}
	r, err := s.readRequest(p, params)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	byClient := callOf(ctx) == nil
	ctx, leave, err := s.enterAttempt(ctx, cancel)
	if err != nil {
		return nil, err
	}
	defer leave()
	call := &activeCall{Primitive: p, cancel: cancel}
	n, err := s.admit(ctx, call)
	if err != nil {
		return nil, s.classify(ctx, err)
	}
	defer s.running.Done()

	started, finished := time.Now(), CallFinished{Sandbox: s.record.id, Call: n, Method: method}
	begun := CallStarted{Sandbox: s.record.id, Call: n, Method: method, Effect: p.Effect}
	call.step = n
	if outer := callOf(ctx); outer != nil && byClient {
		finished.Trace, begun.Attempt = outer.trace, outer.number
	} else if outer != nil {
		finished.Trace, begun.Parent, call.step = outer.trace, outer.number, outer.step
	}
	if builtIn(method) == nil {
		finished.Intent = &p.Intent
	}
	call.number, call.trace = n, cmp.Or(finished.Trace, traceID(s.record.id, n))
	redactor := s.secrets.with(r.env, s.box.policy, s.engine.Host.Env)
	record := scribe{s.engine.db, redactor, byClient && s.attaches()}
	if begun.Params, begun.Whole = record.params(r.logged); r.withheld {
		begun.Whole.Missing = timeline.Secret
	}
	streams, input := record.input(method, streams)
	if method == wire.RemoveFile.Name { // which may be the way out of a full disk
		defer s.engine.MakeRoom()()
	}
	if err := s.engine.db.Write(eventlog.Logged, s.appending(EventCallStarted, begun)); err != nil {
		s.dismiss(n)
		return nil, err
	}
	ctx, began := s.begins(context.WithValue(ctx, callKey{}, call), n, p)
	encoded, err := r.serve(ctx, s, streams)
	if s.dismiss(n); p.Effect != wire.Reads {
		s.saveSoon()
	}
	finished.Duration, finished.Checkpoint, finished.Unsaved, finished.Stepped = time.Since(started), began.checkpoint, began.failed, call.stepped
	if err == nil {
		finished.Result, finished.Whole = record.result(method, encoded)
		command, _ := r.params.(wire.Command)
		finished.Input = input(command.Terminal == nil) // keys may be a password that was never echoed
	} else {
		finished.Input = input(false) // it may be what a rule kept out of the sandbox
		if command, _ := r.params.(wire.Command); len(command.Argv) > 0 {
			err = s.box.explainLaunch(err, command.Argv[0])
		}
		err = s.classify(ctx, denial.OfFileCall(s.box.View(), err, method))
		f := fault.From(err)
		finished.Error = &fault.Error{Code: f.Code, Message: abridge.Text(f.Message, abridge.MaxOutput, redactor)}
	}
	if err := s.log(EventCallFinished, finished); err != nil {
		s.engine.notify("could not log the end of a call: %v", err)
	}
	return encoded, err
}

// builtIn returns a row of the table, or nil.
func builtIn(method string) *Primitive {
	table := Primitives()
	for i := range table {
		if table[i].Name == method {
			return &table[i]
		}
	}
	return nil
}

func (s *Sandbox) findPrimitive(ctx context.Context, method string) (*Primitive, error) {
	if p := builtIn(method); p != nil {
		return p, nil
	} else if p, err := s.findApp(ctx, method); p != nil || err != nil {
		return p, err
	}
	var names []string
	for _, p := range Primitives() {
		names = append(names, p.Name)
	}
	err := fault.New(fault.NotFound, "there is no primitive %.60q", method).WithHint("docs/protocol.md lists them")
	if closest := policy.Closest(method, names); closest != "" {
		err = err.WithHint("did you mean %s?", closest)
	}
	return nil, err
}

// admit numbers a call, once no restore is in progress.
func (s *Sandbox) admit(ctx context.Context, call *activeCall) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.restoring != nil && !call.sharesRestore && ctx.Err() == nil {
		restored := s.restoring
		s.mu.Unlock()
		select {
		case <-restored:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	switch {
	case s.life.Err() != nil:
		return 0, context.Cause(s.life)
	case ctx.Err() != nil:
		return 0, ctx.Err()
	case len(s.active) >= MaxCalls:
		return 0, fault.New(fault.TooLarge, "%d calls are in progress on this sandbox, which is the limit", MaxCalls).WithHint("wait for some, or cancel them")
	}
	s.calls++
	s.active[s.calls] = call
	s.running.Add(1)
	return s.calls, nil
}

func (s *Sandbox) dismiss(call int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.active, call)
}

// classify gives a code to the ways in which any call can end.
func (s *Sandbox) classify(ctx context.Context, err error) error {
	switch code := fault.From(err).Code; {
	case code != fault.Internal:
		return err
	case s.life.Err() != nil:
		return context.Cause(s.life)
	case ctx.Err() != nil:
		return fault.New(fault.Cancelled, "the call was cancelled")
	}
	select {
	case <-s.box.Conn().Lost():
		return fault.New(fault.Closed, "%w", s.box.Explain(wire.ErrLost)).WithHint("open another")
	default:
	}
	if errors.Is(err, wire.ErrLost) { // only this call's stream
		return fault.New(fault.Cancelled, "the call was abandoned")
	}
	return err
}

// log records what has happened.
func (s *Sandbox) log(event string, data any) error {
	return s.engine.db.Record(s.appending(event, data))
}

func (s *Sandbox) appending(event string, data any) func(*eventlog.Tx) error {
	return func(tx *eventlog.Tx) error {
		_, err := tx.Append(s.box.workspace, event, data)
		return err
	}
}
