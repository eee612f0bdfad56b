package redoubt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// cancelInterval is how often a call is told to end, as the telling can overtake the call.
	cancelInterval = 200 * time.Millisecond
	// cancelPatience is how long it then has. A cell that ignores interrupts is killed well within it.
	cancelPatience = 15 * time.Second
	// readPatience is how long a call that has ended waits for a Read of its input to return.
	readPatience = 100 * time.Millisecond
	pieceSize    = 256 << 10
)

// transport leads to whatever serves sandboxes. A connection carries one call at a time.
type transport interface {
	connect(context.Context) (io.ReadWriteCloser, error)
	// stale reports whether a connection has ended while it was idle.
	stale(io.Closer) bool
	// isLocal reports whether the paths that it names are this machine's.
	isLocal() bool
	// explain says why a connection broke.
	explain(err error) error
	close() error
}

// client makes calls over a transport.
type client struct {
	transport
	onNotice  func(Notice)
	idle      chan *connection
	lastID    atomic.Int64
	sandboxes atomic.Int64 // that are open or opening: one, and its forks
}

type connection struct {
	*wire.Stream
	io.Closer
}

// call is a request, and where its data comes from and goes.
type call struct {
	Method  string `json:"method"`
	Params  any    `json:"params,omitempty"`
	Sandbox string `json:"sandbox,omitempty"`
	ID      string `json:"id"`
	Attempt string `json:"attempt,omitempty"`

	input                  io.Reader
	output, stdout, stderr io.Writer
	progress               func(wire.Kind) // takes Started and Stopped
	onNotice               func(Notice)    // in place of the client's
}

func newClient(t transport, onNotice func(Notice)) *client {
	if onNotice == nil {
		onNotice = logAlarm
	}
	return &client{transport: t, onNotice: onNotice, idle: make(chan *connection, 4)}
}

func (c *client) take(ctx context.Context) (*connection, error) {
	for {
		select {
		case conn := <-c.idle:
			if !c.stale(conn.Closer) {
				return conn, nil
			}
			_ = conn.Close()
		default:
			conn, err := c.connect(ctx)
			if err != nil {
				return nil, err
			}
			return &connection{wire.NewBufferedStream(conn), conn}, nil
		}
	}
}

func (c *client) keep(conn *connection) {
	select {
	case c.idle <- conn:
	default:
		_ = conn.Close()
	}
}

// letGo ends the transport after its last sandbox.
func (c *client) letGo() error {
	if c.sandboxes.Add(-1) > 0 {
		return nil
	}
	err := c.close()
	for {
		select {
		case conn := <-c.idle:
			_ = conn.Close()
		default:
			return err
		}
	}
}

// do makes a call, and decodes its result into result, which may be nil.
func (c *client) do(ctx context.Context, req call, result any) error {
	if ctx.Err() != nil {
		return cancelled(ctx)
	}
	conn, err := c.take(ctx)
	if err != nil {
		return err
	}
	req.Attempt = attemptIn(ctx, req.Sandbox)
	if req.ID = strconv.FormatInt(c.lastID.Add(1), 10); result == nil {
		result = new(struct{})
	}
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	ended := make(chan struct{})
	undisturbed := context.AfterFunc(ctx, func() { c.interrupt(req.ID, conn, ended) })

	var broken error // the first failure to take the output
	fed := make(chan struct{})
	if err = conn.SendJSON(wire.Request, req); err != nil || req.input == nil {
		close(fed)
	} else {
		go func() { defer close(fed); feed(conn, req.input, abort) }()
	}
	if _, unsent := errors.AsType[*net.OpError](err); unsent {
		err = fmt.Errorf("%w: %w", wire.ErrLost, err)
	} else if err == nil {
		err = conn.Await(result, func(kind wire.Kind, data []byte) error { return c.deliver(&req, kind, data, &broken, abort) })
	}
	close(ended)
	_, refused := errors.AsType[*fault.Error](err)
	c.settle(conn, undisturbed() && (err == nil || refused && !errors.Is(err, wire.ErrLost)), fed)

	switch {
	case broken != nil:
		return broken
	case ctx.Err() != nil && err != nil:
		return cancelled(ctx)
	case errors.Is(err, wire.ErrLost):
		return c.explain(err)
	}
	if ran, ok := result.(interface{ Reported() *wire.Report }); ok && ctx.Err() != nil && ran.Reported().Interrupted {
		return cancelled(ctx)
	}
	return public(err)
}

// settle keeps a connection for another call if nothing more will be sent on it.
func (c *client) settle(conn *connection, clean bool, fed <-chan struct{}) {
	select {
	case <-fed:
		if clean {
			c.keep(conn)
			return
		}
	default:
	}
	_ = conn.Close()
	select {
	case <-fed:
	case <-time.After(readPatience):
	}
}

func cancelled(ctx context.Context) error {
	if own, ok := context.Cause(ctx).(*Error); ok { //nolint:errorlint // only what a call itself gave as the cause
		return own
	}
	return failure(ErrCancelled, "the call was interrupted: %w", context.Cause(ctx))
}

// interrupt asks for a call to end by itself, so that its caller gets the output
// so far, and knows that it has ended. Failing that, it hangs up.
func (c *client) interrupt(id string, conn *connection, ended <-chan struct{}) {
	hangUp := time.AfterFunc(cancelPatience, func() { _ = conn.Close() })
	defer hangUp.Stop()
	for {
		// If this fails, the transport has gone and takes the call with it.
		_ = c.do(context.Background(), call{Method: wire.CancelCall.Name, Params: wire.CancelParams{ID: id}}, nil)
		select {
		case <-ended:
			return
		case <-time.After(cancelInterval):
		}
	}
}

// feed sends a call's input. One that fails gets no End, so it never counts as whole.
func feed(conn *connection, input io.Reader, abort func(error)) {
	buf := make([]byte, pieceSize)
	for {
		n, err := input.Read(buf)
		if n > 0 && conn.Send(wire.Data, buf[:n]) != nil {
			return // the call has ended, and says why
		}
		if err == io.EOF { // a wrapped EOF is a failure, by io's own rule
			_ = conn.Send(wire.End, nil)
			return
		} else if err != nil {
			abort(failure(ErrCancelled, "read the input: %w", err))
			return
		}
	}
}

func (c *client) deliver(req *call, kind wire.Kind, data []byte, broken *error, abort func(error)) error {
	var w io.Writer
	switch kind {
	case wire.Data:
		w = req.output
	case wire.Stdout:
		w = req.stdout
	case wire.Stderr:
		w = req.stderr
	case wire.Started, wire.Stopped:
		if req.progress != nil {
			req.progress(kind)
		}
	case wire.Notice:
		var notice Notice
		if err := json.Unmarshal(data, &notice); err != nil {
			return err
		}
		if req.onNotice != nil {
			req.onNotice(notice)
		} else {
			c.onNotice(notice)
		}
	default:
		return wire.Unexpected(kind)
	}
	if w != nil && *broken == nil {
		if _, err := w.Write(data); err != nil {
			if *broken = err; !errors.As(err, new(*Error)) {
				*broken = failure(ErrCancelled, "write the output: %w", err)
			}
			abort(*broken)
		}
	}
	return nil
}

// orEmpty is for a call that takes input, and so waits for its end even if there is none.
func orEmpty(input io.Reader) io.Reader {
	if input == nil {
		return io.MultiReader()
	}
	return input
}
