package bridge

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// hangUpInterval is how often a connection whose input nobody takes is checked for its end.
const hangUpInterval = 200 * time.Millisecond

// call is the call in progress on a connection.
type call struct {
	cancel context.CancelFunc
	done   chan struct{} // closed once it has replied
	// The call lends a buffer on wanted, and gets it back on input with a frame in it, or nil for the end.
	wanted, input chan []byte
}

// serve reads one connection. Its calls run in a second goroutine, so that
// the reading goes on: for its input, and to notice if the client hangs up.
func (b *bridge) serve(ctx context.Context, socket *os.File) {
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Now()) })()
	stream := wire.NewBufferedStream(socket)
	work := make(chan func())
	defer close(work)
	go func() { // one for them all, as SQLite makes each new one grow its stack
		for call := range work {
			call()
		}
	}()
	var current *call
	defer func() {
		if current != nil {
			current.cancel()
			_ = socket.SetDeadline(time.Now())
			<-current.done
		}
	}()
	for {
		kind, data, err := stream.Receive()
		switch {
		case fault.Is(err, fault.TooLarge):
			_ = stream.Reply(nil, fault.From(err).WithHint("send large content as a call's input, in pieces"))
			return
		case err != nil:
			return
		case kind == wire.Request:
			if current != nil {
				<-current.done
			}
			current = b.start(ctx, stream, data, work)
		case kind != wire.Data && kind != wire.End:
			_ = stream.Reply(nil, fault.New(fault.Invalid, "%w", wire.Unexpected(kind)))
			return
		case current != nil && !current.give(socket, kind, data):
			return
		}
	}
}

func (b *bridge) start(ctx context.Context, stream *wire.Stream, data []byte, work chan<- func()) *call {
	c := &call{done: make(chan struct{}), wanted: make(chan []byte), input: make(chan []byte, 1)}
	ctx, c.cancel = context.WithCancel(ctx)
	var r wire.ClientRequest
	if err := json.Unmarshal(data, &r); err != nil {
		_ = stream.Reply(nil, fault.New(fault.Invalid, "cannot read the request: %w", err).WithHint("see docs/protocol.md"))
		c.cancel()
		close(c.done)
		return c
	}
	forget := b.track(r.ID, c.cancel)
	work <- func() {
		defer close(c.done)
		defer c.cancel()
		var piece []byte
		result, sandbox, err := b.dispatch(ctx, r, engine.Streams{Output: stream.Send, Input: func(ctx context.Context) ([]byte, error) {
			select {
			case c.wanted <- piece[:0]:
			case <-ctx.Done():
				return nil, context.Cause(ctx)
			}
			if piece = <-c.input; piece == nil {
				return nil, io.EOF
			}
			return piece, nil
		}})
		forget()
		// If these fail the client has gone, which the reader sees too.
		// A cancelled call's reply may go unread, so the notes wait for the next.
		if sandbox != nil && ctx.Err() == nil {
			for _, note := range sandbox.Notes() {
				_ = stream.SendJSON(wire.Notice, note)
			}
		}
		_ = stream.Reply(result, err)
	}
	return c
}

// give hands a frame to the call, or drops it if that has ended. It reports whether the client is still there.
func (c *call) give(socket *os.File, kind wire.Kind, data []byte) bool {
	if kind == wire.Data && len(data) == 0 {
		return true
	}
	for {
		select {
		case buffer := <-c.wanted:
			if kind == wire.End {
				c.input <- nil
			} else {
				c.input <- append(buffer, data...)
			}
			return true
		case <-c.done:
			return true
		case <-time.After(hangUpInterval):
			if hungUp(socket) {
				return false
			}
		}
	}
}
