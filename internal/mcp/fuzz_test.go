package mcp

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Whatever a client sends, each line of the server's is JSON, and the session goes on.
func FuzzLines(f *testing.F) {
	f.Add("\ufeff"+ping+"\r\n{\"id\":1,\nnull\n"+`{"jsonrpc":"2.0","id":2,"result":{}}`, false)
	f.Add("["+ping+`,{"jsonrpc":"2.0","method":"a"},{"jsonrpc":"2.0","method":"a"}]`+"\n[]", true)
	f.Add("["+ping+"]\n["+ping+"]\n["+ping+"]", true)
	f.Fuzz(func(t *testing.T, lines string, batches bool) {
		const last = `"the last of all"`
		if strings.Contains(lines, last) {
			return
		}
		in, toServer := io.Pipe()
		fromServer, out := io.Pipe()
		ended := make(chan error)
		go func() {
			ended <- ServeStreams(t.Context(), func(context.Context, wire.ToolCall) (wire.ToolResult, error) {
				return wire.ToolResult{}, fault.New(fault.Closed, "there is no sandbox")
			}, in, out)
		}()
		version := map[bool]string{false: "2025-06-18", true: "2025-03-26"}[batches]
		_, _ = io.WriteString(toServer, strings.Replace(fmt.Sprintf(hello, "test"), "2025-06-18", version, 1)+"\n")
		replies := bufio.NewReader(fromServer)
		_, err := replies.ReadString('\n')
		go func() { _, _ = io.WriteString(toServer, lines+"\n"+strings.Replace(ping, "7", last, 1)+"\n") }()
		for reply := ""; err == nil && !strings.Contains(reply, last); {
			if reply, err = replies.ReadString('\n'); !json.Valid([]byte(reply)) {
				t.Errorf("got %q, %v", reply, err)
			}
		}
		go func() { _, _ = io.Copy(io.Discard, replies) }()
		_ = toServer.Close()
		expect.OK(t, <-ended)
	})
}
