package mcp

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	maxMessage = 16 << 20
	// maxGreeting bounds the message that begins a session, which keeps it.
	maxGreeting = 64 << 10
	// sessionless is the first version of the protocol without sessions. Versions are dates, and so sort as text.
	sessionless = "2026-07-28"
	// A session holds nothing of the sandbox's, but many clients do not make a new one when theirs has gone.
	sessionPatience = 24 * time.Hour
)

// HTTP serves streamable HTTP, for any number of sandboxes and clients.
type HTTP struct {
	life context.Context
	// An earlier client cancels a call by a message in its session, and a later one by closing the request.
	earlier, later http.Handler
	sessions       sessions
}

type serverKey struct{}

// NewHTTP returns a server whose calls are cancelled when life ends.
func NewHTTP(life context.Context) *HTTP {
	handler := func(stateless bool) http.Handler {
		server := func(r *http.Request) *sdk.Server { return r.Context().Value(serverKey{}).(func() *sdk.Server)() }
		return sdk.NewStreamableHTTPHandler(server, &sdk.StreamableHTTPOptions{
			Stateless: stateless, PropagateRequestCancellation: stateless, SessionTimeout: sessionPatience, MaxRequestBodyBytes: maxMessage,
			DisableLocalhostProtection: true, // the gateway checks Host, and knows its other names
		})
	}
	return &HTTP{life: life, earlier: handler(false), later: handler(true), sessions: sessions{byID: map[string]*session{}}}
}

// Serve answers a request that is known to be allowed. The scope names its caller and its
// sandbox: a session keeps the sandbox with which it began, so no other scope may continue it.
func (h *HTTP) Serve(w http.ResponseWriter, r *http.Request, scope string, sandbox Sandbox) {
	if r.Method != http.MethodPost && r.Method != http.MethodDelete {
		w.Header().Set("Allow", "POST, DELETE")
		http.Error(w, "this server sends nothing unasked", http.StatusMethodNotAllowed)
		return
	}
	prefix := fmt.Sprintf("%x-", sha256.Sum256([]byte(scope)))
	id := r.Header.Get("Mcp-Session-Id")
	if id != "" && !strings.HasPrefix(id, prefix) {
		http.Error(w, "there is no such session: initialize again", http.StatusNotFound)
		return
	}
	server := sync.OnceValue(func() *sdk.Server {
		return newServer(sandbox.until(h.life), func() string { return prefix + rand.Text() })
	})
	r = r.WithContext(context.WithValue(r.Context(), serverKey{}, server))
	switch {
	case r.Header.Get("Mcp-Protocol-Version") >= sessionless:
		h.later.ServeHTTP(w, r)
	case id != "":
		h.sessions.touch(id)
		h.earlier.ServeHTTP(w, r)
	default:
		r.Body = http.MaxBytesReader(w, r.Body, maxGreeting)
		h.earlier.ServeHTTP(w, r)
		for begun := range server().Sessions() {
			h.sessions.add(scope, begun)
		}
	}
}
