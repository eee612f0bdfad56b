package wire

import (
	"errors"
	"io"
	"net"
	"sync"
)

// buffer holds one piece, with room for its header. Four fill a stream's window.
type buffer [128 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func takeBuffer() *buffer { return buffers.Get().(*buffer) } //nolint:forcetypeassert // it holds nothing else

const smallBuffer = 4 << 10

// pump moves bytes from r to send, which gets them after room for a header.
// A connection has a large buffer only while a small one would not do.
func pump(r io.Reader, send func(piece []byte) error) (total int64, err error) {
	small := make([]byte, smallBuffer)
	var large *buffer
	for space := small; err == nil; {
		var n int
		if n, err = r.Read(space[pieceHeader:]); n > 0 {
			if err := send(space[:pieceHeader+n]); err != nil {
				return total, err
			}
			total += int64(n)
		}
		switch busy := err == nil && pieceHeader+n >= len(small); {
		case busy && large == nil:
			large = takeBuffer()
			space = large[:]
		case !busy && large != nil:
			buffers.Put(large)
			space, large = small, nil
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return total, err
}

// ReadFrom makes io.Copy to a pipe fast.
func (p *Pipe) ReadFrom(r io.Reader) (int64, error) { return pump(r, p.send) }

// WriteTo makes io.Copy from a pipe fast.
func (p *Pipe) WriteTo(w io.Writer) (int64, error) {
	return pump(p, func(piece []byte) error {
		_, err := w.Write(piece[pieceHeader:])
		return err
	})
}

// Join relays between the pipe and conn until both directions have ended, and
// closes both. It passes half closes and resets on, and returns the bytes that
// it read from the pipe and wrote to it. Reset cuts it short.
func (p *Pipe) Join(conn net.Conn) (read, written int64) {
	abort := func() {
		if tcp, ok := conn.(interface{ SetLinger(int) error }); ok {
			_ = tcp.SetLinger(0) // so that a body cut short does not look whole
		}
		_ = conn.Close()
	}
	received, sent := make(chan error, 1), make(chan error, 1)
	go func() {
		var err error
		read, err = p.WriteTo(conn)
		if half, ok := conn.(interface{ CloseWrite() error }); ok && err == nil {
			_ = half.CloseWrite() // if conn has failed, the other direction finds out
		}
		received <- err
	}()
	go func() {
		var err error
		if written, err = p.ReadFrom(conn); err == nil {
			err = p.CloseWrite()
		}
		sent <- err
	}()
	whole := false // conn has been given all that the other end had to say
	for done := p.done; received != nil || sent != nil; {
		select {
		case err := <-received:
			// After a failed write to conn, what it said before it failed is still to be read.
			if received, whole = nil, err == nil; !whole && sent == nil {
				p.Reset()
			}
		case err := <-sent:
			if sent = nil; err != nil && !errors.Is(err, ErrReset) || received == nil && !whole {
				p.Reset()
			}
		case <-done:
			if done = nil; p.sawEOF() && !p.closed.Load() {
				_ = conn.Close()
			} else {
				abort()
			}
		}
	}
	if !whole {
		abort()
	}
	_, _ = p.Close(), conn.Close()
	return read, written
}

func (p *Pipe) sawEOF() bool {
	p.deadlines.Lock()
	defer p.deadlines.Unlock()
	return p.eof
}
