package wire

import (
	"context"
	"encoding/json"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// The causes with which a handler's context ends.
var (
	ErrInterrupted error = &fault.Error{Code: fault.Cancelled, Message: "the call was interrupted"}
	ErrAbandoned   error = &fault.Error{Code: fault.Cancelled, Message: "the call was abandoned"}
)

// stopMethod interrupts or abandons the call on another lane. It has no reply.
const stopMethod = "call.stop"

type stopParams struct {
	Lane    uint32 `json:"lane"`
	Abandon bool   `json:"abandon,omitempty"`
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

type server struct {
	table Handlers

	mu    sync.Mutex // guards stops
	stops map[uint32]func(abandon bool)
}

// Host is the guest's end of the connection.
type Host struct {
	session *yamux.Session
	pipes   slots
	lanes   sync.WaitGroup // those that are being served
}

// Accept starts the protocol on the connection to the host, and owns it from then on.
func Accept(conn io.ReadWriteCloser) (*Host, error) {
	session, err := startSession(yamux.Server, conn)
	return &Host{session: session, pipes: make(slots, MaxPipes)}, err
}

// Serve is Accept and Host.Serve, for a guest that opens no pipes.
func (table Handlers) Serve(conn io.ReadWriteCloser) error {
	h, err := Accept(conn)
	if err != nil {
		return err
	}
	return h.Serve(table)
}

// Serve answers calls, side by side, until the connection ends. Those in progress are then abandoned.
func (h *Host) Serve(table Handlers) error {
	sv := &server{table: table, stops: map[uint32]func(bool){}}
	for {
		stream, err := h.session.AcceptStream()
		if err != nil {
			defer sv.abandonAll()
			return h.session.Close()
		}
		ctx, release := sv.admit(stream)
		h.lanes.Go(func() {
			defer release()
			for l, again := newLane(stream), true; again; {
				again = sv.serve(ctx, l)
			}
		})
	}
}

// Wait follows Serve, and returns once its calls have ended or patience has.
func (h *Host) Wait(patience time.Duration) {
	ended := make(chan struct{})
	go func() { h.lanes.Wait(); close(ended) }()
	select {
	case <-ended:
	case <-time.After(patience):
	}
}

func (sv *server) abandonAll() {
	sv.mu.Lock()
	defer sv.mu.Unlock()
	for _, stop := range sv.stops {
		stop(true)
	}
}

// admit makes a lane's calls stoppable.
func (sv *server) admit(stream *yamux.Stream) (ctx context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	id := stream.StreamID()
	sv.mu.Lock()
	defer sv.mu.Unlock()
	sv.stops[id] = func(abandon bool) {
		if !abandon {
			cancel(ErrInterrupted)
			return
		}
		cancel(ErrAbandoned)
		_ = stream.SetDeadline(time.Now())
	}
	return ctx, func() {
		sv.mu.Lock()
		delete(sv.stops, id)
		sv.mu.Unlock()
		cancel(ErrAbandoned)
		_ = stream.SetDeadline(time.Now()) // for whatever the handler left reading or writing
		_ = stream.Close()
	}
}

// serve answers one call, and reports whether the lane can take another.
func (sv *server) serve(ctx context.Context, l *lane) (again bool) {
	s := &Stream{r: l.reader, w: l, ctx: ctx}
	kind, data, err := s.Receive()
	if err != nil {
		return false
	}
	s.used.Store(false)
	var req request
	var result any
	if kind != Request {
		err = Unexpected(kind)
	} else if err = json.Unmarshal(data, &req); err == nil && req.Method == stopMethod {
		sv.stop(req.Params)
		return false
	} else if handler, ok := sv.table[req.Method]; ok {
		result, err = handler(req.Params, s)
	} else if err == nil {
		err = fault.New(fault.NotFound, "unknown primitive %q", req.Method)
	}

	s.mu.Lock() // a straggler may be in the middle of a frame
	defer s.mu.Unlock()
	last := &Stream{w: l, pending: s.pending}
	if again = s.retire() && ctx.Err() == nil && kind == Request; again {
		_ = last.Queue(reusable, nil) // Send meets any error too
	}
	return last.Reply(result, err) == nil && again
}

func (sv *server) stop(params json.RawMessage) {
	var p stopParams
	sv.mu.Lock()
	defer sv.mu.Unlock()
	if json.Unmarshal(params, &p) == nil && sv.stops[p.Lane] != nil {
		sv.stops[p.Lane](p.Abandon)
	}
}
