package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/egress/http1"
	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// accessDenied is a fatal TLS alert.
const accessDenied = "\x15\x03\x03\x00\x02\x02\x31"

// tunnel greets the client, and relays to a server that it chose. The server is heard
// from the start, since in ssh and MySQL it speaks first. The client is checked.
func (s *session) tunnel(l *link, greeting []byte) error {
	_, _ = s.pipe.Write(greeting) // the next read meets any error too
	s.attach(l, l)
	if l.forward {
		return s.requests(s.tunnelRequest, nil)
	}
	kind, passed, err := sniff(s.in, l)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	switch kind {
	case plainHTTP:
		early, _ := s.in.Peek(passed)
		return s.requests(s.tunnelRequest, bytes.Clone(bytes.TrimLeft(early, "\r\n")))
	case overTLS:
		return s.tunnelTLS()
	}
	_, _ = s.in.Discard(passed)
	return s.relay()
}

// relay passes on the rest of what the client says, without looking.
func (s *session) relay() error {
	buffered, _ := s.in.Peek(s.in.Buffered())
	_, _ = s.up.out.Write(buffered) // Flush returns any error
	if err := s.up.out.Flush(); err != nil {
		return err
	}
	_, err := io.Copy(s.up.server, s.client)
	return err
}

// agree refuses a name in the traffic that is not the target's. If the target is an
// address, no name was allowed, and any may be given that is not denied.
func (s *session) agree(t hostrule.Target, what, text string) *refusal {
	d := Decision{Via: s.via, Target: t.String()}
	named, err := hostrule.ParseTarget(text, t.Port)
	_, isAddr := t.Host.Addr()
	switch {
	case err == nil && named.Host == t.Host:
		return nil
	case err == nil && isAddr && !s.config.Secrets.Guards(t):
		verdict, denied := s.config.Rules().Denies(hostrule.Target{Host: named.Host, Port: t.Port})
		if !denied {
			return nil
		}
		d.Rule, d.Reason = verdict.Rule, fmt.Sprintf("the %s is %s, which the rule %s denies", what, named.Host, verdict.Rule)
	default:
		d.Reason = fmt.Sprintf("the %s is %q, and must be %s", what, clip(text), t.Host)
	}
	return s.deny(d)
}

// tunnelRequest checks a request inside a tunnel.
func (s *session) tunnelRequest(req *http1.Request) error {
	l := s.up.link
	_, authority, path := req.URL()
	if authority != "" {
		if refused := s.agree(l.target, "request's target", authority); refused != nil {
			return refused
		}
	}
	for _, host := range req.Header.Values("Host") {
		if refused := s.agree(l.target, "Host header", host); refused != nil {
			return refused
		}
	}
	if req.Method == http1.Connect && (l.forward || s.config.Secrets.Guards(l.target)) {
		return s.deny(Decision{Via: s.via, Target: l.target.String(), Reason: "a tunnel inside this one could not be checked"})
	}
	if l.forward {
		l.address(req, path)
	}
	return nil
}

func (s *session) tunnelTLS() error {
	t := s.up.link.target
	var name string
	var hello []byte
	var err error
	if s.promptly(func() { name, hello, err = readHello(s.in) }); errors.Is(err, wire.ErrReset) {
		return err
	} else if err != nil {
		s.config.Report(Decision{Via: s.via, Target: t.String(), Reason: "its TLS ClientHello is malformed or late"})
		return farewell(accessDenied)
	}
	if name != "" && s.agree(t, "TLS server name", name) != nil {
		return farewell(accessDenied)
	}
	if s.config.Secrets.Guards(t) {
		return s.intercept(hello)
	}
	_, _ = s.up.out.Write(hello) // relay flushes, and meets any error
	return s.relay()
}

// intercept ends the client's TLS here, and starts its own with the server.
func (s *session) intercept(hello []byte) error {
	l := s.up.link
	if !s.up.detach() {
		return errHungUp
	}
	server, unverified := s.secure(l)
	rest, _ := s.in.Peek(s.in.Buffered())
	client := tls.Server(replayed{s.pipe, io.MultiReader(bytes.NewReader(append(hello, rest...)), s.pipe)}, s.config.Secrets.TLS(l.target.Host))
	s.client, s.in = client, bufio.NewReaderSize(readFunc(s.read), s.in.Size())
	var err error
	if s.promptly(func() { err = client.Handshake() }); err != nil {
		s.up.failure = "the client refused the sandbox's certificate, or does not speak HTTP/1.1: " + s.describe(err)
		return farewell{}
	}
	if unverified != nil {
		s.up.failure = s.describe(unverified)
		s.promptly(func() { _, _ = s.in.Peek(1) }) // an answer before its request would be dropped
		return unreachable(l.target.String(), s.up.failure)
	}
	s.attach(l, server)
	return s.requests(s.tunnelRequest, nil)
}

// replayed is a pipe whose first bytes have been read once already.
type replayed struct {
	*wire.Pipe
	r io.Reader
}

func (c replayed) Read(b []byte) (int, error) { return c.r.Read(b) }

// SetWriteDeadline ignores the five seconds that crypto/tls gives its last alert. A
// client that reads slowly would be reset, and lose the end of its download.
func (replayed) SetWriteDeadline(time.Time) error { return nil }
