package wire

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// ErrLost means that the connection ended before a call did.
var ErrLost = errors.New("lost the sandbox")

// Effect is the most that a primitive can do.
type Effect string

// The effects.
const (
	Reads  Effect = "read"
	Writes Effect = "write"
	Runs   Effect = "exec"
)

// Primitive declares a call: its name, its effect, and the types of its
// parameters and result.
type Primitive[In, Out any] struct {
	Name   string
	Effect Effect
}

type request struct {
	Method string          `json:"method"`
	Params json.RawMessage `json:"params"`
}

func muxConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	// Either side may be suspended for hours, by Ctrl-Z or a closed lid. A dead
	// peer shows as the end of the connection, so no timer is needed.
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = 10 * 365 * 24 * time.Hour
	config.StreamOpenTimeout, config.StreamCloseTimeout = 0, 0
	config.MaxStreamWindowSize = 512 << 10 // its buffer grows by doubling, which a new guest pays for in page faults
	config.LogOutput = io.Discard
	return config
}

// maxIdle bounds the streams that wait for another call.
const maxIdle = 4

// Conn is the host's end of the connection.
type Conn struct {
	session *yamux.Session
	// idle holds streams whose last call left nothing unread. To use one again
	// saves four messages, which is most of what a small call costs.
	idle  chan *lane
	pipes slots
}

// lane is a stream of the connection, which carries one call at a time.
type lane struct {
	*yamux.Stream
	reader *bufio.Reader
	lost   atomic.Bool // its session is about to close
}

func newLane(stream *yamux.Stream) *lane {
	l := &lane{Stream: stream}
	l.reader = bufio.NewReader(l)
	return l
}

// hangUp also ends any read or write, which Close alone would leave waiting.
func (l *lane) hangUp() {
	_ = l.SetDeadline(time.Now())
	_ = l.Close()
}

// Dial starts the protocol on a connection to a guest, and owns it from then on.
func Dial(conn io.ReadWriteCloser) (*Conn, error) {
	session, err := startSession(yamux.Client, conn)
	return &Conn{session, make(chan *lane, maxIdle), make(slots, MaxPipes)}, err
}

// Close ends the connection and every call on it.
func (c *Conn) Close() error {
	losePipes(c.session)
	return c.session.Close()
}

// Lost is closed when the connection has ended.
func (c *Conn) Lost() <-chan struct{} { return c.session.CloseChan() }

func (c *Conn) lane() (*lane, error) {
	select {
	case l := <-c.idle:
		return l, nil
	default:
	}
	stream, err := c.session.OpenStream()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrLost, err)
	}
	return newLane(stream), nil
}

// Call is a primitive in progress.
type Call[Out any] struct {
	Stream   *Stream
	exchange *Exchange
}

// Send sends a frame of the call's input.
func (c *Call[Out]) Send(kind Kind, data []byte) error { return c.Stream.Send(kind, data) }

// Interrupt is Exchange.Interrupt.
func (c *Call[Out]) Interrupt() { c.exchange.Interrupt() }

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

	state    sync.Mutex // guards these two
	stopped  bool       // the guest was told to stop, which spoils the lane
	released bool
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
	call.stop = context.AfterFunc(ctx, call.release)
	if err := call.SendJSON(Request, request{method, params}); err != nil {
		call.Close()
		if fault.Is(err, fault.TooLarge) {
			return nil, err
		}
		return nil, cmp.Or(context.Cause(ctx), fmt.Errorf("%w: %w", ErrLost, err))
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
	err := c.Await(out, onFrame)
	if err != nil && c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	return err
}

// Interrupt asks the guest to end the call early. It still has a result.
func (c *Exchange) Interrupt() {
	c.state.Lock()
	defer c.state.Unlock()
	if !c.released {
		c.stopped = true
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
	c.released = true
	ended := c.ended.Load()
	if c.retire() && ended && c.reusable.Load() && !c.stopped {
		select {
		case c.conn.idle <- c.lane:
			return
		default:
		}
	}
	if c.lane.hangUp(); !ended {
		go c.conn.stopCall(stopParams{Lane: c.lane.StreamID(), Abandon: true})
	}
}

// stopCall goes by another lane, as the call's own may be full. And yamux has
// only a half close, which a guest that waits to write would never notice.
// The lane is a new one: the guest admits lanes in order, so it cannot overtake the call.
func (c *Conn) stopCall(p stopParams) {
	stream, err := c.session.OpenStream()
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

// joiner sends a small yamux frame in one write. Yamux writes its header apart,
// which would wake the peer twice.
type joiner struct {
	io.ReadWriteCloser
	held []byte // a header that waits for its body
	body int    // how much of a body is still to come
}

func (j *joiner) Write(data []byte) (int, error) {
	const muxHeader, typeData, small = 12, 0, 16 << 10
	switch {
	case j.body > 0 && len(j.held) == 0:
	case j.body > 0:
		_, err := j.ReadWriteCloser.Write(append(j.held, data...))
		j.held, j.body = j.held[:0], j.body-len(data)
		return len(data), err
	case len(data) == muxHeader && data[1] == typeData:
		if j.body = int(binary.BigEndian.Uint32(data[8:])); j.body > 0 && j.body <= small {
			j.held = append(slices.Grow(j.held, muxHeader+j.body), data...)
			return len(data), nil
		}
		return j.ReadWriteCloser.Write(data)
	}
	j.body = max(0, j.body-len(data))
	return j.ReadWriteCloser.Write(data)
}
