package redoubt

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"io"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// gateway is the transport to one. It connects anew whenever it has to, and no request is ever sent twice.
type gateway struct {
	*address
	key   string // tells the gateway which connections are one client's
	local atomic.Bool

	mu      sync.Mutex // guards the rest
	control net.Conn   // the unnamed sandboxes end with it
	closed  bool
}

func newGateway(a *address) *gateway { return &gateway{address: a, key: rand.Text()} }

// hold makes sure that there is a control connection.
func (g *gateway) hold(ctx context.Context) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.closed:
		return failure(ErrClosed, "the sandbox is closed")
	case g.control == nil:
	case !g.stale(g.control):
		return nil
	default:
		_ = g.control.Close()
	}
	conn, err := g.dial(ctx, url.Values{"client": {g.key}, "control": {"true"}})
	if g.control = conn; err != nil {
		return err
	}
	theirs, networked := conn.RemoteAddr().(*net.TCPAddr)
	g.local.Store(!networked || theirs.IP.IsLoopback() || theirs.IP.Equal(conn.LocalAddr().(*net.TCPAddr).IP))
	return nil
}

func (g *gateway) connect(ctx context.Context) (io.ReadWriteCloser, error) {
	if err := g.hold(ctx); err != nil {
		return nil, err
	}
	return g.dial(ctx, url.Values{"client": {g.key}})
}

// stale relies on a gateway sending nothing between calls: whatever there is to read is its goodbye.
func (*gateway) stale(conn io.Closer) (ended bool) {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	raw, err := conn.(syscall.Conn).SyscallConn()
	return err != nil || raw.Control(func(fd uintptr) {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		ended = n > 0
	}) != nil || ended
}

func (g *gateway) isLocal() bool { return g.local.Load() }

func (g *gateway) explain(error) error {
	return withHint(failure(ErrUnreachable, "the connection to the gateway at %s ended in the middle of the call", g.address),
		"the call may have run, wholly or in part, and was not repeated: look before you retry")
}

func (g *gateway) close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed = true; g.control != nil {
		_ = g.control.Close() // nothing was being written
	}
	return nil
}
