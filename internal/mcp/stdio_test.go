package mcp

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"testing"
)

// converse returns a function that sends some lines, and reads one.
func converse(t *testing.T, version string) (ask func(string) string) {
	in, toServer := io.Pipe()
	fromServer, out := io.Pipe()
	ended := make(chan error)
	go func() { ended <- ServeStreams(t.Context(), nil, in, out) }()
	t.Cleanup(func() {
		if _ = toServer.Close(); <-ended != nil {
			t.Error("the server failed")
		}
	})
	replies := bufio.NewReader(fromServer)
	ask = func(lines string) string {
		_, _ = io.WriteString(toServer, lines+"\n")
		reply, _ := replies.ReadString('\n')
		return reply
	}
	ask(strings.Replace(fmt.Sprintf(hello, "test"), "2025-06-18", version, 1))
	return ask
}

const ping = `{"jsonrpc":"2.0","id":7,"method":"ping"}`

func TestABadLineIsAnsweredAndTheSessionGoesOn(t *testing.T) {
	const unparsed, invalid, pong = `"id":null,"error":{"code":-32700`, `"id":null,"error":{"code":-32600`, `"id":7,"result":{}`
	ask := converse(t, "2025-06-18")
	for line, want := range map[string]string{
		"hello": unparsed, ping[:20]: unparsed, ping + ping: unparsed, strings.Repeat("[", 1<<20): unparsed,
		"3": invalid, "null": invalid, "[]": invalid, "[" + ping + "]": invalid, `{"jsonrpc":"2.0","id":{},"method":"ping"}`: invalid,
		`{"method":"ping","params":{"id":1},"id":"a"}`:                     `"id":"a","error":{"code":-32600`,
		ping[:39] + `,"params":"` + strings.Repeat("a", maxMessage) + `"}`: `"id":7,"error":{"code":-32600`,
		"\ufeff" + ping: pong, "\r\n \n\t" + ping + " \r": pong,
	} {
		if got := ask(line); !strings.Contains(got, want) {
			t.Errorf("%.60q: got %q, want %s", line, got, want)
		}
		if got := ask(ping); !strings.Contains(got, pong) {
			t.Fatalf("after %.60q: got %q", line, got)
		}
	}
}

func TestAnEarlyVersionHasBatches(t *testing.T) {
	ask := converse(t, "2025-03-26")
	for _, bad := range []string{ping + "," + ping, ping + ",1"} {
		if got := ask("[" + bad + "]"); !strings.Contains(got, "-32600") {
			t.Errorf("%s: got %q", bad, got)
		}
	}
	for range 2 { // an id is free again once it is answered
		if got := ask("[" + ping + "," + strings.Replace(ping, "7", "8", 1) + "]"); strings.Count(got, `"result"`) != 2 {
			t.Errorf("got %q", got)
		}
	}
}
