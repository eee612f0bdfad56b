package http1

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
)

func reader(text string) *bufio.Reader { return bufio.NewReaderSize(strings.NewReader(text), 16) }

// rewrite returns a message as a relay sends it, and its content.
func rewrite(head []byte, body *Body, length int64) (message, content []byte, err error) {
	if content, err = io.ReadAll(body); length != Chunked {
		return append(head, content...), content, err
	}
	out := bytes.NewBuffer(head)
	chunks := Chunks{bufio.NewWriter(out)}
	_, _ = chunks.Write(content)
	err = errors.Join(err, chunks.End(nil), chunks.W.Flush())
	return out.Bytes(), content, err
}

func TestADoubtfulRequestIsRefused(t *testing.T) {
	const post, chunks = "POST / HTTP/1.1\r\n", "POST / HTTP/1.1\r\nTransfer-Encoding: Chunked\r\n\r\n"
	for want, texts := range map[error][]string{
		nil: {post + "Content-Length: 1\r\nContent-Length: 1\r\n\r\nx", "\r\nGET / HTTP/1.0\n\n", chunks + "1 ;a\r\nx\r\n0\r\nA: b\r\n\r\n"},
		ErrMalformed: {
			post + "Content-Length: 1\r\nContent-Length: 2\r\n\r\n", post + "Content-Length: +1\r\n\r\n", post + "Content-Length:\r\n\r\n",
			post + "Transfer-Encoding: gzip, chunked\r\n\r\n", post + "A: b\r\n c\r\n\r\n", post + "A: b\rHost: c\r\n\r\n", post + ": b\r\n\r\n",
			"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n", "GET /\r\n\r\n", "GET /\ta HTTP/1.1\r\n\r\n", "GET / HTTP/2.0\r\n\r\n",
			chunks + "1\r\nxy\r\n0\r\n\r\n", chunks + "-1\r\n", chunks + "0x1\r\n", chunks + "8000000000000000\r\n",
		},
		ErrTooLarge:         {post + strings.Repeat("A: b\r\n", MaxHead/6), strings.Repeat("\n", MaxHead+1), chunks + strings.Repeat("0", MaxHead+1)},
		io.ErrUnexpectedEOF: {post, post + "Content-Length: 2\r\n\r\nx", chunks + "1\r\nx\r\n"},
	} {
		for _, text := range texts {
			in := reader(text)
			req, err := ReadRequest(in)
			if err == nil {
				_, err = io.ReadAll(NewBody(in, req.Length))
			}
			if !errors.Is(err, want) {
				t.Errorf("%.100q: %v, want %v", text, err, want)
			}
		}
	}
}

func TestSomeResponsesHaveNoBody(t *testing.T) {
	for asked, want := range map[string]int64{"GET 200": 5, "HEAD 200": 0, "GET 304": 0, "GET 204": 0, "GET 103": 0, "CONNECT 200": 0, "CONNECT 403": 5} {
		method, status, _ := strings.Cut(asked, " ")
		if res, err := ReadResponse(reader("HTTP/1.1 "+status+"\r\nContent-Length: 5\r\n\r\n"), method); err != nil || res.Length != want {
			t.Errorf("%s: %+v, %v", asked, res, err)
		}
	}
}

// FuzzRequest holds that a server which accepts what is relayed finds the same host and the same end.
func FuzzRequest(f *testing.F) {
	f.Add("POST http://a:1?q HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n")
	f.Add("PUT / HTTP/1.0\nhost:a\nContent-Length: 2\n\nxyz")
	f.Fuzz(func(t *testing.T, text string) {
		in := reader(text)
		req, err := ReadRequest(in)
		if err != nil {
			return
		}
		message, content, err := rewrite(req.Bytes(), NewBody(in, req.Length), req.Length)
		in = reader(string(message))
		theirs, refused := http.ReadRequest(in)
		if err != nil || refused != nil {
			return
		}
		got, err := io.ReadAll(theirs.Body)
		if rest, _ := io.ReadAll(in); err != nil || !bytes.Equal(got, content) || len(rest) > 0 {
			t.Errorf("%q has the body %q, %v, and then %q", message, got, err, rest)
		}
		// An authority with other characters is refused later, as no host's name.
		_, authority, _ := req.URL()
		if named := append(req.Header.Values("Host"), authority, ""); !strings.ContainsAny(authority, "%@/?") && !slices.Contains(named, theirs.Host) {
			t.Errorf("%q is for %q, and %q were checked", message, theirs.Host, named)
		}
	})
}

func FuzzResponse(f *testing.F) {
	f.Add("HTTP/1.1 200 OK\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nA: b\r\n\r\n")
	f.Add("HTTP/1.0 404\n\nto the end")
	f.Fuzz(func(t *testing.T, text string) {
		relay := func(text string) (string, error) {
			in := reader(text)
			res, err := ReadResponse(in, "GET")
			if err != nil {
				return "", err
			}
			message, _, err := rewrite(res.Bytes(), NewBody(in, res.Length), res.Length)
			return string(message), err
		}
		if once, err := relay(text); err == nil {
			if twice, err := relay(once); twice != once && !errors.Is(err, ErrTooLarge) {
				t.Errorf("%q is relayed as %q, %v", once, twice, err)
			}
		}
	})
}
