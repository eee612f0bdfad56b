package gateway

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAQuietCallsStreamIsNotSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := post(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = readBody(r)
			stream := startSSE(w)
			stop := stream.keepAlive()
			time.Sleep(10*heartbeat + time.Second)
			stop()
			stream.frame("completed", encode("a\r\nb\u0085\u2028"))
		})
		_, _ = io.WriteString(conn, "{}")
		reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
		var text []byte
		for piece := make([]byte, 100); err == nil; {
			_ = conn.SetReadDeadline(time.Now().Add(heartbeat + time.Second)) // as a proxy does
			var n int
			n, err = reply.Body.Read(piece)
			text = append(text, piece[:n]...)
		}
		if want := strings.Repeat(": waiting\n", 10) + "event: completed\n" + `data: "a\r\nb\u0085\u2028"` + "\n\n"; string(text) != want {
			t.Errorf("got %q, and %v", text, err)
		}
	})
}
