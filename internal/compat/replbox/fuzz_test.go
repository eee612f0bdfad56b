package replbox

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func FuzzProtocol(f *testing.F) {
	f.Add("\ufeff{\"get\": \"a\", \"direct\": {}}\r\nwhat follows")
	f.Add(`{"Code": 1, "code": "\ud800"}`)
	f.Fuzz(func(t *testing.T, text string) {
		in := bufio.NewReaderSize(strings.NewReader(text), 16)
		if r, err := readRequest(in, 200); err == nil {
			line, rest, _ := strings.Cut(text, "\n")
			expect.Equal(t, string(expect.Value(io.ReadAll(in))), rest)
			var fields map[string]any
			decoder := json.NewDecoder(strings.NewReader(strings.TrimSpace(strings.TrimPrefix(line, "\ufeff"))))
			decoder.UseNumber()
			expect.OK(t, decoder.Decode(&fields))
			expect.Equal[any](t, r.text, fields[r.verb])
		}
		// Whatever a cell prints or returns, the reply is one line, and the value only an argument in its pickle.
		var out bytes.Buffer
		var got struct{ Stdout, Value string }
		expect.OK(t, reply{Stdout: text, isGet: true, value: []byte(text)}.write(&out))
		expect.OK(t, json.Unmarshal(out.Bytes(), &got))
		pickle := string(expect.Value(base64.StdEncoding.DecodeString(got.Value)))
		if strings.Count(out.String(), "\n") != 1 || got.Stdout != string([]rune(text)) || !strings.HasSuffix(pickle, text+"\x85R.") || len(pickle) != 37+len(text) {
			t.Errorf("%q is sent as %q", text, &out)
		}
	})
}
