package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"

	"golang.org/x/net/http/httpguts"

	"github.com/redoubt-sandbox/redoubt/internal/egress/http1"
)

// protocol is what a client's first bytes look like.
type protocol int

const (
	undecided protocol = iota
	opaque
	plainHTTP
	maybeTLS // too short to tell, and so to be held back
	overTLS
)

// recognise errs towards HTTP and TLS: what a lenient server would take for one must
// be checked as one, and is refused if malformed. full says that no more can be seen.
func recognise(b []byte, full bool) protocol {
	const alert, handshake, clientHello = 21, 22, 1
	if len(b) > 0 && (b[0] == handshake || b[0] == alert) {
		switch {
		case len(b) > 1 && b[1] > 15: // no version that a server would overlook
			return opaque
		case len(b) < 6:
			return maybeTLS
		// Servers skip warnings and empty records before a ClientHello. The rest
		// is some protocol that starts with a length.
		case b[1] == 3 && b[3] == 0 && b[4] == 0, b[0] == handshake && b[5] == clientHello, b[0] == alert && b[3] == 0 && b[4] == 2:
			return overTLS
		}
		return opaque
	}
	const space = " \t\v\f\r"
	line, _, ended := bytes.Cut(bytes.TrimLeft(b, space+"\n"), []byte("\n"))
	rest := bytes.TrimLeftFunc(line, httpguts.IsTokenRune)
	target := bytes.TrimLeft(rest, space)
	switch {
	case len(rest) > 0 && len(target) == len(rest):
		return opaque // no method and space
	case string(line) == "PRI * HTTP/2.0\r":
		return opaque
	case ended && bytes.Contains(bytes.ToUpper(target), []byte("HTTP/")):
		return plainHTTP
	case ended:
		return opaque
	case !full:
		return undecided
	case len(line) < len(b) || len(rest) > 0 && len(target) == 0 || bytes.HasPrefix(target, []byte("/")) || bytes.Contains(target, []byte("://")):
		return plainHTTP // padded, so that its end is out of sight
	}
	return opaque
}

// sniff waits until the protocol is plain to see, and consumes nothing. A client may
// send a few letters and wait for an answer, so until then what comes is passed on
// to w. That is less than a request line, on which no HTTP server acts. It returns how much.
func sniff(r *bufio.Reader, w io.Writer) (kind protocol, passed int, err error) {
	for seen := 0; ; {
		if _, err = r.Peek(seen + 1); err != nil {
			return opaque, passed, err
		}
		b, _ := r.Peek(r.Buffered())
		seen = len(b)
		switch kind = recognise(b, seen == r.Size()); kind {
		case undecided:
			if _, err = w.Write(b[passed:]); err != nil {
				return opaque, passed, err
			}
			passed = seen
		case maybeTLS:
		default:
			return kind, passed, nil
		}
	}
}

var errHelloRead = errors.New("the ClientHello has been read")

// readHello reads a ClientHello, in however many records, and returns the server's name
// in it and all that it read. crypto/tls parses it, and is stopped before it answers.
func readHello(r io.Reader) (name string, raw []byte, err error) {
	var record bytes.Buffer
	err = tls.Server(listenOnly{r: io.TeeReader(io.LimitReader(r, 2*http1.MaxHead), &record)}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name = hello.ServerName
			return nil, errHelloRead
		},
	}).Handshake()
	if errors.Is(err, errHelloRead) {
		err = nil
	}
	return name, record.Bytes(), err
}

// listenOnly has the two methods that a handshake without a context uses.
type listenOnly struct {
	net.Conn
	r io.Reader
}

func (c listenOnly) Read(b []byte) (int, error) { return c.r.Read(b) }
func (listenOnly) Write(b []byte) (int, error)  { return len(b), nil }
