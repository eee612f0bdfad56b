package secret

import (
	"encoding/binary"
	"io"
	"math"
	"slices"
)

// The parts of a WebSocket frame's first two bytes (RFC 6455, 5.2).
const (
	frameFinal    = 0x80
	frameReserved = 0x70
	frameOpcode   = 0x0f
	frameControl  = 0x08
	frameMasked   = 0x80

	maxControl = 125
	maxPiece   = 1 << 20 // a longer frame goes on in fragments
)

// frames scrubs what a WebSocket server sends. It makes the frames anew, as a
// value may lie across two, with their headers in between.
type frames struct {
	scrubber
	source io.Reader

	first        byte   // of the frame being read
	left         uint64 // of its payload
	piece, frame []byte
	ready        []byte
}

func (f *frames) Read(p []byte) (int, error) {
	if len(f.ready) == 0 {
		if err := f.readPiece(); err != nil {
			return 0, err
		}
	}
	n := copy(p, f.ready)
	f.ready = f.ready[n:]
	return n, nil
}

func (f *frames) readHeader() error {
	var b [8]byte
	if _, err := io.ReadFull(f.source, b[:2]); err != nil {
		return err
	}
	f.first, f.left = b[0], uint64(b[1])
	if f.first&frameReserved != 0 || f.left&frameMasked != 0 || f.first&frameControl != 0 && f.left > maxControl {
		return ErrOpaque
	}
	if f.left <= maxControl {
		return nil
	}
	size := b[:]
	if clear(size); f.left == 126 {
		size = b[6:]
	}
	_, err := io.ReadFull(f.source, size)
	f.left = binary.BigEndian.Uint64(b[:])
	return err
}

func (f *frames) readPiece() error {
	if f.left == 0 {
		if err := f.readHeader(); err != nil {
			return err
		}
	}
	size := int(min(f.left, maxPiece))
	f.piece = slices.Grow(f.piece[:0], size)[:size]
	if _, err := io.ReadFull(f.source, f.piece); err != nil {
		return err
	}
	first := f.first
	if f.left -= uint64(size); f.left > 0 {
		first &^= frameFinal
		f.first &^= frameOpcode
	}
	var payload []byte
	if first&frameControl != 0 { // it may come between a message's fragments
		payload = f.scrub(f.piece)
		payload = payload[:min(len(payload), maxControl)]
	} else {
		payload = f.next(f.piece, first&frameFinal != 0)
	}
	switch n := len(payload); {
	case n <= maxControl:
		f.frame = append(f.frame[:0], first, byte(n))
	case n <= math.MaxUint16:
		f.frame = binary.BigEndian.AppendUint16(append(f.frame[:0], first, 126), uint16(n))
	default:
		f.frame = binary.BigEndian.AppendUint64(append(f.frame[:0], first, 127), uint64(n))
	}
	f.frame = append(f.frame, payload...)
	f.ready = f.frame
	return nil
}
