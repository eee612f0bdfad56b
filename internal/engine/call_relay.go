package engine

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Streams are a call's input and output. Either may be nil, for none.
type Streams struct {
	// Input returns the next piece, which is valid until the next call, or io.EOF.
	// It must return when ctx ends.
	Input func(ctx context.Context) ([]byte, error)
	// Output takes Data, Stdout and Stderr, one at a time. An error abandons the call.
	Output func(wire.Kind, []byte) error
	// Progress takes Started and Stopped, from a command with a handle.
	Progress func(wire.Kind) error
}

func (s Streams) withInput(wanted bool) Streams {
	if !wanted {
		s.Input = nil
	} else if s.Input == nil {
		s.Input = func(context.Context) ([]byte, error) { return nil, io.EOF }
	}
	return s
}

func (s Streams) emit(kind wire.Kind, data []byte) error {
	if kind == wire.Started || kind == wire.Stopped {
		if s.Progress != nil {
			return s.Progress(kind)
		}
		return nil
	}
	if kind != wire.Data && kind != wire.Stdout && kind != wire.Stderr {
		return wire.Unexpected(kind)
	} else if s.Output == nil {
		return nil
	}
	return s.Output(kind, data)
}

// pass makes a call on the guest. If it is gentle, the end of ctx interrupts
// it, and it still has a result.
func pass[In, Out any](ctx context.Context, s *Sandbox, p wire.Primitive[In, Out], in In, streams Streams, gentle bool) (out Out, err error) {
	err = s.pass(ctx, p.Name, in, &out, streams, gentle)
	return out, err
}

func (s *Sandbox) pass(ctx context.Context, method string, in, out any, streams Streams, gentle bool) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	abandon := ctx
	if gentle {
		abandon = s.life
	}
	call, err := s.box.Conn().Start(abandon, method, in)
	if err != nil {
		return err
	}
	defer call.Close()
	if made := callOf(ctx); made != nil {
		shown := s.glimpsesFor(made)
		defer shown.withdraw()
		call.OnGlimpse = shown.receive
	}
	if gentle {
		ended := make(chan struct{})
		defer close(ended)
		defer context.AfterFunc(ctx, func() {
			call.Interrupt()
			select {
			case <-ended:
			case <-time.After(overdue):
				call.Close()
			}
		})()
	}
	if streams.Input != nil {
		feeding, stop := context.WithCancel(ctx)
		done := make(chan struct{})
		defer func() { stop(); call.Close(); <-done }()
		go func() {
			defer close(done)
			// Half an input must never pass for a whole one, so there is no End after an error.
			if err := feed(feeding, call.Stream, streams); err != nil && feeding.Err() == nil {
				call.Close()
			}
		}()
	}
	if err = call.WaitInto(out, streams.emit); err != nil {
		err = cmp.Or(context.Cause(ctx), err)
	}
	return err
}

// feed returns the input's errors. One in sending means that the call has ended, and says why itself.
func feed(ctx context.Context, to *wire.Stream, streams Streams) error {
	for {
		piece, err := streams.Input(ctx)
		if errors.Is(err, io.EOF) {
			_ = to.Send(wire.End, nil)
			return nil
		} else if err != nil || to.SendPieces(wire.Data, piece) != nil {
			return err
		}
	}
}

type bounded[In any] interface {
	*In
	Bounded() *wire.Bounds
}

type ran[Out any] interface {
	*Out
	wire.Ran
}

// runBounded gives commands and cells what they share: defaults, a gentle
// cancellation, denials, and the limits that a cgroup saw them meet.
func runBounded[In, Out any, PIn bounded[In], POut ran[Out]](ctx context.Context, s *Sandbox, p wire.Primitive[In, Out], in In, streams Streams) (out Out, err error) {
	bounds := PIn(&in).Bounded()
	if err := complete(bounds, s.options.Timeout); err != nil {
		return out, err
	}
	s.capTimeout(bounds)
	if timeout := bounds.Timeout(); timeout > 0 {
		defer s.box.backstop(timeout)()
	}
	before := s.box.Usage()
	if out, err = relay(ctx, s, p, in, streams, true); err == nil {
		s.explain(POut(&out), before)
	}
	return out, err
}

// complete checks bounds, and fills in their defaults.
func complete(b *wire.Bounds, timeout time.Duration) error {
	switch {
	case b.TimeoutS != nil && *b.TimeoutS < 0:
		return fault.New(fault.Invalid, "a timeout of %g seconds is negative", *b.TimeoutS).WithHint("give 0 for none")
	case b.MaxOutput < 0 || b.MaxOutput > wire.MaxOutput:
		return fault.New(fault.Invalid, "max_output is %d; it can be up to %d bytes", b.MaxOutput, wire.MaxOutput).
			WithHint("for more, stream the output, or write it to a file and download that")
	}
	b.TimeoutS, b.MaxOutput = cmp.Or(b.TimeoutS, new(timeout.Seconds())), cmp.Or(b.MaxOutput, wire.DefaultOutput)
	return nil
}

// frameWriter writes to a call's output.
type frameWriter struct {
	streams Streams
	kind    wire.Kind
}

func (w frameWriter) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, 1<<20) {
		if err := w.streams.emit(w.kind, piece); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}
