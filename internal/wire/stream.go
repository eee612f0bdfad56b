// Package wire is the protocol between the host and the guest: one multiplexed
// connection, one stream for each call in progress, and typed frames within a stream.
//
// A call is a Request frame, then any number of data frames in both directions,
// then one Result or Failure frame from the guest.
package wire

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// Kind says what a frame holds.
type Kind byte

// The kinds of frame. Clients depend on their numbers.
const (
	Request Kind = iota + 1 // JSON: the primitive's name and parameters
	Result                  // JSON: the primitive's result
	Failure                 // JSON: a fault.Error
	End                     // the host has no more data: end of input, of a cache or of the steps

	Stdin   // bytes for a command
	Stdout  // bytes from a command, or from its terminal
	Stderr  // bytes from a command
	Started // the command runs and can be signalled
	Stopped // the command was suspended from its terminal

	Object   // a chunk or a listing
	Cache    // a piece of the stat cache
	Step     // a tree.Step
	Progress // JSON: a ScanProgress

	Data   // a piece of a call's input or output
	Notice // JSON: something that a client's user should know

	Ask // JSON: what a scan has Asked

	reusable // the guest will take another call on this stream after the reply

	Glimpsed // JSON: a Glimpse, which only a host that asks is given
)

// MaxFrame bounds what a peer can make the other allocate.
const MaxFrame = tree.MaxListing

const headerSize = 5

// Stream carries frames. One goroutine may receive while many send.
type Stream struct {
	r   io.Reader
	buf []byte // the last frame received

	mu      sync.Mutex // guards w and pending
	w       io.Writer
	pending []byte

	// The rest is for a stream that is one call of a Conn.
	ctx     context.Context
	gate    Gate
	used    atomic.Bool // the host sent data or the guest asked for some, so some may be unread
	retired atomic.Bool
	passed  func(Kind) // if set, is told of each frame that the host sends, and each of data that it gets
}

// Gate is something that a handler holds while it works.
type Gate interface {
	Enter()
	Leave()
}

// Within runs a handler inside the gate, which it leaves while it waits for
// the host, in Send or Receive.
func (s *Stream) Within(gate Gate, handler func()) {
	s.gate = gate
	gate.Enter()
	defer gate.Leave()
	handler()
}

// Yield leaves the gate for a moment, in a handler that works long without a
// Send or a Receive. It returns the cause if the call's Context has ended.
func (s *Stream) Yield() error {
	if s.gate != nil {
		s.gate.Leave()
		s.gate.Enter()
	}
	return context.Cause(s.Context())
}

// Context is for a guest's handler, and ends when the host interrupts or abandons
// the call. Its cause is ErrInterrupted if the host still waits for a result.
func (s *Stream) Context() context.Context {
	if s.ctx == nil {
		return context.Background()
	}
	return s.ctx
}

// retire keeps a call's stragglers away from the next call on its lane, and
// reports whether there can be one.
func (s *Stream) retire() (clean bool) {
	s.retired.Store(true)
	return !s.used.Load()
}

// NewStream returns a stream that reads no further than the frames it returns.
func NewStream(rw io.ReadWriter) *Stream { return &Stream{r: rw, w: rw} }

// NewBufferedStream returns a stream that is the only reader of rw.
func NewBufferedStream(rw io.ReadWriter) *Stream { return &Stream{r: bufio.NewReader(rw), w: rw} }

// Send writes a frame, and any that were queued before it.
func (s *Stream) Send(kind Kind, data []byte) error { return s.write(kind, data, 0) }

// Queue is Send for many small frames: they may wait for a later Send.
func (s *Stream) Queue(kind Kind, data []byte) error { return s.write(kind, data, 128<<10) }

