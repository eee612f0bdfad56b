package egress

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// However a hello is cut into records, the name that is checked is the one that the server will read.
func FuzzServerName(f *testing.F) {
	f.Add("a.example.com", uint8(6), []byte("more"))
	const standIn = "placeholder.invalid"
	hello := clientHello(standIn)
	f.Fuzz(func(t *testing.T, name string, size uint8, more []byte) {
		name = (name + standIn)[:len(standIn)]
		sent := append(fragment(bytes.Replace(hello, []byte(standIn), []byte(name), 1), 1+int(size)), more...)
		in := bytes.NewReader(sent)
		got, raw, err := readHello(in)
		if strings.HasSuffix(name, ".") != (err != nil) || err == nil && got != name {
			t.Errorf("%q is read as %q, %v", name, got, err)
		}
		expect.Equal(t, string(raw)+string(expect.Value(io.ReadAll(in))), string(sent))
	})
}
