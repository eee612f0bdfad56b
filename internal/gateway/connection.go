package gateway

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/bridge"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// A client's key is long enough not to be another's by chance.
const minKey, maxKey = 16, 64

func connectionRoutes() []route {
	return []route{{
		method: http.MethodGet, paths: []string{wire.ConnectionPath}, name: "connect", access: anyToken, status: http.StatusSwitchingProtocols,
		about: "With Upgrade: redoubt, turn this connection into one that carries the SDKs' frames.",
		query: []parameter{
			{"client", "string", "16 to 64 random characters, the same for all of one client's connections."},
			{"control", "boolean", "This connection carries nothing. The client's unnamed sandboxes end when it does."},
		},
		handle: (*gateway).connect,
	}}
}

// clients are those with upgraded connections.
type clients struct {
	mu    sync.Mutex // guards the map, and each one's connections and owner
	byKey map[clientKey]*client
}

// clientKey has the token in it, so that to learn another client's key is of no use.
type clientKey struct {
	Caller
	key string
}

type client struct {
	g   *gateway
	who Caller
	*bridge.Client

	connections int
	owner       *owner // or nil, without a control connection
}

func (g *gateway) joinClient(key clientKey) (c *client, leave func()) {
	all := &g.clients
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byKey == nil {
		all.byKey = map[clientKey]*client{}
	}
	if c = all.byKey[key]; c == nil {
		c = &client{g: g, who: key.Caller}
		c.Client, all.byKey[key] = bridge.NewClient(c.dispatch), c
	}
	c.connections++
	return c, func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		if c.connections--; c.connections == 0 {
			delete(all.byKey, key)
		}
	}
}

func (g *gateway) connect(w http.ResponseWriter, r *http.Request) error {
	key := r.URL.Query().Get("client")
	control, err := queryBool(r, "control", false)
	switch {
	case err != nil:
		return err
	case !strings.EqualFold(r.Header.Get("Upgrade"), wire.UpgradeName):
		w.Header().Set("Upgrade", wire.UpgradeName)
		return withStatus(http.StatusUpgradeRequired, fault.New(fault.Unsupported, "this route only upgrades a connection, to %q", wire.UpgradeName).
			WithHint("use a client of this release; a proxy in between must pass on Upgrade"))
	case len(key) < minKey || len(key) > maxKey:
		return fault.New(fault.Invalid, "client must have %d to %d characters", minKey, maxKey).WithHint("choose them at random")
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	if w.(*response).status = http.StatusSwitchingProtocols; buffered.Reader.Buffered() > 0 {
		return nil // a client waits for the answer
	}
	c, leave := g.joinClient(clientKey{caller(r), key})
	defer leave()
	if control {
		defer c.own()() // before the answer, after which the client may create at once
	}
	_ = conn.SetDeadline(time.Time{})
	if _, err := io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+wire.UpgradeName+"\r\n\r\n"); err != nil {
		return nil //nolint:nilerr // there is nobody to tell
	} else if control {
		awaitEnd(conn, r.Context(), g.draining)
	} else {
		c.Serve(r.Context(), g.draining, conn)
	}
	return nil
}

// awaitEnd returns once a connection that carries nothing has ended, or one of the contexts.
func awaitEnd(conn net.Conn, contexts ...context.Context) {
	for _, ctx := range contexts {
		defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	}
	_, _ = conn.Read(make([]byte, 1))
}
