package checkpoint

import (
	"context"
	"errors"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// errHungUp is how a sender reports that the call is over. The receiver learns why.
var errHungUp = errors.New("the call has ended")

// converse makes a call in which the host sends frames and then End. It receives
// meanwhile, because a guest that fails early stops reading.
//
// If send fails, End still follows and the reply is still awaited, so that the
// guest is no longer at work when converse returns.
func converse[In, Out any](
	ctx context.Context, conn *wire.Conn, p wire.Primitive[In, Out], in In,
	send func(*wire.Stream) error, receive func(*wire.Stream, wire.Kind, []byte) error,
) (out Out, err error) {
	if ctx.Err() != nil {
		return out, context.Cause(ctx)
	}
	call, err := p.Start(ctx, conn, in)
	if err != nil {
		return out, err
	}
	sent := make(chan error, 1)
	go func() {
		err := send(call.Stream)
		_ = call.Send(wire.End, nil)
		sent <- err
	}()
	out, err = call.Wait(func(kind wire.Kind, data []byte) error {
		if receive == nil {
			return wire.Unexpected(kind)
		}
		return receive(call.Stream, kind, data)
	})
	call.Close()
	if sendErr := <-sent; sendErr != nil && (err == nil || !errors.Is(sendErr, errHungUp)) {
		err = sendErr
	}
	return out, err
}
