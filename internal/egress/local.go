package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// serveLoopback connects a pipe to a port on the host's loopback.
func (p *Proxy) serveLoopback(port uint16, pipe *wire.Pipe) {
	d := Decision{Via: ViaLoopback, Target: fmt.Sprint("localhost:", port)}
	flag := fmt.Sprint("--host-port ", port)
	if slices.Contains(p.config.HostPorts, int(port)) {
		d.Rule = flag
	} else if p.config.LocalBinding {
		d.Rule = "allowLocalBinding"
	}
	switch {
	case isReserved(p.config.StateDir, port):
		d.Rule, d.Reason = "", gatewayReason
	case d.Rule == "":
		d.Reason, d.Fix = "that port of the host is not open to the sandbox", flag
	case p.publishes(port): // it would lead back inside, and out again
		_ = pipe.Answer(wire.Refused)
		return
	}
	p.serveLocal(d, pipe, func(ctx context.Context) (net.Conn, string, error) {
		conn, addr, err := p.dialAny(ctx, loopbacks(), port)
		return conn, netip.AddrPortFrom(addr, port).String(), err
	})
}

// serveSocket connects a pipe to one of the host's Unix sockets.
func (p *Proxy) serveSocket(path string, pipe *wire.Pipe) {
	d := Decision{Via: ViaSocket, Target: clip(path)}
	if state, err := filepath.EvalSymlinks(p.config.StateDir); p.config.StateDir != "" && (err != nil || strings.HasPrefix(path, state+"/")) {
		d.Reason = "it is in Redoubt's state folder"
	} else if slices.Contains(p.config.UnixSockets, path) {
		d.Rule = "allowUnixSockets"
	} else {
		d.Reason = "the policy's allowUnixSockets does not list it"
	}
	p.serveLocal(d, pipe, func(ctx context.Context) (net.Conn, string, error) {
		address, release, err := pinSocket(path)
		if err != nil {
			return nil, "", err
		}
		defer release()
		conn, err := p.world.dial(ctx, "unix", address)
		return conn, "", err
	})
}

var errMoved = errors.New("its path now has a link in it")

// serveLocal refuses if d has a reason, and otherwise relays without looking.
func (p *Proxy) serveLocal(d Decision, pipe *wire.Pipe, dial func(context.Context) (net.Conn, string, error)) {
	if d.Allowed = d.Reason == ""; !d.Allowed {
		_ = pipe.Answer(p.deny(d).verdict)
		return
	}
	ctx, cancel := context.WithTimeout(p.ctx, handshakeTimeout)
	defer cancel()
	conn, address, err := dial(ctx)
	if err != nil {
		_ = pipe.Answer(p.fail(d, err).verdict)
		return
	}
	_ = pipe.Answer(wire.Connected) // Join meets any error too
	d.Address = address
	d.Sent, d.Received = pipe.Join(conn)
	p.config.Report(d)
}
