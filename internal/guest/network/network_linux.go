package network

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Network is the guest's listeners.
type Network struct {
	host  atomic.Pointer[wire.Host]
	names names
	// own holds the ports that the guest listens on. The host must never be led
	// to one, since they lead back to it.
	own     map[uint16]bool
	servers []func()
	// open counts the connections being served, which without it could use up the guest's descriptors.
	open chan struct{}

	listeners []listener
	accepting sync.WaitGroup // counts the listeners, and the connections that they have accepted
}

// Listen takes the ports that setup calls for. Connections wait until Serve.
func Listen(setup confine.Setup, box *confine.Sandbox) (*Network, error) {
	n := &Network{own: map[uint16]bool{}, open: make(chan struct{}, wire.MaxPipes)}
	if setup.FilesOnly {
		return n, nil
	}
	var errs []error
	if setup.Network.Proxied() {
		errs = append(errs, n.listen(wire.ProxyPort, n.proxy), n.listen(wire.DNSPort, n.answerStream), n.listenDatagrams())
		for _, port := range setup.Plan.ProxyPorts {
			errs = append(errs, n.listen(uint16(port), n.proxy))
		}
	}
	if setup.Network.Proxied() || setup.LocalBinding {
		errs = append(errs, n.listen(wire.RelayPort, n.relay))
	}
	for _, port := range setup.HostPorts {
		if n.own[uint16(port)] {
			return nil, fault.New(fault.Invalid, "host port %d is taken inside the sandbox, by Redoubt itself", port).
				WithHint("move the host's service to another port")
		}
	}
	for _, port := range setup.HostPorts {
		if !n.own[uint16(port)] { // it may be named twice
			errs = append(errs, n.listen(uint16(port), n.forward(wire.Want{Purpose: wire.ToLoopback, Port: uint16(port)})))
		}
	}
	for i, fd := range box.Sockets {
		if setup.Plan.Sockets[i].Target == "" {
			continue // see ListenForApps
		}
		l, err := listenOn(fd)
		if errs = append(errs, err); err == nil {
			n.add(l, n.forward(wire.Want{Purpose: wire.ToSocket, Name: setup.Plan.Sockets[i].Target}))
		}
	}
	if setup.LocalBinding {
		w, err := newWatcher(n)
		errs, n.servers, box.Listened = append(errs, err), append(n.servers, w.watch), w.report
	}
	if err := errors.Join(errs...); err != nil {
		return nil, fault.New(fault.Unsupported, "cannot set up the sandbox's network: %w", err)
	}
	return n, nil
}

// Serve starts serving, and returns.
func (n *Network) Serve(host *wire.Host, table wire.Handlers) {
	n.Follow(host)
	table.HandleDials(n.dialInside)
	wire.Drain.Handle(table, n.drain)
	for _, serve := range n.servers {
		go serve()
	}
}

// Follow leads new connections to another host. While there is none, they are refused.
func (n *Network) Follow(host *wire.Host) { n.host.Store(host) }

func loopbacks() [2]netip.Addr {
	return [2]netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
}

// listen serves a port at both loopback addresses, or at the first if the kernel has no IPv6.
func (n *Network) listen(port uint16, serve func(net.Conn)) error {
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	n.own[port] = true
	for _, address := range loopbacks() {
		l, err := config.Listen(context.Background(), "tcp", netip.AddrPortFrom(address, port).String())
		if err == nil {
			n.add(l, serve)
		} else if address.Is4() {
			return err
		}
	}
	return nil
}

// listenOn returns a listener for a descriptor that stays open.
func listenOn(fd int) (net.Listener, error) {
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(copied), "socket")
	defer f.Close()
	return net.FileListener(f)
}

func (n *Network) proxy(conn net.Conn) {
	if p, err := n.host.Load().Open(wire.Want{Purpose: wire.ToProxy}); err == nil {
		p.Join(conn)
	} else {
		reset(conn)
	}
}

// ask opens a pipe, and returns it unless the host's first verdict is a failure.
func (n *Network) ask(want wire.Want) (*wire.Pipe, wire.Verdict) {
	p, err := n.host.Load().Open(want)
	if err != nil {
		return nil, wire.Busy
	}
	verdict := p.Verdict()
	if verdict != wire.Allowed && verdict != wire.Connected {
		p.Reset()
		return nil, verdict
	}
	return p, verdict
}

// forward leads every connection to one place.
func (n *Network) forward(want wire.Want) func(net.Conn) {
	return func(conn net.Conn) {
		if p, _ := n.ask(want); p != nil {
			p.Join(conn)
		} else {
			reset(conn)
		}
	}
}

// How long a trapped connect waits for the host's dial. After that it succeeds,
// and a failure is a reset. A caller that does not block may be an event loop,
// and one that does takes no signal meanwhile.
const (
	briefWait = 5 * time.Millisecond
	longWait  = time.Second
)

// relay serves a connection that the trap has led here.
func (n *Network) relay(conn net.Conn) {
	preamble, err := wire.ReadPreamble(conn)
	if err != nil {
		return
	}
	answer := func(v wire.Verdict) { _, _ = conn.Write([]byte{byte(v)}) } // a failure shows in Join
	want, known := n.want(preamble.To)
	if !known {
		answer(wire.Unreachable)
		return
	}
	p, verdict := n.ask(want)
	if verdict == wire.Allowed {
		wait := briefWait
		if preamble.Blocking {
			wait = longWait
		}
		answered := make(chan struct{})
		early := time.AfterFunc(wait, func() { answer(wire.Connected); close(answered) })
		if verdict = p.Verdict(); early.Stop() {
			answer(verdict)
		} else if <-answered; verdict != wire.Connected {
			reset(conn)
		}
	} else {
		answer(verdict)
	}
	if verdict == wire.Connected {
		p.Join(conn)
	} else if p != nil {
		p.Reset()
	}
}

// want says what a trapped connection asks of the host. It fails for a made-up address that has no name.
func (n *Network) want(to netip.AddrPort) (want wire.Want, known bool) {
	want = wire.Want{Purpose: wire.ToHost, Port: to.Port(), Name: to.Addr().String()}
	switch {
	case to.Addr().IsLoopback() || to.Addr().IsUnspecified():
		want.Purpose, want.Name = wire.ToLoopback, ""
	case madeUp(to.Addr()):
		want.Name = n.names.name(to.Addr())
		return want, want.Name != ""
	}
	return want, true
}

// dialInside connects the host to a command's server.
func (n *Network) dialInside(port uint16, p *wire.Pipe) {
	for _, address := range loopbacks() {
		if n.own[port] {
			break
		}
		dialer := net.Dialer{KeepAlive: -1}
		conn, err := dialer.Dial("tcp", netip.AddrPortFrom(address, port).String())
		if err == nil {
			_ = p.Answer(wire.Connected) // a failure shows in Join
			p.Join(conn)
			return
		} else if !errors.Is(err, unix.ECONNREFUSED) {
			break
		}
	}
	_ = p.Answer(wire.Refused)
}
