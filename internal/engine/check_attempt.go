package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// attempt is a call that holds other calls, which its client makes.
type attempt struct {
	label string
	// inside has what marks a call as the attempt's own.
	inside context.Context

	calls   sync.WaitGroup
	stopped context.Context // ends those calls
	stop    context.CancelFunc
}

// maxConcluded is how many attempts are remembered, for the calls that were on their way as a client ended one.
const maxConcluded = 64

type attemptKey struct{}

// Within returns a context whose calls are part of the attempt with that id. They are refused if that was cut off.
func Within(ctx context.Context, attempt string) context.Context {
	if attempt == "" {
		return ctx
	}
	return context.WithValue(ctx, attemptKey{}, attempt)
}

// enterAttempt makes a client's call part of the attempt that its context names, if any.
func (s *Sandbox) enterAttempt(ctx context.Context, cancel context.CancelCauseFunc) (_ context.Context, leave func(), _ error) {
	id, _ := ctx.Value(attemptKey{}).(string)
	if id == "" || callOf(ctx) != nil {
		return ctx, func() {}, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.attempts[id]
	if a == nil && slices.Contains(s.concluded, id) { // a task that began in it has just outlived it
		return ctx, func() {}, nil
	} else if a == nil {
		return nil, nil, fault.New(fault.Conflict, "nothing was done, as the attempt that this call is part of is no longer open").
			WithHint("its connection or its gateway has ended, so nothing would take the call back; begin another attempt")
	}
	a.calls.Add(1)
	forget := context.AfterFunc(a.stopped, func() { cancel(fault.New(fault.Cancelled, "its attempt is being rolled back")) })
	ctx = context.WithValue(context.WithValue(ctx, callKey{}, callOf(a.inside)), passageKey{}, passageIn(a.inside))
	return ctx, func() { forget(); a.calls.Done() }, nil
}

// endCalls interrupts the calls of a closed attempt, if there is one, and waits for them. One may be stuck on its client.
func (a *attempt) endCalls() {
	if a == nil {
		return
	}
	a.stop()
	waitAtMost(&a.calls, overdue)
}

// givenUp is the result of an attempt that its client did not call done.
type givenUp string

func (s *Sandbox) attempt(ctx context.Context, p wire.AttemptParams, streams Streams) (c wire.Checked, err error) {
	check := *cmp.Or(p.Verify, &wire.Check{})
	switch {
	case streams.Input == nil:
		return c, fault.New(fault.Unsupported, "an attempt needs a client that stays connected").WithHint("use an SDK, or give each call its own %s", wire.CheckParam)
	case check.OnFailure == wire.Retry || *cmp.Or(check.Retries, new(0)) != 0:
		return c, fault.New(fault.Invalid, "an attempt cannot be retried, as its calls are the client's").WithHint("make it again, in a loop")
	}
	if err := checkLabel(p.Label); err != nil {
		return c, err
	}
	a := &attempt{label: p.Label}
	// Once it has passed, calls that are still running go on.
	a.stopped, a.stop = context.WithCancel(context.Background())
	w := work{attempt: a, do: func(ctx context.Context) (any, error) { return s.hold(ctx, a, streams) }}
	if p.Verify == nil {
		w.verify = func(context.Context, any) wire.Judgement {
			return wire.Judgement{Outcome: wire.NotChecked, Summary: "there is no check"}
		}
	}
	_, c, err = s.checked(ctx, check, w)
	return c, err
}

// hold keeps an attempt open until its client ends the input, or goes.
func (s *Sandbox) hold(ctx context.Context, a *attempt, streams Streams) (any, error) {
	id := rand.Text()
	s.mu.Lock()
	a.inside, s.attempts[id] = ctx, a
	s.mu.Unlock()
	begun, _ := json.Marshal(wire.AttemptBegun{Attempt: id, CheckpointID: passageIn(ctx).tx.files.ID}) // it holds only strings
	var word []byte
	err := streams.emit(wire.Data, begun)
	for err == nil && len(word) <= len(wire.AttemptDone) {
		var piece []byte
		piece, err = streams.Input(ctx)
		word = append(word, piece...)
	}
	s.mu.Lock()
	if delete(s.attempts, id); errors.Is(err, io.EOF) {
		s.concluded = append(s.concluded[max(0, len(s.concluded)+1-maxConcluded):], id)
	}
	s.mu.Unlock()
	if errors.Is(err, io.EOF) && string(word) == wire.AttemptDone {
		return struct{}{}, nil
	}
	return givenUp("the attempt was given up"), nil
}
