package engine

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/egress"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// network is the host's side of a sandbox's connections.
type network struct {
	box     *sandbox
	keys    keys
	rules   liveRules
	traffic traffic

	mu        sync.Mutex    // guards the rest
	proxy     *egress.Proxy // nil until something needs it
	closed    bool
	published []wire.Published
}

// newNetwork starts nothing yet. Of the policy it takes the mode and the rules.
func newNetwork(box *sandbox, p policy.Policy, k keys) *network {
	return &network{box: box, keys: k, rules: liveRules{mode: p.Network, reach: p.Reach}, traffic: traffic{engine: box.engine}}
}

// connect opens what the policy asks for, and returns the variables of the sandbox's commands.
func (s *sandbox) connect() (policy.Environ, error) {
	n, p := s.net, s.policy
	n.serveIfNeeded()
	for _, ports := range p.Reach.Publish {
		hostPort, port, err := policy.ParsePublish(ports)
		if err != nil {
			return nil, err
		}
		published, err := n.publish(port, hostPort)
		if err != nil {
			return nil, err
		}
		s.engine.notify("port %d is published at %s", port, published.Address)
	}
	if rule := ownLoopback(p); rule != "" {
		s.engine.notify("inside, localhost is the sandbox's own, so most programs will not use --allow %s; for a service of yours, use --host-port", rule)
	}
	return s.environment(), nil
}

func (s *sandbox) environment() policy.Environ {
	env := s.View().Environment()
	for name, value := range env {
		env[name] = s.net.keys.conceal(value)
	}
	return env
}

// relink serves the sandbox's new connection, and returns the ports that are to be published again.
func (n *network) relink() (published []wire.Published) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed || n.proxy == nil {
		return nil
	}
	n.proxy.Close()
	published, n.published, n.proxy = n.published, nil, nil
	n.serve()
	return published
}

// ownLoopback returns a rule that was probably meant as --host-port, if there is one.
func ownLoopback(p policy.Policy) string {
	if !p.Network.Proxied() || p.Reach.LocalBinding || len(p.Reach.HostPorts) > 0 {
		return ""
	}
	for _, rule := range p.Reach.Allow {
		// Without a port, it is more likely to be one of many entries in a file that was written for srt.
		target, err := hostrule.ParseTarget(rule, 0)
		if addr, _ := target.Host.Addr(); err == nil && target.Port != 0 && (addr.IsLoopback() || target.Host.String() == "localhost") {
			return rule
		}
	}
	return ""
}

// serveIfNeeded starts the proxy if the policy has a use for it.
func (n *network) serveIfNeeded() {
	if p := n.box.policy; p.Network.Proxied() || p.Network == policy.NetNone && (p.Reach.LocalBinding || len(p.Reach.HostPorts)+len(p.Reach.UnixSockets) > 0) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.serve()
	}
}

// serve starts the proxy, unless it runs. The caller holds mu.
func (n *network) serve() {
	if n.proxy != nil {
		return
	}
	e, reach := n.box.engine, n.box.policy.Reach
	n.proxy = egress.New(egress.Config{
		Rules: n.inForce, Report: n.traffic.report, Environ: e.Host.Env.Pairs(), Secrets: n.keys.vault, StateDir: e.StateDir,
		HostPorts: reach.HostPorts, LocalBinding: reach.LocalBinding, UnixSockets: n.box.View().Sockets,
	}, n.box.Conn())
}

// follow ties the network to a run that has been recorded: its events and its changes of rules.
func (n *network) follow(r *run) {
	n.rules.follow(r.id, r.event)
	n.traffic.follow(r)
}

// drainTime is how long a run's connections may outlast its commands.
const drainTime = 3 * time.Second

// drain lets through what a run sent last. Outside a sandbox, the kernel would go on sending it.
func (n *network) drain(ctx context.Context) {
	n.mu.Lock()
	serving := n.proxy != nil
	n.mu.Unlock()
	if !serving {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, drainTime)
	defer cancel()
	if _, err := wire.Drain.Do(ctx, n.box.Conn(), struct{}{}); err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		n.box.engine.notify("a connection was still open %s after the command had ended, and is cut", drainTime)
	}
}

// close ends every connection, and logs what is left to log. It can be called again.
func (n *network) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.closed && n.proxy != nil {
		n.proxy.Close()
		n.traffic.close()
	}
	n.closed = true
}

// publish leads a port of the host's loopback to one inside, unless one does already.
func (n *network) publish(port, hostPort int) (wire.Published, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return wire.Published{}, fault.New(fault.Closed, "the sandbox is closed").WithHint("open another")
	}
	n.serve()
	published, err := n.publishWithin(port, hostPort)
	if err != nil {
		return wire.Published{}, err
	}
	n.traffic.published(published)
	if !slices.Contains(n.published, published) {
		n.published = append(n.published, published)
	}
	return published, nil
}

// ports returns what has been published.
func (n *network) ports() []wire.Published {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.published)
}

func (s *Sandbox) publish(ctx context.Context, p wire.PublishParams, _ Streams) (none wire.Published, err error) {
	if err := MayWiden(ctx, "publish a port"); err != nil {
		return none, err
	} else if s.box.policy.Network == policy.NetHost {
		return none, fault.New(fault.Invalid, `there is nothing to publish with network mode "host"`).
			WithHint("a server inside listens on the host itself, at 127.0.0.1:%d", p.Port)
	}
	defer s.jot(func(p *progress) { p.Published = s.box.net.ports() })
	return s.box.net.publish(p.Port, p.HostPort)
}

// reaches reports whether the sandbox may reach anything outside itself.
func (n *network) reaches() bool {
	l := &n.rules
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.reach
	return l.mode == policy.NetPublic || l.mode == policy.NetHost || r.LocalBinding || len(r.Allow)+len(r.Secrets)+len(r.HostPorts)+len(r.UnixSockets) > 0
}

// publishWithin is publish on the first free port of those that the ceiling permits. The caller holds mu.
func (n *network) publishWithin(port, hostPort int) (none wire.Published, err error) {
	choices, err := n.box.engine.Host.Ceiling.PublishOn(hostPort, port)
	if err != nil {
		return none, err
	}
	if address, ok := n.proxy.Address(port); ok && len(choices) > 1 {
		choices = []int{int(address.Port())}
	}
	for _, choice := range choices {
		address, failed := n.proxy.Publish(choice, port)
		if err = failed; !fault.Is(err, fault.Conflict) {
			return wire.Published{Port: port, Address: address.String()}, err
		}
	}
	return none, err
}

// publishAgain puts ports where they were, or else elsewhere, and says which are not where they were.
func (s *Sandbox) publishAgain(ports []wire.Published) (moved []string) {
	n := s.box.net
	for _, was := range ports {
		address, _ := netip.ParseAddrPort(was.Address) // the proxy wrote it
		if _, err := n.publish(was.Port, int(address.Port())); err == nil {
			continue
		}
		if now, err := n.publish(was.Port, 0); err != nil {
			moved = append(moved, fmt.Sprintf("port %d is no longer published: %v", was.Port, err))
		} else {
			moved = append(moved, fmt.Sprintf("%s was taken, so port %d is now published at %s", was.Address, was.Port, now.Address))
		}
	}
	if now := n.ports(); len(ports) > 0 {
		s.jot(func(p *progress) { p.Published = now })
	}
	return moved
}
