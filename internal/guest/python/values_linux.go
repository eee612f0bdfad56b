package python

import (
	"cmp"
	"context"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxValue bounds the output of Get, as in kernel/calls.py.
const maxValue = 4 << 30

// call is a request to a kernel, other than a cell.
type call struct {
	Method string `json:"method"`
	Params any    `json:"params"`

	input, output bool
	result        any
}

// Variables implements wire.ListVariables.
func (s *Sessions) Variables(p wire.SessionParams, stream *wire.Stream) (list wire.VariableList, err error) {
	err = s.call(p.Session, stream, call{Method: "variables", Params: p, result: &list})
	list.Variables = list.Variables[:min(len(list.Variables), maxVariables)]
	return list, err
}

// Set implements wire.SetVariables.
func (s *Sessions) Set(p wire.SetParams, stream *wire.Stream) (none struct{}, err error) {
	if p.Format != wire.FormatJSON && p.Format != wire.FormatPickle {
		return none, fault.New(fault.Invalid, "%.40q is no format for setting variables", p.Format).WithHint("use json or pickle")
	}
	return none, s.call(p.Session, stream, call{Method: "set", Params: p, input: true, result: &none})
}

// Get implements wire.GetVariable.
func (s *Sessions) Get(p wire.GetParams, stream *wire.Stream) (none struct{}, err error) {
	if p.Format != wire.FormatJSON && p.Format != wire.FormatValue {
		return none, fault.New(fault.Invalid, "%.40q is no format for getting a variable", p.Format).WithHint("use json or value")
	}
	return none, s.call(p.Session, stream, call{Method: "get", Params: p, output: true, result: &none})
}

func (s *Sessions) call(name string, stream *wire.Stream, c call) error {
	t, err := s.take(stream.Context(), stream.Context(), name)
	if err != nil {
		return err
	}
	defer t.release()
	x := &exchange{call: c, ctx: t.ctx, kernel: t.kernel, channel: t.kernel.channel(), host: stream}
	ctx, stop := t.kernel.guard(t.ctx)
	defer stop()
	watch := t.kernel.watch(ctx)
	refusal, err := x.run()
	interrupted, killed := watch.finish()
	switch {
	case err != nil || killed:
		return fault.New(fault.Internal, "%s", t.death(err, killed, &wire.Report{})).WithHint("the next call starts a new interpreter")
	case x.hostErr != nil:
		return x.hostErr
	case refusal == nil:
		return nil
	case interrupted:
		return context.Cause(ctx)
	case t.lost && refusal.Code == fault.NotFound:
		refusal.Hint = "the interpreter died since the last cell, and its variables were lost"
	}
	return refusal
}

// exchange carries one call between host and kernel. If the host's side fails,
// the kernel's still goes on to its end, so that the session survives.
type exchange struct {
	call
	ctx           context.Context
	kernel        *kernel
	channel, host *wire.Stream
	hostErr       error
}

// run returns an error only if the kernel is of no more use.
func (x *exchange) run() (refusal *fault.Error, err error) {
	if err := x.channel.SendJSON(wire.Request, x.call); fault.Is(err, fault.TooLarge) {
		return fault.From(err), nil
	} else if err != nil {
		return nil, err
	}
	if x.input {
		if err := x.feed(); err != nil {
			return nil, err
		}
	}
	for size := int64(0); ; {
		kind, data, err := receive(x.channel)
		size += int64(len(data))
		switch {
		case err != nil:
			return nil, err
		case kind == wire.Failure:
			return readFailure(data)
		case kind == wire.Result && len(data) <= maxText && decode(data, x.result):
			return nil, nil
		case kind != wire.Data || !x.output || size > maxValue:
			return nil, errGarbled
		}
		x.withHost(func() error { return x.host.SendPieces(wire.Data, data) })
	}
}

// feed passes on the host's input. If that is cut short, the kernel finds it incomplete, and sets nothing.
func (x *exchange) feed() error {
	for {
		var kind wire.Kind
		var data []byte
		x.withHost(func() (err error) {
			if kind, data, err = x.host.Receive(); err == nil && kind != wire.Data && kind != wire.End {
				err = wire.Unexpected(kind)
			}
			return err
		})
		if x.hostErr != nil || kind == wire.End {
			return x.channel.Send(wire.End, nil)
		}
		if err := x.channel.Send(wire.Data, data); err != nil {
			return err
		}
	}
}

// withHost does nothing once the host's side has failed, or the call was interrupted.
func (x *exchange) withHost(do func() error) {
	if x.hostErr = cmp.Or(x.hostErr, context.Cause(x.ctx)); x.hostErr == nil {
		x.kernel.awaitingHost.Store(true)
		defer x.kernel.awaitingHost.Store(false)
		x.hostErr = do()
	}
}
