package egress

import (
	"context"
	"crypto/tls"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// link is one allowed connection to a server. It counts its bytes, and ends in one Decision.
type link struct {
	net.Conn
	*route
	addr   netip.Addr // invalid if only a parent knows it
	client *wire.Pipe
	stop   func() bool

	sent, received atomic.Int64
	writeFailed    atomic.Bool
}

func (l *link) Read(b []byte) (int, error) {
	n, err := l.Conn.Read(b)
	l.received.Add(int64(n))
	return n, err
}

func (l *link) Write(b []byte) (int, error) {
	n, err := l.Conn.Write(b)
	if l.sent.Add(int64(n)); err != nil {
		l.writeFailed.Store(true)
	}
	return n, err
}

func (l *link) CloseWrite() error { return closeWrite(l.Conn) }

// abort resets the connection, so that what was cut short does not look whole.
func (l *link) abort() {
	conn := l.Conn
	if layered, ok := conn.(*tls.Conn); ok {
		conn = layered.NetConn()
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

// closeWrite passes a half close through every layer.
func closeWrite(conn net.Conn) (err error) {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		err = half.CloseWrite()
	}
	if layered, ok := conn.(*tls.Conn); ok {
		return closeWrite(layered.NetConn())
	}
	return err
}

// connect decides, and dials for the client. The caller must release the link.
func (p *Proxy) connect(client *wire.Pipe, via string, t hostrule.Target, plain bool, checked func()) (*link, *refusal) {
	ctx, cancel := context.WithTimeout(p.ctx, handshakeTimeout)
	defer cancel()
	r, refused := p.route(ctx, via, t, plain, checked)
	if refused != nil {
		return nil, refused
	}
	l := &link{route: r, client: client}
	var err error
	if r.parent == nil {
		if l.Conn, l.addr, err = p.dialAny(ctx, r.addrs, t.Port); err == nil {
			r.decision.Address = netip.AddrPortFrom(l.addr, t.Port).String()
		}
	} else {
		if len(r.addrs) > 0 {
			l.addr = r.addrs[0]
		}
		r.decision.Address = r.parent.Scheme + "://" + r.parent.Host
		l.Conn, err = p.dialParent(ctx, r)
	}
	if err != nil {
		return nil, p.fail(r.decision, err)
	}
	l.stop = context.AfterFunc(p.ctx, l.abort)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.links[l] = struct{}{}; !p.polling {
		p.polling = true
		time.AfterFunc(recheckInterval, p.poll)
	}
	return l, nil
}

// poll finds rules that another process has changed.
func (p *Proxy) poll() {
	p.Recheck()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.polling = len(p.links) > 0; p.polling {
		time.AfterFunc(recheckInterval, p.poll)
	}
}

func (p *Proxy) openLinks() []*link {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.links))
}

// forget reports whether the link was still listed.
func (p *Proxy) forget(l *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, listed := p.links[l]
	delete(p.links, l)
	return listed
}

// release closes a link, and reports it with what went wrong, if the client was told of something.
func (p *Proxy) release(l *link, failure string) {
	l.stop()
	p.forget(l)
	_ = l.Close()
	d := l.decision
	d.Error, d.Sent, d.Received = failure, l.sent.Load(), l.received.Load()
	p.config.Report(d)
}
