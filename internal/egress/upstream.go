package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/egress/http1"
	"github.com/redoubt-sandbox/redoubt/internal/egress/secret"
)

// exchange is a request that awaits its response.
type exchange struct {
	*http1.Request
	secrets *secret.Exchange // nil unless the response must be scrubbed
}

// upstream is a session's server. Its goroutine passes on what that says,
// and until done is the only one to write to the client.
type upstream struct {
	link   *link
	server net.Conn // the link, or TLS over it

	// These are the session's.
	out  *bufio.Writer
	busy bool // a request has been sent, and its answer not yet awaited

	asked    chan exchange // gets a request before the server does
	answered chan bool     // whether the protocol was switched
	detached atomic.Bool
	ended    atomic.Bool // the client has been told that the server has no more to say
	done     chan struct{}
	failure  string // to be read after done
}

// secure starts TLS on a link, and verifies the server as the host would.
func (p *Proxy) secure(l *link) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(p.ctx, handshakeTimeout)
	defer cancel()
	server := tls.Client(l, &tls.Config{ServerName: l.target.Host.String(), RootCAs: p.roots(), NextProtos: []string{"http/1.1"}})
	return server, server.HandshakeContext(ctx)
}

func (u *upstream) verified() bool { return u.server != net.Conn(u.link) }

// attach makes server the session's upstream.
func (s *session) attach(l *link, server net.Conn) {
	u := &upstream{
		link: l, server: server, out: bufio.NewWriter(server),
		asked: make(chan exchange, 1), answered: make(chan bool, 1), done: make(chan struct{}),
	}
	r := &responder{upstream: u, client: s.client, toClient: bufio.NewWriterSize(s.client, 32<<10)}
	r.in = bufio.NewReaderSize(readFunc(r.read), 32<<10)
	r.httpOnly = l.forward || u.verified() || s.via == ViaHTTP
	r.stopAnswering = sync.OnceFunc(func() { close(u.answered) })
	s.up = u
	go func() {
		defer close(u.done)
		defer r.stopAnswering()
		err := r.run()
		if bad, ok := errors.AsType[badResponse](err); ok {
			u.failure = s.describe(bad.error)
			_, _ = r.toClient.Write(unreachable(l.target.String(), u.failure).response())
			err = nil
		}
		if errors.Is(err, errDetached) {
			return
		}
		u.ended.Store(true)
		if flushed := r.toClient.Flush(); err != nil || flushed != nil || closeWrite(r.client) != nil {
			l.client.Reset()
			l.abort()
		} else if u.failure != "" {
			l.abort()
		}
	}()
}

// detach ends the goroutine while no answer is due. It reports whether the client can still be written to.
func (u *upstream) detach() bool {
	u.detached.Store(true)
	_ = u.link.SetReadDeadline(time.Now())
	<-u.done
	_ = u.link.SetReadDeadline(time.Time{})
	return !u.ended.Load()
}

var errDetached = errors.New("detached")

// badResponse is a fault of the server's that is found before any of the response has gone to the client.
type badResponse struct{ error }

// responder is the state of an upstream's goroutine.
type responder struct {
	*upstream
	in            *bufio.Reader
	client        net.Conn
	toClient      *bufio.Writer
	httpOnly      bool // the server may say nothing but responses
	stopAnswering func()
}

// read flushes first, so that no stream is delayed.
func (r *responder) read(b []byte) (int, error) {
	if err := r.toClient.Flush(); err != nil {
		return 0, err
	}
	return r.server.Read(b)
}

// run returns nil when the server has said all.
func (r *responder) run() error {
	for {
		_, err := r.in.Peek(1)
		switch {
		case r.detached.Load():
			return errDetached
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		select {
		case x := <-r.asked:
			if start, _ := r.in.Peek(len("HTTP/")); string(start) != "HTTP/" && !r.httpOnly && x.secrets == nil {
				return r.relay()
			}
			if more, err := r.respond(x); !more {
				return err
			}
			// Once there has been one response, the rest could be more of it, and must not pass unscrubbed.
			r.httpOnly = r.httpOnly || x.secrets != nil
			if err := r.toClient.Flush(); err != nil {
				return err
			}
			r.answered <- false
		default:
			if r.httpOnly {
				return nil
			}
			return r.relay()
		}
	}
}

// relay passes on the rest of what the server says, without looking. The client's requests are still checked.
func (r *responder) relay() error {
	r.stopAnswering()
	buffered, _ := r.in.Peek(r.in.Buffered())
	_, _ = r.toClient.Write(buffered) // copyBody flushes, and meets any error
	err := copyBody(r.toClient, r.client, r.server, http1.UntilClose)
	if r.detached.Load() {
		return errDetached
	}
	return err
}

// respond passes on one response, and the interim ones before it. It reports whether another can follow.
func (r *responder) respond(x exchange) (more bool, err error) {
	for {
		res, err := http1.ReadResponse(r.in, x.Method)
		if err != nil {
			return false, badResponse{err}
		}
		if more, err = r.pass(x, res); !more || res.Status >= 200 {
			return more, err
		}
	}
}

func (r *responder) pass(x exchange, res *http1.Response) (more bool, err error) {
	switched := res.Status == 101 && x.Header.Values("Upgrade") != nil || x.Method == http1.Connect && res.Status/100 == 2
	if switched {
		res.Length = http1.UntilClose
	}
	body, length := http1.NewBody(r.in, res.Length), res.Length
	content := io.Reader(body)
	if x.secrets != nil {
		var sameLength bool
		if content, sameLength, err = x.secrets.Response(res, body); err != nil {
			return false, badResponse{err}
		}
		if !sameLength && length != http1.UntilClose {
			res.Header.Delete("Content-Length", "Transfer-Encoding")
			if length = http1.Chunked; x.Old() {
				length = http1.UntilClose
				res.Header.Set("Connection", "close")
			} else {
				res.Header.Set("Transfer-Encoding", "chunked")
			}
		}
	}
	_, _ = r.toClient.Write(res.Bytes()) // the next flush returns any error
	if switched {
		r.answered <- true
	}
	if err := copyBody(r.toClient, r.client, content, length); err != nil || length == http1.UntilClose {
		return false, err
	}
	if _, err := io.Copy(io.Discard, body); err != nil { // a decompressor stops short of the last chunk
		return false, err
	}
	if length == http1.Chunked {
		if x.secrets != nil {
			x.secrets.Header(body.Trailer)
		}
		err = http1.Chunks{W: r.toClient}.End(body.Trailer)
	}
	return err == nil, err
}
