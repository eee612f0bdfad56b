// Package wire is the protocol between the host and the guest: one multiplexed
// connection, one stream per call, and typed frames within a stream.
//
// A call is a Request frame, then any number of data frames in both directions,
// then one Result or Failure frame from the guest.
package wire

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"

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
}

// NewStream returns a stream that reads no further than the frames it returns.
func NewStream(rw io.ReadWriter) *Stream { return &Stream{r: rw, w: rw} }

func newBufferedStream(rw io.ReadWriter) *Stream { return &Stream{r: bufio.NewReader(rw), w: rw} }

// Send writes a frame, and any that were queued before it.
func (s *Stream) Send(kind Kind, data []byte) error { return s.write(kind, data, 0) }

// Queue is Send for many small frames: they may wait for a later Send.
func (s *Stream) Queue(kind Kind, data []byte) error { return s.write(kind, data, 128<<10) }

func (s *Stream) write(kind Kind, data []byte, hold int) error {
	if len(data) > MaxFrame {
		return fault.New(fault.TooLarge, "a message of %d bytes is over the limit of %d", len(data), MaxFrame)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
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
	if err != nil {
		return s.SendJSON(Failure, fault.From(err))
	}
	return s.SendJSON(Result, result)
}

// Await reads until the call ends and decodes its result. Data frames go to
// onFrame, which may be nil if none is expected.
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

// Unexpected is the error for a frame that has no place in the call.
func Unexpected(kind Kind) error { return fmt.Errorf("protocol error: unexpected frame of kind %d", kind) }
