package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
)

// ErrReset means that the other end gave a pipe up.
var ErrReset = errors.New("the connection was reset")

// Pipe is a network connection across the trust boundary. It is a net.Conn with
// a window of its own, so one that stalls holds up nothing else.
//
// Yamux has a half close and no reset, and a connection needs both. So bytes go
// in pieces, each after its length. An empty piece is the half close, and the end
// of the stream is the full one: a reset, unless the half close came first.
type Pipe struct {
	lane    *lane
	release func() // once both sides have closed

	reading sync.Mutex // guards these two
	left    uint32     // of the current piece
	eof     bool

	writing sync.Mutex // guards shut
	shut    bool       // by the half close, or by a piece that was cut short

	deadlines sync.Mutex // keeps a deadline from being set once closed or eof is
	closed    atomic.Bool
	done      chan struct{}
	finish    func() // closes done
	draining  sync.WaitGroup
}

const pieceHeader = 4

func newPipe(l *lane, release func()) *Pipe {
	pipeLanes.Store(l, nil)
	p := &Pipe{lane: l, release: func() { pipeLanes.Delete(l); release() }, done: make(chan struct{})}
	p.finish = sync.OnceFunc(func() { close(p.done) })
	return p
}

// slots counts open pipes.
type slots chan struct{}

func (s slots) free() { <-s }

func (s slots) open(session *yamux.Session) (*Pipe, error) {
	select {
	case s <- struct{}{}:
	default:
		return nil, ErrBusy
	}
	stream, err := session.OpenStream()
	if err != nil {
		s.free()
		return nil, fmt.Errorf("%w: %w", ErrLost, err)
	}
	return newPipe(newLane(stream), s.free), nil
}

// Done is closed when this end has been closed, or all has been read and the other has.
func (p *Pipe) Done() <-chan struct{} { return p.done }

func (p *Pipe) Read(b []byte) (int, error) {
	p.reading.Lock()
	defer p.reading.Unlock()
	switch {
	case p.closed.Load():
		return 0, net.ErrClosed
	case p.eof:
		return 0, io.EOF
	case p.left == 0:
		header, err := p.lane.reader.Peek(pieceHeader) // which loses nothing at a deadline
		if err != nil {
			return 0, p.explain(err)
		}
		p.left = binary.BigEndian.Uint32(header)
		if _, _ = p.lane.reader.Discard(pieceHeader); p.left == 0 {
			p.deadlines.Lock()
			defer p.deadlines.Unlock()
			p.eof = true
			_ = p.lane.SetReadDeadline(time.Time{})
			p.draining.Go(p.drain)
			return 0, io.EOF
		}
	}
	n, err := p.lane.reader.Read(b[:min(uint64(len(b)), uint64(p.left))])
	p.left -= uint32(n)
	return n, p.explain(err)
}

// drain reads until the other end closes, which also frees a write that waits there.
func (p *Pipe) drain() {
	for {
		if _, err := p.lane.reader.Discard(1 << 30); err != nil {
			p.finish()
			return
		}
	}
}

func (p *Pipe) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case p.closed.Load():
		return net.ErrClosed
	case errors.Is(err, yamux.ErrTimeout):
		return err
	}
	p.finish()
	return ErrReset
}

func (p *Pipe) Write(b []byte) (n int, err error) {
	piece := make([]byte, min(pieceHeader+len(b), smallBuffer))
	if len(b) > smallBuffer {
		large := takeBuffer()
		defer buffers.Put(large) // yamux keeps no piece once its write has returned
		piece = large[:]
	}
	for n < len(b) {
		size := copy(piece[pieceHeader:], b[n:])
		if err := p.send(piece[:pieceHeader+size]); err != nil {
			return n, err
		}
		n += size
	}
	return n, nil
}

// send writes a piece that has room for its header.
func (p *Pipe) send(piece []byte) error {
	p.writing.Lock()
	defer p.writing.Unlock()
	select {
	case <-p.done:
		return p.explain(ErrReset)
	default:
	}
	if p.shut {
		return io.ErrClosedPipe
	}
	binary.BigEndian.PutUint32(piece, uint32(len(piece)-pieceHeader))
	n, err := p.lane.Write(piece)
	p.shut = err != nil && n > 0 || err == nil && n == pieceHeader
	return p.explain(err)
}

// CloseWrite ends this direction, and leaves the other open.
func (p *Pipe) CloseWrite() error { return p.send(make([]byte, pieceHeader)) }

// Close ends both directions, and never waits. The other end still reads all
// that was written, and then io.EOF.
func (p *Pipe) Close() error {
	p.close(true)
	return nil
}

// Reset is Close for a connection that failed: the other end reads ErrReset in place of io.EOF.
func (p *Pipe) Reset() { p.close(false) }

func (p *Pipe) close(clean bool) {
	p.deadlines.Lock()
	defer p.deadlines.Unlock()
	if p.closed.Swap(true) {
		return
	}
	p.finish()
	if _ = p.lane.SetWriteDeadline(time.Now()); !p.eof {
		_ = p.lane.SetReadDeadline(time.Now())
	}
	go func() {
		// The deadline brings everyone else out.
		p.writing.Lock()
		p.reading.Lock()
		shut, eof := p.shut, p.eof
		p.reading.Unlock()
		p.writing.Unlock()
		_ = p.lane.SetDeadline(time.Time{})
		p.lane.expireIfLost()
		// Both ends may be closing with full windows, so each must read meanwhile.
		if !eof {
			p.draining.Go(p.drain)
		}
		if clean && !shut {
			_, _ = p.lane.Write(make([]byte, pieceHeader))
		}
		_ = p.lane.Close()
		p.draining.Wait()
		p.release()
	}()
}

// SetDeadline implements net.Conn.
func (p *Pipe) SetDeadline(t time.Time) error {
	return errors.Join(p.SetReadDeadline(t), p.SetWriteDeadline(t))
}

// SetReadDeadline implements net.Conn.
func (p *Pipe) SetReadDeadline(t time.Time) error {
	p.deadlines.Lock()
	defer p.deadlines.Unlock()
	if p.closed.Load() || p.eof {
		return nil
	}
	return p.lane.SetReadDeadline(t)
}

// SetWriteDeadline implements net.Conn. A write that is cut short ends its direction.
func (p *Pipe) SetWriteDeadline(t time.Time) error {
	p.deadlines.Lock()
	defer p.deadlines.Unlock()
	if p.closed.Load() {
		return nil
	}
	return p.lane.SetWriteDeadline(t)
}

// LocalAddr implements net.Conn.
func (p *Pipe) LocalAddr() net.Addr { return p.lane.LocalAddr() }

// RemoteAddr implements net.Conn.
func (p *Pipe) RemoteAddr() net.Addr { return p.lane.RemoteAddr() }
