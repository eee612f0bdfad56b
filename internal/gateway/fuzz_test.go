package gateway

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func FuzzRPC(f *testing.F) {
	f.Add(`{"jsonrpc":"2.0","method":"fs.list","params":{"path":"\"[{"},"id":[1]}`)
	f.Add(`[{"jsonrpc":2}]`)
	f.Fuzz(func(t *testing.T, body string) {
		q, failure := parseRPC([]byte(body))
		if _, err := json.Marshal(rpcReply{ID: q.ID, Error: failure}); err != nil || failure == nil && (!json.Valid([]byte(body)) || len(q.Method) > maxName) {
			t.Errorf("%q is %+v, %+v; its reply: %v", body, q, failure, err)
		}
		// No text counts towards the depth, or hides any.
		for _, depth := range []int{maxDepth, maxDepth + 1} {
			nested := "[" + string(expect.Value(json.Marshal(body))) + "," + strings.Repeat("[", depth-1) + strings.Repeat("]", depth)
			expect.Equal(t, checkDepth([]byte(nested)) == nil, depth == maxDepth)
		}
	})
}
