package egress

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/egress/http1"
	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// lingering is how long a refused client may go on sending. To hang up
// on it at once would be a reset, which can overtake the explanation.
const lingering = 2 * time.Second

// session is one connection from the sandbox. The goroutine that serves it reads
// the client and writes to the server. An upstream does the reverse.
type session struct {
	*Proxy
	via    string
	pipe   *wire.Pipe
	client net.Conn // the pipe, or TLS that is ended on it
	in     *bufio.Reader
	up     *upstream // nil until there is a server
}

func newSession(p *Proxy, pipe *wire.Pipe, via string) *session {
	s := &session{Proxy: p, via: via, pipe: pipe, client: pipe}
	s.in = bufio.NewReaderSize(readFunc(s.read), 32<<10)
	return s
}

type readFunc func([]byte) (int, error)

func (f readFunc) Read(b []byte) (int, error) { return f(b) }

// read flushes first, so that bytes are gathered only while more are at hand.
func (s *session) read(b []byte) (int, error) {
	if s.up != nil {
		if err := s.up.out.Flush(); err != nil {
			return 0, err
		}
	}
	return s.client.Read(b)
}

// promptly runs a part of a handshake, for which the client has only so long.
func (s *session) promptly(read func()) {
	_ = s.pipe.SetReadDeadline(time.Now().Add(s.world.handshake))
	read()
	_ = s.pipe.SetReadDeadline(time.Time{})
}

// serveProxy serves a client that read the proxy variables.
func (s *session) serveProxy() {
	var first []byte
	var err error
	if s.promptly(func() { first, err = s.in.Peek(1) }); err != nil {
		return
	}
	if first[0] != socksVersion {
		s.end(s.requests(s.proxyRequest, nil))
		return
	}
	var host string
	var port uint16
	if s.promptly(func() { host, port, err = readSOCKS(s.in, s.pipe) }); err != nil {
		return
	}
	s.via = ViaSOCKS
	l, refused := s.dialTunnel(host, port, func() {})
	if refused != nil {
		s.hangUp(socksReply(socksCode(refused.verdict)))
		return
	}
	s.end(s.tunnel(l, socksReply(socksOK)))
}

// serveDirect serves a connection that the guest trapped.
func (s *session) serveDirect(want wire.Want) {
	l, refused := s.dialTunnel(want.Name, want.Port, func() { _ = s.pipe.Answer(wire.Allowed) })
	if refused != nil {
		_ = s.pipe.Answer(refused.verdict)
		return
	}
	s.end(s.tunnel(l, []byte{byte(wire.Connected)}))
}

// dialTunnel takes port 80 for plain HTTP, as few of the hosts' proxies would tunnel to it.
func (s *session) dialTunnel(name string, port uint16, checked func()) (*link, *refusal) {
	host, err := hostrule.ParseHost(name)
	if err != nil || port == 0 {
		return nil, s.deny(Decision{Via: s.via, Target: fmt.Sprintf("%s:%d", clip(name), port), Reason: "it is not a host and a port"})
	}
	return s.connect(s.pipe, s.via, hostrule.Target{Host: host, Port: port}, port == 80, checked)
}

// turnAway refuses a connection past the bound, and reads nothing.
func (p *Proxy) turnAway(want wire.Want, pipe *wire.Pipe) {
	reason := fmt.Sprintf("the sandbox has %d connections open, which is the limit", cap(p.slots))
	p.config.Report(Decision{Via: ViaDirect, Target: "a new connection", Reason: reason})
	if want.Purpose == wire.ToProxy {
		(&session{Proxy: p, pipe: pipe, client: pipe}).hangUp((&refusal{wire.Busy, 503, reason}).response())
	} else {
		_ = pipe.Answer(wire.Busy)
	}
}

// farewell ends a session with bytes that are not HTTP.
type farewell []byte

func (farewell) Error() string { return "refused" }

// end closes both sides, once the client has no more to say or err has stopped the reading.
func (s *session) end(err error) {
	var last []byte
	if refused, ok := errors.AsType[*refusal](err); ok {
		last = refused.response()
	} else if words, ok := errors.AsType[farewell](err); ok {
		last = words
	}
	if u := s.up; u != nil {
		switch {
		case last != nil:
			if !u.detach() {
				last = nil // the client has been told that the server hung up
			}
		case err == nil || u.link.writeFailed.Load(): // a server that stops reading may still answer
			if err == nil && u.out.Flush() == nil {
				_ = closeWrite(u.server)
			}
			select {
			case <-u.done:
			case <-s.pipe.Done():
			}
		default:
			u.link.abort()
			if !u.ended.Load() {
				s.pipe.Reset()
			}
		}
		s.drop()
	}
	if last != nil {
		s.hangUp(last)
	}
}

// drop closes the upstream.
func (s *session) drop() {
	u := s.up
	_ = u.link.Close()
	<-u.done
	s.up = nil
	s.release(u.link, u.failure)
}

func (s *session) hangUp(last []byte) {
	_ = s.pipe.SetDeadline(time.Now().Add(lingering))
	if _, err := s.client.Write(last); err == nil && closeWrite(s.client) == nil {
		_, _ = io.Copy(io.Discard, s.pipe)
	}
}

// badRequest returns the answer to a head that could not be read, or err if there is none.
func (s *session) badRequest(err error) error {
	status := 400
	if errors.Is(err, http1.ErrTooLarge) {
		status = 431
	} else if !errors.Is(err, http1.ErrMalformed) {
		return err
	}
	if s.via != ViaHTTP {
		s.config.Report(Decision{Via: s.via, Target: s.up.link.target.String(), Reason: err.Error()})
	}
	return &refusal{wire.Denied, status, err.Error()}
}
