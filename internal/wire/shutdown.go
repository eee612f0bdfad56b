package wire

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
)

// In yamux 0.1.2, whoever waits on a stream spins from when its session starts to close until
// that has closed the stream too. A thousand pipes would keep the closer from a processor for
// a minute. Only a deadline ends the spinning, so each is given one, which reads as the end.
// This file can go once yamux returns there by itself.

// pipeLanes has a key for the lane of each pipe in this process.
var pipeLanes sync.Map

func losePipes(session *yamux.Session) {
	for key := range pipeLanes.Range {
		if l, ok := key.(*lane); ok && l.Session() == session {
			l.lost.Store(true)
			l.expireIfLost()
		}
	}
}

func (l *lane) expireIfLost() {
	if l.lost.Load() {
		_ = l.SetDeadline(time.Unix(1, 0))
	}
}

// watched is a session's connection. It loses the pipes before yamux hears that it has ended.
type watched struct {
	io.ReadWriteCloser
	session atomic.Pointer[yamux.Session]
}

func startSession(start func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error), conn io.ReadWriteCloser) (*yamux.Session, error) {
	w := &watched{ReadWriteCloser: &joiner{ReadWriteCloser: conn}}
	session, err := start(w, muxConfig())
	w.session.Store(session)
	return session, err
}

func (w *watched) Read(b []byte) (int, error) {
	n, err := w.ReadWriteCloser.Read(b)
	if err != nil && n == 0 {
		losePipes(w.session.Load())
	}
	return n, err
}

func (w *watched) Write(b []byte) (int, error) {
	n, err := w.ReadWriteCloser.Write(b)
	if err != nil {
		losePipes(w.session.Load())
	}
	return n, err
}

// Close comes just after the session has started to close, for whatever other cause.
func (w *watched) Close() error {
	losePipes(w.session.Load())
	return w.ReadWriteCloser.Close()
}

// Read still returns all that had arrived.
func (l *lane) Read(b []byte) (int, error) {
	l.expireIfLost()
	n, err := l.Stream.Read(b)
	if errors.Is(err, yamux.ErrTimeout) && l.lost.Load() {
		err = io.EOF
	}
	return n, err
}

func (l *lane) Write(b []byte) (int, error) {
	l.expireIfLost()
	n, err := l.Stream.Write(b)
	if errors.Is(err, yamux.ErrTimeout) && l.lost.Load() {
		err = yamux.ErrSessionShutdown
	}
	return n, err
}