func (s *Stream) write(kind Kind, data []byte, hold int) error {
	if len(data) > MaxFrame {
		return fault.New(fault.TooLarge, "a message of %d bytes is over the limit of %d", len(data), MaxFrame)
	}
	if s.gate != nil {
		s.gate.Leave()
		defer s.gate.Enter()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx == nil {
		s.used.Store(true)
	}
	if s.retired.Load() {
		return io.ErrClosedPipe
	}
	if s.passed != nil {
		s.passed(kind)
	}
	s.pending = binary.BigEndian.AppendUint32(append(s.pending, byte(kind)), uint32(len(data)))
	if len(data) <= 64<<10 {
		s.pending, data = append(s.pending, data...), nil
		if len(s.pending) < hold {
			return nil
		}
	}
	_, err := s.w.Write(s.pending)
	s.pending = s.pending[:0]
	if err == nil && data != nil {
		_, err = s.w.Write(data)
	}
	return err
}

// SendJSON sends v as JSON.
func (s *Stream) SendJSON(kind Kind, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return s.Send(kind, data)
}

// SendPieces sends data of any size as frames of one kind.
func (s *Stream) SendPieces(kind Kind, data []byte) error {
	for piece := range slices.Chunk(data, 1<<20) {
		if err := s.Send(kind, piece); err != nil {
			return err
		}
	}
	return nil
}

// Receive returns the next frame. The data is valid until the next call.
func (s *Stream) Receive() (Kind, []byte, error) {
	if s.gate != nil {
		s.gate.Leave()
		defer s.gate.Enter()
	}
	if s.ctx != nil {
		s.used.Store(true)
	}
	if s.retired.Load() {
		return 0, nil, io.ErrClosedPipe
	}
	var header [headerSize]byte
	if _, err := io.ReadFull(s.r, header[:]); err != nil {
		return 0, nil, err
	}
	size := int(binary.BigEndian.Uint32(header[1:]))
	if size > MaxFrame {
		return 0, nil, fault.New(fault.TooLarge, "the peer sent a frame of %d bytes; the limit is %d", size, MaxFrame)
	}
	s.buf = slices.Grow(s.buf[:0], size)[:size]
	if _, err := io.ReadFull(s.r, s.buf); err != nil {
		return 0, nil, err
	}
	return Kind(header[0]), s.buf, nil
}

// Reply ends a call with its result, or with err if that is not nil.
func (s *Stream) Reply(result any, err error) error {
	return s.Send(encodeReply(result, err))
}

func encodeReply(result any, err error) (Kind, []byte) {
	data, encoded := result.(json.RawMessage)
	if err == nil {
		if !encoded {
			data, err = json.Marshal(result)
		}
		if len(data) > MaxFrame {
			err = fault.New(fault.TooLarge, "the result has %d bytes; the limit is %d", len(data), MaxFrame).WithHint("ask for less at a time")
		} else if err == nil {
			return Result, data
		}
	}
	data, _ = json.Marshal(fault.From(err)) // it holds only strings
	return Failure, data
}

// Await reads until the call ends and decodes its result. Data frames go to
// onFrame, which may be nil if none is expected. It takes the peer's word; an Exchange and Greeting do not.
func (s *Stream) Await(result any, onFrame func(Kind, []byte) error) error {
	for {
		kind, data, err := s.Receive()
		switch {
		case err != nil:
			return fmt.Errorf("%w: %w", ErrLost, err)
		case kind == Result:
			return json.Unmarshal(data, result)
		case kind == Failure:
			failure := new(fault.Error)
			if err := json.Unmarshal(data, failure); err != nil {
				return err
			}
			return failure
		case onFrame == nil:
			return Unexpected(kind)
		}
		if err := onFrame(kind, data); err != nil {
			return err
		}
	}
}

// Greeting reads a reply that a guest sends before the connection is multiplexed.
func (s *Stream) Greeting(out any) error {
	kind, data, err := s.Receive()
	if fault.Is(err, fault.TooLarge) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w: %w", ErrLost, err)
	}
	return decodeReply(kind, data, out)
}

// Unexpected is the error for a frame that has no place in the call.
func Unexpected(kind Kind) error {
	return fmt.Errorf("protocol error: unexpected frame of kind %d", kind)
}
