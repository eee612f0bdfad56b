package egress

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxPublished leaves the owner as many ports as a guest can have mirrored.
const maxPublished = 2 * wire.MaxListening

// publication is a port on the host's loopback that leads to one inside.
type publication struct {
	listener *net.TCPListener
	address  netip.AddrPort
	inside   uint16
	mirrored bool // it is there only while something listens inside
}

// Publish makes a port inside reachable on the host's loopback, until Close. With hostPort 0
// it keeps the address that it has already, or else gets the same number, or else any.
func (p *Proxy) Publish(hostPort, port int) (netip.AddrPort, error) {
	if port < 1 || port > math.MaxUint16 || hostPort < 0 || hostPort > math.MaxUint16 {
		return netip.AddrPort{}, fault.New(fault.Invalid, "cannot publish %d:%d: a port is from 1 to 65535", hostPort, port).
			WithHint("name the port that the server inside listens on")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pub := range p.published {
		if !p.closed && int(pub.inside) == port && (hostPort == 0 || hostPort == int(pub.address.Port())) {
			pub.mirrored = false
			return pub.address, nil
		}
	}
	address, err := p.listen(uint16(cmp.Or(hostPort, port)), uint16(port), false)
	if err != nil && hostPort == 0 {
		return p.listen(0, uint16(port), false)
	}
	return address, err
}

// Address returns one at which a port inside is published already.
func (p *Proxy) Address(port int) (netip.AddrPort, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pub := range p.published {
		if int(pub.inside) == port {
			return pub.address, true
		}
	}
	return netip.AddrPort{}, false
}

// listen needs mu.
func (p *Proxy) listen(hostPort, inside uint16, mirrored bool) (none netip.AddrPort, err error) {
	switch {
	case p.closed:
		return none, fault.New(fault.Closed, "the sandbox has ended")
	case len(p.published) >= maxPublished:
		return none, fault.New(fault.TooLarge, "a sandbox can publish at most %d ports", maxPublished)
	case isReserved(p.config.StateDir, hostPort):
		return none, fault.New(fault.Conflict, "cannot publish on port %d: %s", hostPort, gatewayReason).WithHint("choose another, as HOSTPORT:%d", inside)
	}
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(loopbacks()[0], hostPort)))
	if err != nil {
		return none, fault.New(fault.Conflict, "publish port %d: %w", inside, err).WithHint("choose another port of the host, as HOSTPORT:%d", inside)
	}
	pub := &publication{listener, netip.MustParseAddrPort(listener.Addr().String()), inside, mirrored}
	p.published[pub.address.Port()] = pub
	go p.accept(pub)
	return pub.address, nil
}

func (p *Proxy) publishes(hostPort uint16) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.published[hostPort] != nil
}

func (p *Proxy) accept(pub *publication) {
	for {
		conn, err := pub.listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // out of descriptors, for now
			time.Sleep(50 * time.Millisecond)
			continue
		}
		go p.leadInside(conn, pub.inside)
	}
}

func (p *Proxy) leadInside(conn *net.TCPConn, port uint16) {
	defer conn.Close()
	if !p.enter() {
		return
	}
	defer p.busy.Done()
	pipe, err := p.guest.DialInside(p.ctx, port)
	if err != nil {
		_ = conn.SetLinger(0) // as near to a refusal as an accepted connection comes
		return
	}
	defer context.AfterFunc(p.ctx, pipe.Reset)()
	pipe.Join(conn)
}

// mirror listens on the host's loopback wherever the guest says that a server does inside.
func (p *Proxy) mirror(pipe *wire.Pipe) {
	if !p.config.LocalBinding {
		_ = pipe.Answer(wire.Denied)
		return
	}
	defer p.setMirrored(nil)
	for {
		ports, err := pipe.ReceivePorts()
		if err != nil {
			return
		}
		p.setMirrored(ports)
		_ = pipe.Answer(wire.Allowed) // the next receive meets any error too
	}
}

func (p *Proxy) setMirrored(ports []uint16) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for port, pub := range p.published {
		if pub.mirrored && !slices.Contains(ports, port) {
			_ = pub.listener.Close()
			delete(p.published, port)
		}
	}
	for _, port := range ports {
		// A low port is trusted to be the system's, so only the owner can publish on one.
		if port >= 1024 && p.published[port] == nil {
			_, _ = p.listen(port, port, true) // the host may be using it, and the server inside works all the same
		}
	}
}
