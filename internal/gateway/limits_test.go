package gateway

import (
	"bufio"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

// pipes is a listener in memory, so that a test's own clock drives the deadlines.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error   { close(p); return nil }
func (p pipes) Addr() net.Addr { return &net.UnixAddr{} }

// post sends the head of a request with a body of two bytes, to a handler behind the gateway's own server.
func post(t *testing.T, handle http.HandlerFunc) net.Conn {
	server, listener := (&gateway{log: slog.New(slog.DiscardHandler)}).newServer(t.Context()), make(pipes)
	server.Handler = handle
	go func() { _ = server.Serve(listener) }()
	ours, theirs := net.Pipe()
	t.Cleanup(func() { _ = ours.Close(); _ = server.Close(); time.Sleep(time.Second) })
	listener <- theirs
	_, _ = io.WriteString(ours, "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n")
	return ours
}

func TestOnlyAClientThatStallsIsGivenUpOn(t *testing.T) {
	for body, want := range map[string]int{"{": http.StatusRequestTimeout, "{}": http.StatusOK} {
		synctest.Test(t, func(t *testing.T) {
			conn := post(t, func(w http.ResponseWriter, r *http.Request) {
				_, err := readBody(r)
				if err == nil {
					time.Sleep(time.Hour) // a long call
					err = r.Context().Err()
				}
				if err != nil {
					(&response{ResponseWriter: w}).fail(err)
				}
			})
			_, _ = io.WriteString(conn, body)
			if reply, err := http.ReadResponse(bufio.NewReader(conn), nil); err != nil || reply.StatusCode != want {
				t.Errorf("for %q: %v, %v", body, reply, err)
			}
		})
	}
	for pause, want := range map[time.Duration]error{stallTimeout / 4: nil, 2 * stallTimeout: os.ErrDeadlineExceeded} {
		synctest.Test(t, func(t *testing.T) {
			const pieces, size = 8, 256 << 10
			written := make(chan error, 1)
			conn := post(t, func(w http.ResponseWriter, r *http.Request) {
				_, _ = readBody(r)
				_, err := patientWriter{w}.Write(make([]byte, pieces*size))
				written <- err
			})
			_, _ = io.WriteString(conn, "{}")
			for range pieces {
				time.Sleep(pause)
				_, _ = io.CopyN(io.Discard, conn, size)
			}
			go func() { _, _ = io.Copy(io.Discard, conn) }()
			if err := <-written; !errors.Is(err, want) {
				t.Errorf("with pauses of %v: %v", pause, err)
			}
		})
	}
}
