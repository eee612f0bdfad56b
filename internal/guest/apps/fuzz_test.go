package apps

import (
	"bytes"
	"net/http"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// Of what a real client sends, all is taken but a web page's.
func FuzzPost(f *testing.F) {
	f.Add("origin", "null", []byte("{}"))
	f.Add("Accept", "a: b", []byte("\r\n\r\nOrigin: a"))
	f.Fuzz(func(t *testing.T, name, value string, body []byte) {
		if got, refusal := readPost(bytes.NewReader(body)); refusal == "" && !bytes.Contains(body, got) {
			t.Errorf("%q has the body %q", body, got)
		}
		request := expect.Value(http.NewRequest(http.MethodPost, "http://localhost/rpc", bytes.NewReader(body)))
		request.Header.Set(name, value)
		request.Header.Set("X-PB-Origin", "sandbox")
		var sent bytes.Buffer
		expect.OK(t, request.Write(&sent))
		got, refusal := readPost(&sent)
		if fromPage := request.Header["Origin"] != nil; fromPage != (refusal != "") || !fromPage && !bytes.Equal(got, body) {
			t.Errorf("with %q: got %q, %q", request.Header, got, refusal)
		}
	})
}
