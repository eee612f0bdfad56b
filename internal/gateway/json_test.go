package gateway

import (
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/catalog"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func TestDepthCountsNestingAndNotText(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	noise := func() string {
		text := make([]byte, random.IntN(8))
		for i := range text {
			text[i] = `[]{}"\x`[random.IntN(7)]
		}
		return string(text)
	}
	for range 500 {
		depth := maxDepth - 2 + random.IntN(5)
		var value any = noise()
		for range depth {
			if random.IntN(2) == 0 {
				value = []any{noise(), value, noise()}
			} else {
				value = map[string]any{noise(): value}
			}
		}
		if err := checkDepth(encode(value)); (err != nil) != (depth > maxDepth) {
			t.Fatalf("at a depth of %d: %v, for %s", depth, err, encode(value))
		}
	}
}

func TestAResultIsWhatItsSchemaSays(t *testing.T) {
	type result struct {
		Text  wire.Text      `json:"text"`
		Names wire.Texts     `json:"names"`
		Skips []wire.Skipped `json:"skips"`
		Any   any            `json:"any"`
	}
	schema := catalog.Schema(reflect.TypeFor[result]())
	for name, c := range map[string]struct {
		in   result
		want string
	}{
		"no list is null": {result{}, `{"any":null,"names":[],"skips":[],"text":""}`},
		"any bytes": {
			result{Text: "a\xff", Names: wire.Texts{"b", "\xfe"}, Skips: []wire.Skipped{{Path: "\xfd"}}},
			`{"any":null,"names":["b","\ufffd"],"names_base64":["Yg==","/g=="],"skips":[{"path":"\ufffd","path_base64":"/Q==","why":""}],"text":"a\ufffd","text_base64":"Yf8="}`,
		},
		"users' data is left alone": {
			result{Text: `{"base64":"null"}`, Any: map[string]any{"base64": "eA=="}},
			`{"any":{"base64":"eA=="},"names":[],"skips":[],"text":"{\"base64\":\"null\"}"}`,
		},
	} {
		if got := plainly(encode(c.in), schema); string(got) != c.want || !json.Valid(got) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestRequestsAreBounded(t *testing.T) {
	var q requests
	fill := func(who Caller, room, status int) (leave func()) {
		t.Helper()
		for range room {
			var err error
			if leave, err = q.enter(who, nil); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := q.enter(who, nil); err == nil || statusOf(err) != status || !strings.Contains(err.Error(), "the limit") {
			t.Fatalf("past the limit: %v", err)
		}
		return leave
	}
	limited := Caller{"sb-1", "tok-1"}
	fill(limited, maxSandboxRequests, http.StatusTooManyRequests)()
	fill(limited, 1, http.StatusTooManyRequests)
	fill(Caller{}, maxRequests-maxSandboxRequests, http.StatusServiceUnavailable)()
	fill(Caller{}, 1, http.StatusServiceUnavailable)
}
