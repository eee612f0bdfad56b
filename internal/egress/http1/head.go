// Package http1 reads and writes HTTP/1 messages for a relay.
//
// It is here in place of net/http, which every sandbox start would initialise twice, and
// which reorders and respells headers. It accepts only a message whose end is beyond
// doubt, and what is written is made anew, so no server can split a stream differently.
package http1

import (
	"bufio"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// MaxHead bounds a message's first line and headers together, and its trailers.
const MaxHead = 64 << 10

// Connect is the method that asks for a tunnel.
const Connect = "CONNECT"

// The lengths of a body that are not a number of bytes.
const (
	Chunked    = -1
	UntilClose = -2
)

// A message's faults. None quotes the message, which may hold a secret.
var (
	ErrMalformed = errors.New("malformed HTTP")
	ErrTooLarge  = errors.New("the headers are over the limit of 64 KiB")
)

func malformed(why string) error { return fmt.Errorf("%w: %s", ErrMalformed, why) }

// Field is one header.
type Field struct{ Name, Value string }

// Header keeps fields in their order and spelling.
type Header []Field

// Values returns every value of the name.
func (h Header) Values(name string) (values []string) {
	for _, f := range h {
		if strings.EqualFold(f.Name, name) {
			values = append(values, f.Value)
		}
	}
	return values
}

// List returns the name's values as one, in lower case.
func (h Header) List(name string) string { return strings.ToLower(strings.Join(h.Values(name), ",")) }

// Delete removes every field with one of the names.
func (h *Header) Delete(names ...string) {
	*h = slices.DeleteFunc(*h, func(f Field) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(f.Name, name) })
	})
}

// Set replaces the name's values.
func (h *Header) Set(name, value string) {
	h.Delete(name)
	*h = append(*h, Field{name, value})
}

// append ends with the empty line.
func (h Header) append(b []byte) []byte {
	for _, f := range h {
		b = append(append(append(append(b, f.Name...), ": "...), f.Value...), "\r\n"...)
	}
	return append(b, "\r\n"...)
}

// length returns how long the headers say that the body is.
func (h Header) length(otherwise int64) (int64, error) {
	lengths, codings := h.Values("Content-Length"), h.Values("Transfer-Encoding")
	switch {
	case codings != nil && lengths != nil:
		return 0, malformed("both Content-Length and Transfer-Encoding")
	case codings != nil && h.List("Transfer-Encoding") != "chunked":
		return 0, malformed("a Transfer-Encoding other than chunked")
	case codings != nil:
		return Chunked, nil
	case lengths == nil:
		return otherwise, nil
	}
	n, err := strconv.ParseUint(lengths[0], 10, 63)
	if err != nil || len(slices.Compact(lengths)) > 1 {
		return 0, malformed("a bad Content-Length")
	}
	return int64(n), nil
}

// lines reads up to a total of MaxHead bytes.
type lines struct {
	*bufio.Reader
	used int
}

func (l *lines) next() (string, error) {
	var line string
	for {
		piece, err := l.ReadSlice('\n')
		if l.used += len(piece); l.used > MaxHead {
			return "", ErrTooLarge
		}
		if line += string(piece); errors.Is(err, bufio.ErrBufferFull) {
			continue
		} else if err != nil {
			return "", unexpected(err)
		}
		if line = strings.TrimSuffix(line[:len(line)-1], "\r"); !httpguts.ValidHeaderFieldValue(line) {
			return "", malformed("a control character")
		}
		return line, nil
	}
}

func (l *lines) header() (h Header, err error) {
	for {
		line, err := l.next()
		if err != nil || line == "" {
			return h, err
		}
		name, value, found := strings.Cut(line, ":")
		if !found || !httpguts.ValidHeaderFieldName(name) {
			return nil, malformed("a bad or folded header")
		}
		h = append(h, Field{name, strings.Trim(value, " \t")})
	}
}

func (l *lines) head() (first string, h Header, err error) {
	for first == "" && err == nil {
		first, err = l.next()
	}
	if err == nil {
		h, err = l.header()
	}
	return first, h, err
}

// Request is a request up to its body.
type Request struct {
	Method, Target, Version string
	Header                  Header
	Length                  int64
}

// ReadRequest leaves r at the start of the body.
func ReadRequest(r *bufio.Reader) (*Request, error) {
	first, header, err := (&lines{Reader: r}).head()
	if err != nil {
		return nil, err
	}
	words := strings.Split(first, " ")
	if len(words) != 3 || !httpguts.ValidHeaderFieldName(words[0]) || words[1] == "" || strings.Contains(first, "\t") || !knownVersion(words[2]) {
		return nil, malformed("a bad request line")
	}
	req := &Request{Method: words[0], Target: words[1], Version: words[2], Header: header}
	if req.Length, err = header.length(0); err != nil {
		return nil, err
	}
	if len(header.Values("Host")) > 1 {
		return nil, malformed("more than one Host")
	}
	if req.Length == Chunked && req.Old() {
		return nil, malformed("chunks in HTTP/1.0")
	}
	return req, nil
}

func knownVersion(v string) bool { return v == "HTTP/1.1" || v == "HTTP/1.0" }

// Old reports whether the client speaks HTTP/1.0, and so knows no chunks.
func (r *Request) Old() bool { return r.Version == "HTTP/1.0" }

// URL splits the target. The scheme and authority are empty unless it has them. A user name
// stays in the authority, which is then no host: servers disagree on where one ends.
func (r *Request) URL() (scheme, authority, path string) {
	if r.Method == Connect {
		return "", r.Target, ""
	}
	if r.Target[0] == '/' || r.Target == "*" {
		return "", "", r.Target
	}
	if scheme, authority, _ = strings.Cut(r.Target, "://"); authority == "" {
		return "", r.Target, ""
	}
	if i := strings.IndexAny(authority, "/?"); i >= 0 {
		authority, path = authority[:i], authority[i:]
	}
	if !strings.HasPrefix(path, "/") {
		path = "/" + path
	}
	return strings.ToLower(scheme), authority, path
}

// Bytes returns the request as it is sent.
func (r *Request) Bytes() []byte {
	return r.Header.append(fmt.Appendf(make([]byte, 0, 512), "%s %s %s\r\n", r.Method, r.Target, r.Version))
}

// Response is a response up to its body.
type Response struct {
	Line   string
	Status int
	Header Header
	Length int64
}

// ReadResponse reads the answer to a request with the method, and leaves r at the start of the body.
func ReadResponse(r *bufio.Reader, method string) (*Response, error) {
	first, header, err := (&lines{Reader: r}).head()
	if err != nil {
		return nil, err
	}
	version, rest, _ := strings.Cut(first, " ")
	code, _, _ := strings.Cut(rest, " ")
	status, _ := strconv.Atoi(code)
	if !knownVersion(version) || len(code) != 3 || status < 100 {
		return nil, malformed("a bad status line")
	}
	res := &Response{Line: first, Status: status, Header: header}
	if method == "HEAD" || status < 200 || status == 204 || status == 304 || method == Connect && status < 300 {
		return res, nil
	}
	if header.Values("Transfer-Encoding") != nil {
		res.Header.Delete("Content-Length") // RFC 9112, 6.3
	}
	if res.Length, err = res.Header.length(UntilClose); err != nil {
		return nil, err
	}
	return res, nil
}

// Bytes returns the response as it is sent.
func (r *Response) Bytes() []byte {
	return r.Header.append(append(append(make([]byte, 0, 512), r.Line...), "\r\n"...))
}
