package bridge

import (
	"context"
	"encoding/json"
	"io"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// hangUpInterval is how often a connection whose input nobody takes is checked for its end.
const hangUpInterval = 200 * time.Millisecond

// Conn is a client's connection: a socket, or TLS over one.
type Conn interface {
	io.ReadWriteCloser
	SetDeadline(time.Time) error
}

// call is the call in progress on a connection.
type call struct {
	cancel context.CancelFunc
	done   chan struct{} // closed once it has replied
	// The call lends a buffer on wanted, and gets it back on input with a frame in it, or nil for the end.
	wanted, input chan []byte
}

// Serve reads one connection, and closes it. Its calls run in a second goroutine, so that
// the reading goes on: for its input, and to notice if the client hangs up.
// Once draining has ended, the call in progress is the last.
func (c *Client) Serve(ctx, draining context.Context, socket Conn) {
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
	var starting sync.Mutex // held to set current, and to read it from elsewhere
	defer context.AfterFunc(draining, func() {
		starting.Lock()
		defer starting.Unlock()
		if current != nil {
			<-current.done
		}
		_ = socket.SetDeadline(time.Now())
	})()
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
			if draining.Err() != nil || !starting.TryLock() {
				return
			}
			current = c.start(ctx, stream, data, work)
			starting.Unlock()
		case kind != wire.Data && kind != wire.End:
			_ = stream.Reply(nil, fault.New(fault.Invalid, "%w", wire.Unexpected(kind)))
			return
		case current != nil && !current.give(socket, kind, data):
			return
		}
	}
}

func (c *Client) start(ctx context.Context, stream *wire.Stream, data []byte, work chan<- func()) *call {
	made := &call{done: make(chan struct{}), wanted: make(chan []byte), input: make(chan []byte, 1)}
	ctx, made.cancel = context.WithCancel(ctx)
	var r wire.ClientRequest
	if err := json.Unmarshal(data, &r); err != nil {
		_ = stream.Reply(nil, fault.New(fault.Invalid, "cannot read the request: %w", err).WithHint("see docs/protocol.md"))
		made.cancel()
		close(made.done)
		return made
	}
	forget := c.track(r.ID, made.cancel)
	work <- func() {
		defer close(made.done)
		defer made.cancel()
		var piece []byte
		progress := func(kind wire.Kind) error { return stream.Send(kind, nil) }
		result, notes, err := c.dispatch(ctx, r, engine.Streams{Output: stream.Send, Progress: progress, Input: func(ctx context.Context) ([]byte, error) {
			select {
			case made.wanted <- piece[:0]:
			case <-ctx.Done():
				return nil, context.Cause(ctx)
			}
			if piece = <-made.input; piece == nil {
				return nil, io.EOF
			}
			return piece, nil
		}})
		forget()
		// If these fail the client has gone, which the reader sees too.
		// A cancelled call's reply may go unread, so the notes wait for the next.
		if notes != nil && ctx.Err() == nil {
			for _, note := range notes() {
				_ = stream.SendJSON(wire.Notice, note)
			}
		}
		_ = stream.Reply(result, err)
	}
	return made
}

// give hands a frame to the call, or drops it if that has ended. It reports whether the client is still there.
func (c *call) give(socket Conn, kind wire.Kind, data []byte) bool {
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
