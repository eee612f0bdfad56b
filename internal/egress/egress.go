// Package egress is the host's side of a sandbox's network. The guest only relays:
// every connection is decided, dialled and reported here.
//
//	proxy := egress.New(egress.Config{Rules: current, Report: record, Environ: os.Environ()}, conn)
//	defer proxy.Close()
//
// A target is normalised, checked by name, resolved, checked by address, and dialled at
// that very address. A TLS server name or an HTTP/1 Host must then agree with it.
//
// Not covered: a name inside TLS that is not ended here (domain fronting, Encrypted Client
// Hello), inside HTTP/2 without TLS, or after STARTTLS; whatever an allowed server passes
// on; and the lookup that the host's own proxy makes for itself.
package egress

import (
	"context"
	"crypto/x509"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/egress/secret"
	"github.com/redoubt-sandbox/redoubt/internal/egress/trust"
	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// MaxConnections bounds what one sandbox may have open outward at a time.
const MaxConnections = 1024

const (
	handshakeTimeout = 30 * time.Second // for a request's head, a SOCKS5 request or a ClientHello, and for a dial
	recheckInterval  = 500 * time.Millisecond
	closeGrace       = 250 * time.Millisecond
)

// Config says what a sandbox may reach. Its functions are called from many goroutines.
type Config struct {
	// Rules is called before each decision, and twice a second while connections are open.
	Rules func() hostrule.Rules
	// Report gets a denial before the client does, and an allowed connection when it ends.
	// A sandbox can cause any number, so what keeps them must bound them.
	Report func(Decision)
	// Environ is the host's, for its proxies and certificate authorities.
	Environ []string
	Secrets *secret.Vault

	HostPorts    []int    // on the host's loopback
	LocalBinding bool     // bridge loopback both ways, for any port
	UnixSockets  []string // paths with no links in them
	StateDir     string   // where ports are reserved; no socket in it is ever reached
}

// world is all that a decision learns from outside, and its way out. Tests replace it.
type world struct {
	resolve   func(ctx context.Context, name string) ([]netip.Addr, error)
	dial      func(ctx context.Context, network, address string) (net.Conn, error)
	ownAddrs  func() ([]netip.Addr, error)
	handshake time.Duration
	slots     int
}

// Proxy serves one sandbox.
type Proxy struct {
	config  Config
	world   world
	guest   *wire.Conn
	parents func() parents
	roots   func() *x509.CertPool
	slots   chan struct{}

	ctx    context.Context // ends every connection
	cancel context.CancelFunc
	busy   sync.WaitGroup // counts connections in both directions

	mu        sync.Mutex // guards the rest
	closed    bool
	links     map[*link]struct{}
	polling   bool
	published map[uint16]*publication // by the host's port
}

// New serves what the guest opens on conn, until Close.
func New(config Config, conn *wire.Conn) *Proxy {
	return start(config, conn, world{resolve, (&net.Dialer{Control: markRelay}).DialContext, new(interfaces).addrs, handshakeTimeout, MaxConnections})
}

func start(config Config, conn *wire.Conn, w world) *Proxy {
	p := &Proxy{
		config: config, world: w, guest: conn, slots: make(chan struct{}, w.slots),
		links: map[*link]struct{}{}, published: map[uint16]*publication{},
		parents: sync.OnceValue(func() parents { return newParents(config.Environ) }),
		roots:   sync.OnceValue(func() *x509.CertPool { return trust.Pool(config.Environ) }),
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	go conn.ServePipes(p.serve)
	return p
}

// enter counts a connection in busy, unless the proxy has closed.
func (p *Proxy) enter() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.busy.Add(1)
	}
	return !p.closed
}

func (p *Proxy) serve(want wire.Want, pipe *wire.Pipe) {
	defer context.AfterFunc(p.ctx, pipe.Reset)()
	if want.Purpose == wire.Listening {
		p.mirror(pipe)
		return
	}
	if !p.enter() {
		pipe.Reset()
		return
	}
	defer p.busy.Done()
	if want.Purpose == wire.Lookup {
		_ = pipe.Answer(p.lookup(want.Name))
		return
	}
	select {
	case p.slots <- struct{}{}:
		defer func() { <-p.slots }()
	default:
		p.turnAway(want, pipe)
		return
	}
	switch want.Purpose {
	case wire.ToProxy:
		newSession(p, pipe, ViaHTTP).serveProxy()
	case wire.ToHost:
		newSession(p, pipe, ViaDirect).serveDirect(want)
	case wire.ToLoopback:
		p.serveLoopback(want.Port, pipe)
	case wire.ToSocket:
		p.serveSocket(want.Name, pipe)
	}
}

func (p *Proxy) lookup(name string) wire.Verdict {
	host, err := hostrule.ParseHost(name)
	if err != nil {
		return p.deny(Decision{Via: ViaDNS, Target: clip(name), Reason: "it is not a host name"}).verdict
	}
	target := hostrule.Target{Host: host}
	if verdict := p.config.Rules().Check(target); !verdict.Allowed {
		return p.deny(decision(ViaDNS, target, verdict)).verdict
	}
	return wire.Allowed
}

// Recheck cuts the open connections that the rules no longer allow.
func (p *Proxy) Recheck() {
	if !p.enter() {
		return
	}
	defer p.busy.Done()
	// The links are listed first, so that none is judged by rules older than those that allowed it.
	links := p.openLinks()
	rules := p.config.Rules()
	for _, l := range links {
		verdict := rules.Check(l.target)
		if l.addr.IsValid() {
			verdict = rules.CheckAddr(l.target, l.addr, l.own)
		}
		if !verdict.Allowed && p.forget(l) {
			p.config.Report(decision(l.decision.Via, l.target, verdict))
			l.client.Reset()
			l.abort()
		}
	}
}

// Close ends every connection and stops listening. Nothing is reported after it returns.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.closed = true
	for _, pub := range p.published {
		_ = pub.listener.Close()
	}
	p.mu.Unlock()
	// What a command sent just before it ended may still be on its way.
	grace := time.AfterFunc(closeGrace, p.cancel)
	p.busy.Wait()
	grace.Stop()
	p.cancel()
}
