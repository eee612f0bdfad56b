package bridge

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Each line of a script is a frame: its kind, and its data. Each request must get one reply, and a call just its own input.
func FuzzConnection(f *testing.F) {
	f.Add([]byte("\x01{\"method\":\"read\",\"id\":\"a\"}\n\x0eone\n\x0e\n\x0etwo\n\x04\n\x0elate\n\x01{\n\x01{\"method\":\"other\"}\n\x0eunread\n\x02"))
	f.Fuzz(func(t *testing.T, script []byte) {
		client := NewClient(func(ctx context.Context, r wire.ClientRequest, streams engine.Streams) (any, Notes, error) {
			all := []byte{}
			for r.Method == "read" {
				piece, err := streams.Input(ctx)
				if err != nil {
					break
				}
				all = append(all, piece...)
			}
			return all, nil, nil
		})
		near, far := net.Pipe()
		served := make(chan struct{})
		go func() { defer close(served); client.Serve(t.Context(), t.Context(), far) }()
		defer func() { _ = near.Close(); <-served }()
		stream := wire.NewStream(near)
		reply := func() (wire.Kind, []byte) {
			kind, data, err := stream.Receive()
			if expect.OK(t, err); kind != wire.Result && kind != wire.Failure || !json.Valid(data) {
				t.Fatalf("got a frame of kind %d: %q", kind, data)
			}
			return kind, data
		}
		var input []byte // not nil while a call reads
		end := func() {
			if expect.OK(t, stream.Send(wire.End, nil)); input != nil {
				_, data := reply()
				expect.Equal(t, string(data), string(expect.Value(json.Marshal(input))))
			}
			input = nil
		}
		for line := range bytes.SplitSeq(script, []byte("\n")) {
			if len(line) == 0 {
				continue
			}
			kind, data := wire.Kind(line[0]), line[1:]
			if kind != wire.Data {
				end()
			}
			expect.OK(t, stream.Send(kind, data))
			var r wire.ClientRequest
			switch {
			case kind == wire.Data && input != nil:
				input = append(input, data...)
			case kind == wire.Data || kind == wire.End:
			case kind != wire.Request:
				got, _ := reply()
				_, _, err := stream.Receive()
				expect.Equal(t, got, wire.Failure)
				expect.Equal(t, err, io.EOF)
				return
			case json.Unmarshal(data, &r) != nil || r.Method != "read":
				if reply(); r.Method == wire.CancelCall.Name {
					return // a later call may rightly end early
				}
			default:
				input = []byte{}
			}
		}
		end()
	})
}
