package wire

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
	config.MaxStreamWindowSize = 2 << 20
	config.LogOutput = io.Discard
	return config
}

// Conn is the host's end of the connection.
type Conn struct{ session *yamux.Session }

// Dial starts the protocol on a connection to a guest, and owns it from then on.
func Dial(conn io.ReadWriteCloser) (*Conn, error) {
	session, err := yamux.Client(conn, muxConfig())
	return &Conn{session}, err
}

// Close ends the connection and every call on it.
func (c *Conn) Close() error { return c.session.Close() }

// Call is a primitive in progress.
type Call[Out any] struct {
	*Stream
	ctx     context.Context
	release func()
}

// Start begins a call, which the caller must Close. Cancelling ctx abandons it.
func (p Primitive[In, Out]) Start(ctx context.Context, c *Conn, in In) (*Call[Out], error) {
	params, err := json.Marshal(in)
	if err != nil {
		return nil, err
	}
	stream, err := c.session.OpenStream()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrLost, err)
	}
	hangUp := func() {
		_ = stream.SetDeadline(time.Now()) // Close alone would leave a read waiting
		_ = stream.Close()
	}
	stop := context.AfterFunc(ctx, hangUp)
	call := &Call[Out]{newBufferedStream(stream), ctx, func() { stop(); hangUp() }}
	if err := call.SendJSON(Request, request{p.Name, params}); err != nil {
		call.Close()
		return nil, fmt.Errorf("%w: %w", ErrLost, err)
	}
	return call, nil
}

// Wait returns the call's result, passing data frames to onFrame until then.
func (c *Call[Out]) Wait(onFrame func(Kind, []byte) error) (out Out, err error) {
	if err = c.Await(&out, onFrame); err != nil && c.ctx.Err() != nil {
		err = context.Cause(c.ctx)
	}
	return out, err
}

// Close releases the call, and unblocks any Send.
func (c *Call[Out]) Close() { c.release() }

// Do makes a call that has no data frames.
func (p Primitive[In, Out]) Do(ctx context.Context, c *Conn, in In) (out Out, err error) {
	call, err := p.Start(ctx, c, in)
	if err != nil {
		return out, err
	}
	defer call.Close()
	return call.Wait(nil)
}

// Handlers is the guest's table of primitives.
type Handlers map[string]func(params json.RawMessage, s *Stream) (any, error)

// Handle makes handler serve the primitive.
func (p Primitive[In, Out]) Handle(table Handlers, handler func(In, *Stream) (Out, error)) {
	table[p.Name] = func(params json.RawMessage, s *Stream) (any, error) {
		var in In
		if err := json.Unmarshal(params, &in); err != nil {
			return nil, fault.New(fault.Invalid, "%s: %w", p.Name, err)
		}
		return handler(in, s)
	}
}

// Serve answers calls, side by side, until the connection ends.
func (table Handlers) Serve(conn io.ReadWriteCloser) error {
	session, err := yamux.Server(conn, muxConfig())
	if err != nil {
		return err
	}
	for {
		stream, err := session.AcceptStream()
		if err != nil {
			return session.Close()
		}
		go func() {
			s := newBufferedStream(stream)
			_ = s.Reply(table.dispatch(s)) // if this fails, nobody is left to tell
			_ = stream.Close()
		}()
	}
}

func (table Handlers) dispatch(s *Stream) (any, error) {
	kind, data, err := s.Receive()
	if err != nil {
		return nil, err
	}
	if kind != Request {
		return nil, Unexpected(kind)
	}
	var req request
	if err := json.Unmarshal(data, &req); err != nil {
		return nil, err
	}
	handler, ok := table[req.Method]
	if !ok {
		return nil, fault.New(fault.NotFound, "unknown primitive %q", req.Method)
	}
	return handler(req.Params, s)
}
