package redoubt

import (
	"context"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Allow lets the sandbox reach more hosts, from the moment that it returns. Each
// is a name, *.name, an address or a range, with an optional :PORT. It lifts an
// identical denial, and fails if a wider one would still win.
func (sb *Sandbox) Allow(ctx context.Context, hosts ...string) error {
	return sb.do(ctx, call{Method: wire.AllowHosts.Name, Params: wire.HostsParams{Hosts: hosts}}, nil)
}

// Deny keeps the sandbox from these hosts, and cuts its connections to them.
func (sb *Sandbox) Deny(ctx context.Context, hosts ...string) error {
	return sb.do(ctx, call{Method: wire.DenyHosts.Name, Params: wire.HostsParams{Hosts: hosts}}, nil)
}

// Publish makes a port inside reachable on the host's loopback, and returns the
// address, such as "127.0.0.1:8000". If hostPort is 0, that has the same port, or
// any other if that is taken.
func (sb *Sandbox) Publish(ctx context.Context, port, hostPort int) (string, error) {
	var published wire.Published
	err := sb.do(ctx, call{Method: wire.PublishPort.Name, Params: wire.PublishParams{Port: port, HostPort: hostPort}}, &published)
	return published.Address, err
}
