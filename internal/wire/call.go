package wire

import (
	"cmp"
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// Call is a primitive in progress.
type Call[Out any] struct {
	Stream   *Stream
	exchange *Exchange
}

// Send sends a frame of the call's input.
func (c *Call[Out]) Send(kind Kind, data []byte) error { return c.Stream.Send(kind, data) }

// Interrupt is Exchange.Interrupt.
func (c *Call[Out]) Interrupt() { c.exchange.Interrupt() }

// Overdue is Exchange.Overdue.
func (c *Call[Out]) Overdue() { c.exchange.Overdue() }

// Close is Exchange.Close.
func (c *Call[Out]) Close() { c.exchange.Close() }

// Exchange is all of a call that does not depend on its types. Generic code is
// compiled again for each primitive, and so is each method that Call would get by embedding this.
type Exchange struct {
	*Stream
	ctx  context.Context
	conn *Conn
	lane *lane
	stop func() bool

	// ended and reusable say what the host has received.
	ended, reusable atomic.Bool
	// OnGlimpse, if set before the wait, is given each Glimpsed frame.
	OnGlimpse  func([]byte)
	delivering atomic.Bool // the caller is busy with a frame

	state    sync.Mutex // guards the rest
	stopped  bool       // the guest was told to stop, which spoils the lane
	released bool
	settle   func() // if the watchdog waits for its end
}

// Start begins a call, which the caller must Close. Cancelling ctx abandons it.
func (p Primitive[In, Out]) Start(ctx context.Context, c *Conn, in In) (*Call[Out], error) {
	exchange, err := c.Start(ctx, p.Name, in)
	if err != nil {
		return nil, err
	}
	return &Call[Out]{exchange.Stream, exchange}, nil
}

// Start is Primitive.Start, for a caller that has only the name.
func (c *Conn) Start(ctx context.Context, method string, in any) (*Exchange, error) {
	params, err := json.Marshal(in)
	if err != nil {
		return nil, err
	}
	l, err := c.lane()
	if err != nil {
		return nil, err
	}
	call := &Exchange{Stream: &Stream{r: l.reader, w: l}, ctx: ctx, conn: c, lane: l}
	if owed(method) {
		call.watch(method)
	}
	call.stop = context.AfterFunc(ctx, call.release)
	if err := call.SendJSON(Request, request{method, params}); err != nil {
		call.Close()
		if fault.Is(err, fault.TooLarge) {
			return nil, err
		}
		return nil, cmp.Or(context.Cause(ctx), c.lost(err))
	}
	call.used.Store(false)
	return call, nil
}

// Wait returns the call's result, passing data frames to onFrame until then.
func (c *Call[Out]) Wait(onFrame func(Kind, []byte) error) (out Out, err error) {
	err = c.exchange.WaitInto(&out, onFrame)
	return out, err
}

// WaitInto is Wait, with a pointer for the result.
func (c *Exchange) WaitInto(out any, onFrame func(Kind, []byte) error) error {
	err := c.await(out, onFrame)
	if err != nil && c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	return err
}

// await is Stream.Await for a peer that may lie.
func (c *Exchange) await(out any, onFrame func(Kind, []byte) error) error {
	for {
		kind, data, err := c.Receive()
		if fault.Is(err, fault.TooLarge) {
			c.conn.fail(err)
		}
		switch {
		case err != nil:
			return c.conn.lost(err)
		case kind == Glimpsed:
			if c.OnGlimpse != nil {
				c.OnGlimpse(data)
			}
			continue
		case kind == reusable && !c.reusable.Swap(true):
			continue
		case kind == Result || kind == Failure:
			c.ended.Store(true)
			return decodeReply(kind, data, out)
		case kind == reusable || onFrame == nil:
			return Unexpected(kind)
		}
		if c.passed != nil {
			c.passed(kind)
		}
		c.delivering.Store(true)
		err = onFrame(kind, data)
		if c.delivering.Store(false); err != nil {
			return err
		}
	}
}

// Interrupt asks the guest to end the call early. It still has a result.
func (c *Exchange) Interrupt() {
	c.state.Lock()
	defer c.state.Unlock()
	if !c.released {
		c.stopped = true
		c.conn.watchdog.probe()
		go c.conn.stopCall(stopParams{Lane: c.lane.StreamID()})
	}
}

// Close releases the call, and unblocks any Send. If the call has not ended, it is abandoned.
func (c *Exchange) Close() {
	c.stop()
	c.release()
}

func (c *Exchange) release() {
	c.state.Lock()
	defer c.state.Unlock()
	if c.released {
		return
	}
	if c.released = true; c.settle != nil {
		defer c.settle()
	}
	ended := c.ended.Load()
	if c.retire() && ended && c.reusable.Load() && !c.stopped {
		select {
		case c.conn.idle <- c.lane:
			return
		default:
		}
	}
	if !ended {
		c.conn.watchdog.probe()
	}
	defer c.conn.watchdog.expect(&debt{what: "the end of a call"})()
	if c.lane.hangUp(); !ended {
		go c.conn.stopCall(stopParams{Lane: c.lane.StreamID(), Abandon: true})
	}
}

// stopCall goes by another lane, as the call's own may be full. And yamux has
// only a half close, which a guest that waits to write would never notice.
// The lane is a new one: the guest admits lanes in order, so it cannot overtake the call.
func (c *Conn) stopCall(p stopParams) {
	stream, err := c.open()
	if err != nil {
		return // the guest has gone, and the call with it
	}
	defer stream.Close()
	params, _ := json.Marshal(p)
	_ = NewStream(stream).SendJSON(Request, request{stopMethod, params})
}

// Do makes a call that has no data frames.
func (p Primitive[In, Out]) Do(ctx context.Context, c *Conn, in In) (out Out, err error) {
	err = c.do(ctx, p.Name, in, &out)
	return out, err
}

func (c *Conn) do(ctx context.Context, method string, in, out any) error {
	call, err := c.Start(ctx, method, in)
	if err != nil {
		return err
	}
	defer call.Close()
	return call.WaitInto(out, nil)
}
