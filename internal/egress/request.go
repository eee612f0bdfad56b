package egress

import (
	"bufio"
	"errors"
	"io"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/egress/http1"
	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

var errHungUp = errors.New("the server hung up")

// requests relays HTTP requests, each once the last has been answered. admit checks
// one, and leaves s.up at its server. early is what that has had of the first one.
func (s *session) requests(admit func(*http1.Request) error, early []byte) error {
	for {
		// The client's half close must get through while an answer is awaited.
		if _, err := s.in.Peek(1); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if _, err := s.await(); err != nil {
			return err
		}
		var req *http1.Request
		var err error
		if s.promptly(func() { req, err = http1.ReadRequest(s.in) }); err != nil {
			return s.badRequest(err)
		}
		if req.Method == http1.Connect && s.via == ViaHTTP {
			return s.proxyConnect(req)
		}
		if err := admit(req); err != nil {
			return err
		}
		if err := s.send(req, len(early)); err != nil {
			return err
		}
		// What follows a request to switch protocols is checked like any other, unless the server agrees.
		if early = nil; req.Method == http1.Connect || req.Header.Values("Upgrade") != nil {
			if switched, err := s.await(); err != nil {
				return err
			} else if switched {
				return s.relay()
			}
		}
	}
}

// send writes a request, but for its first skip bytes, and its body.
func (s *session) send(req *http1.Request, skip int) error {
	u, x := s.up, exchange{Request: req}
	if vault := s.config.Secrets; vault.Guards(u.link.target) {
		x.secrets = vault.Prepare(req, u.link.target, u.verified())
	}
	select {
	case u.asked <- x:
		u.busy = true
	default: // the server does not answer in HTTP, and nothing collects these
	}
	_, _ = u.out.Write(req.Bytes()[skip:]) // Flush returns any error
	body := http1.NewBody(s.in, req.Length)
	if err := copyBody(u.out, u.server, body, req.Length); err != nil {
		return err
	}
	if req.Length == http1.Chunked {
		_ = http1.Chunks{W: u.out}.End(body.Trailer)
	}
	return u.out.Flush()
}

// await waits until the last request has been answered, and reports whether that switched protocols.
func (s *session) await() (switched bool, err error) {
	u := s.up
	if u == nil || !u.busy {
		return false, nil
	}
	u.busy = false
	select {
	case switched = <-u.answered: // or closed, if there will be no more answers
		return switched, nil
	case <-s.pipe.Done():
		return false, wire.ErrReset
	}
}

// copyBody writes content of a length, or in chunks but for the last. w buffers for conn.
func copyBody(w *bufio.Writer, conn io.Writer, content io.Reader, length int64) (err error) {
	// Hiding w's ReadFrom matters: to read may flush w.
	switch {
	case length == 0:
	case length == http1.Chunked:
		// A stream of events keeps a small buffer, and only a download gets a large one.
		const small, large = 64 << 10, 256 << 10
		var n int64
		if n, err = io.CopyBuffer(http1.Chunks{W: w}, io.LimitReader(content, small), make([]byte, 4<<10)); n == small && err == nil {
			_, err = io.CopyBuffer(http1.Chunks{W: w}, content, make([]byte, large))
		}
	case length > 0 && length <= int64(w.Available()):
		_, err = io.CopyBuffer(struct{ io.Writer }{w}, content, make([]byte, length))
	default:
		if err = w.Flush(); err == nil {
			_, err = io.Copy(conn, content)
		}
	}
	return err
}

// leave closes the upstream between two requests, so that another can take its place.
func (s *session) leave() error {
	if s.up != nil {
		if !s.up.detach() {
			return errHungUp
		}
		s.drop()
	}
	return nil
}

// proxyConnect turns a connection to the proxy into a tunnel.
func (s *session) proxyConnect(req *http1.Request) error {
	t, err := hostrule.ParseTarget(req.Target, 443)
	if err != nil {
		return &refusal{wire.Denied, 400, err.Error()}
	}
	if err := s.leave(); err != nil {
		return err
	}
	s.via = ViaConnect
	l, refused := s.connect(s.pipe, s.via, t, t.Port == 80, func() {})
	if refused != nil {
		return refused
	}
	return s.tunnel(l, []byte("HTTP/1.1 200 Connection established\r\n\r\n"))
}

// proxyRequest admits a request for a URL. A server's connection is kept for as long as the
// client asks for the same target, and is never shared: a login may be bound to it.
func (s *session) proxyRequest(req *http1.Request) error {
	scheme, authority, path := req.URL()
	port, known := map[string]uint16{"http": 80, "ws": 80, "https": 443, "wss": 443}[scheme]
	if !known {
		return &refusal{wire.Denied, 400, "this is a proxy: ask for a whole http:// or https:// URL, or use CONNECT"}
	}
	t, err := hostrule.ParseTarget(authority, port)
	if err != nil {
		return &refusal{wire.Denied, 400, err.Error()}
	}
	if req.Header.Values("Host") == nil {
		req.Header.Set("Host", authority)
	}
	if refused := s.agree(t, "Host header", req.Header.Values("Host")[0]); refused != nil {
		return refused
	}
	// Some clients, such as BusyBox's wget and older axios, leave TLS to their proxy.
	if secure := port == 443; s.up == nil || s.up.link.target != t || s.up.verified() != secure {
		if err := s.leave(); err != nil {
			return err
		}
		if err := s.open(t, secure); err != nil {
			return err
		}
	}
	req.Header.Delete("Proxy-Connection", "Proxy-Authorization")
	if req.Target = path; s.up.link.forward {
		s.up.link.address(req, path)
	}
	return nil
}

// address makes a request fit for the parent to forward.
func (r *route) address(req *http1.Request, path string) {
	req.Target = "http://" + strings.TrimSuffix(r.target.String(), ":80") + strings.TrimPrefix(path, "*")
	req.Header.Delete("Max-Forwards") // or the parent would answer a TRACE itself, and show its password
	authorize(&req.Header, r.parent)
}

// open attaches a new upstream for requests to the proxy.
func (s *session) open(t hostrule.Target, secure bool) error {
	l, refused := s.connect(s.pipe, s.via, t, !secure, func() {})
	if refused != nil {
		return refused
	}
	if !secure {
		s.attach(l, l)
		return nil
	}
	server, err := s.secure(l)
	if err != nil {
		s.release(l, s.describe(err))
		return unreachable(t.String(), s.describe(err))
	}
	s.attach(l, server)
	return nil
}
