package mcp

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

const hello = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":%q,"version":"1"}}}`

func post(h *HTTP, scope, session, message string) *httptest.ResponseRecorder {
	r := httptest.NewRequestWithContext(h.life, http.MethodPost, "/mcp", strings.NewReader(message))
	r.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}, "Mcp-Session-Id": {session}}
	w := httptest.NewRecorder()
	h.Serve(w, r, scope, nil)
	return w
}

func TestSessionsAreBoundedAtTheCostOfWhoeverHasMost(t *testing.T) {
	h := NewHTTP(t.Context())
	open := func(scope string) string {
		return post(h, scope, "", fmt.Sprintf(hello, "test")).Header().Get("Mcp-Session-Id")
	}
	lives := func(scope, session string) bool {
		return post(h, scope, session, `{"jsonrpc":"2.0","id":2,"method":"ping"}`).Code == http.StatusOK
	}
	modest, used, unused := open("modest"), open("greedy"), open("greedy")
	for range maxSessions - 3 {
		open("greedy")
	}
	if !lives("greedy", used) {
		t.Fatal("a session ended below the limit")
	}
	newest := open("greedy")
	for deadline := time.Now().Add(time.Minute); lives("greedy", unused); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the longest unused session outlasted the limit")
		}
	}
	if !lives("modest", modest) || !lives("greedy", used) || !lives("greedy", newest) {
		t.Error("the wrong session ended")
	}
}

func TestASessionKeepsLittleOfItsClients(t *testing.T) {
	w := post(NewHTTP(t.Context()), "", "", fmt.Sprintf(hello, strings.Repeat("n", maxGreeting)))
	if w.Code != http.StatusRequestEntityTooLarge {
		t.Errorf("a huge initialize got %d: %.200s", w.Code, w.Body)
	}
}
