package primitivebox

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestOnlyAWholeFrameEndsACall(t *testing.T) {
	const whole = ": waiting\nevent: completed\ndata: {\"result\": 42}\n\n"
	for cut := range len(whole) + 1 {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, whole[:cut]) }))
		c, _ := dial(t.Context(), server.URL, "")
		result, err := c.stream("fs.list", nil, func(string, frame, json.RawMessage) error { return nil })
		if server.Close(); (err == nil) != (cut == len(whole)) || err == nil && string(result) != "42" {
			t.Errorf("%q gave %s, and %v", whole[:cut], result, err)
		}
	}
}
