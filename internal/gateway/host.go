package gateway

import (
	"context"
	"net/http"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// hostLabel marks the sandbox over a gateway's own workspace, which lists leave out.
const hostLabel = "redoubt.host"

func isHost(record wire.SandboxRecord) bool { return record.Owned && record.Labels[hostLabel] != "" }

// hostSandbox serves the routes that name no sandbox.
type hostSandbox struct {
	mu sync.Mutex
	id string
}

// target returns the sandbox that a request is for. The host's starts on first use, and again if it has ended.
func (g *gateway) target(r *http.Request) (ref string, err error) {
	if ref = r.PathValue("id"); ref != "" {
		return ref, nil
	} else if err := caller(r).mustOwn(); err != nil {
		return "", err
	}
	g.host.mu.Lock()
	defer g.host.mu.Unlock()
	ctx := context.WithoutCancel(r.Context()) // others may be waiting for it
	if g.host.id != "" {
		if record, err := g.fleet.Get(g.host.id); err == nil && record.Status == wire.StatusRunning {
			return g.host.id, nil
		}
		_, _ = g.fleet.Destroy(ctx, g.host.id, false) // it may be gone already
	}
	record, err := g.fleet.CreateOwned(ctx, wire.SandboxConfig{Options: g.Host, Labels: map[string]string{hostLabel: "true"}})
	g.host.id = record.ID
	return record.ID, err
}
