package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// patience is how long a test waits for what must happen.
const patience = time.Minute

// Addresses for documentation, which count as public.
const (
	publicAddr = "203.0.113.10"
	ownAddr    = "198.51.100.7"
)

// rig is a proxy, a guest to drive it, and a world in which no address is real: the
// resolver is a table, and the dialer leads only to servers that the test has started.
type rig struct {
	*Proxy
	t         testing.TB
	host      *wire.Host
	decisions chan Decision

	mu       sync.Mutex
	rules    hostrule.Rules
	names    map[string][]string // any other resolves to publicAddr
	servers  map[string]string   // by the address that is asked for
	resolved []string
	dialled  []string
}

// newRig takes rules as setRules does.
func newRig(t testing.TB, rules string, options ...func(*Config, *world)) *rig {
	r := &rig{t: t, decisions: make(chan Decision, 4096), names: map[string][]string{}, servers: map[string]string{}}
	r.setRules(rules)
	config := Config{StateDir: t.TempDir(), Report: func(d Decision) { r.decisions <- d }, Rules: func() hostrule.Rules {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.rules
	}}
	own := func() ([]netip.Addr, error) { return []netip.Addr{netip.MustParseAddr(ownAddr)}, nil }
	w := world{r.resolve, r.dial, own, patience, MaxConnections}
	for _, option := range options {
		option(&config, &w)
	}
	near, far := net.Pipe()
	conn := expect.Value(wire.Dial(near))
	r.host = expect.Value(wire.Accept(far))
	table := wire.Handlers{}
	table.HandleDials(func(port uint16, p *wire.Pipe) {
		if port == 9999 {
			_ = p.Answer(wire.Refused)
			return
		}
		_ = p.Answer(wire.Connected)
		heard, _ := io.ReadAll(p)
		fmt.Fprintf(p, "port %d heard %s", port, heard)
	})
	go func() { _ = r.host.Serve(table) }()
	r.Proxy = start(config, conn, w)
	t.Cleanup(func() {
		_ = conn.Close()
		r.Close()
	})
	return r
}

// setRules takes words: "public", a rule to allow, or ! and a rule to deny.
func (r *rig) setRules(words string) {
	var allow, deny []string
	for _, word := range strings.Fields(words) {
		if rule, denied := strings.CutPrefix(word, "!"); denied {
			deny = append(deny, rule)
		} else if word != "public" {
			allow = append(allow, word)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.rules = expect.Value(hostrule.New(strings.HasPrefix(words, "public"), allow, deny))
}

func (r *rig) name(name string, addrs ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.names[name] = addrs
}

func (r *rig) resolve(_ context.Context, name string) (addrs []netip.Addr, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.resolved = append(r.resolved, name)
	texts, listed := r.names[name]
	if !listed {
		texts = []string{publicAddr}
	} else if len(texts) == 0 {
		return nil, errors.New("no such host")
	}
	for _, text := range texts {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	return addrs, nil
}

func (r *rig) dial(ctx context.Context, network, address string) (net.Conn, error) {
	r.mu.Lock()
	r.dialled = append(r.dialled, address)
	server := r.servers[address]
	r.mu.Unlock()
	switch {
	case network == "unix":
		return net.Dial(network, address)
	case server == "":
		return nil, syscall.ECONNREFUSED
	case server == "silent":
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return net.Dial(network, server)
}

// traffic returns what has been resolved and dialled since it was last called.
func (r *rig) traffic() (resolved, dialled []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	resolved, dialled, r.resolved, r.dialled = r.resolved, r.dialled, nil, nil
	return resolved, dialled
}

func (r *rig) lead(address, server string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.servers[address] = server
}

// listener stands at an address of the rig's world.
func (r *rig) listener(address string) net.Listener {
	l := expect.Value(net.Listen("tcp", "127.0.0.1:0"))
	r.t.Cleanup(func() { _ = l.Close() })
	r.lead(address, l.Addr().String())
	return l
}

func serveEach(l net.Listener, handle func(net.Conn)) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			handle(conn)
		}()
	}
}

func (r *rig) serveTCP(address string, handle func(net.Conn)) {
	go serveEach(r.listener(address), handle)
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

func (r *rig) serveHTTP(address string, handler http.HandlerFunc) {
	go func(l net.Listener) { _ = http.Serve(l, handler) }(r.listener(address))
}

// describeRequest answers with what was asked.
func describeRequest(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	fmt.Fprintf(w, "%s %s %s %s%s", req.Method, req.Host, req.RequestURI, body, req.Header.Get("Proxy-Authorization"))
}

// client is a connection as a command inside has it.
type client struct {
	net.Conn
	t testing.TB
	r *bufio.Reader
}

func (c *client) Read(b []byte) (int, error) { return c.r.Read(b) }

func newClient(t testing.TB, conn net.Conn) *client {
	_ = conn.SetDeadline(time.Now().Add(patience))
	t.Cleanup(func() { _ = conn.Close() })
	return &client{conn, t, bufio.NewReader(conn)}
}

func (r *rig) open(purpose wire.Purpose, name string, port uint16) *client {
	return newClient(r.t, expect.Value(r.host.Open(wire.Want{Purpose: purpose, Name: name, Port: port})))
}

func (c *client) verdict() wire.Verdict { return wire.Verdict(expect.Value(c.r.ReadByte())) }

func (c *client) send(text string) *client {
	c.t.Helper()
	if _, err := io.WriteString(c, text); err != nil {
		c.t.Fatal(err)
	}
	return c
}

func (c *client) expect(want string) *client {
	c.t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(c, got); string(got) != want {
		c.t.Fatalf("read %.200q, %v; want %.200q", got[:n], err, want)
	}
	return c
}

// finish half-closes, and returns the rest.
func (c *client) finish() string {
	c.t.Helper()
	_ = closeWrite(c.Conn)
	rest, err := io.ReadAll(c)
	if err != nil {
		c.t.Fatalf("read %.200q, then %v", rest, err)
	}
	return string(rest)
}

// response returns the status and the body.
func (c *client) response() string {
	c.t.Helper()
	res, err := http.ReadResponse(c.r, nil)
	if err != nil {
		c.t.Fatal(err)
	}
	defer res.Body.Close()
	return fmt.Sprintf("%d %s", res.StatusCode, expect.Value(io.ReadAll(res.Body)))
}

func (c *client) tls(config *tls.Config) (*client, error) {
	conn := tls.Client(c, config)
	return newClient(c.t, conn), conn.Handshake()
}

// tunnels are the ways to a connection of the client's own.
var tunnels = []string{ViaConnect, ViaSOCKS, ViaDirect}

// try returns a nil client if it is refused, and how.
func (r *rig) try(via, host string, port uint16) (*client, string) {
	r.t.Helper()
	switch via {
	case ViaConnect:
		c := r.open(wire.ToProxy, "", 0).send("CONNECT " + net.JoinHostPort(host, fmt.Sprint(port)) + " HTTP/1.1\r\n\r\n")
		if res := expect.Value(http.ReadResponse(c.r, &http.Request{Method: http.MethodConnect})); res.StatusCode != http.StatusOK {
			return nil, fmt.Sprint(res.StatusCode)
		}
		return c, ""
	case ViaSOCKS:
		c := r.open(wire.ToProxy, "", 0).send("\x05\x02\x02\x00").expect("\x05\x00")
		c.send(string(slices.Concat([]byte{5, 1, 0, 3, byte(len(host))}, []byte(host), []byte{byte(port >> 8), byte(port)})))
		reply := make([]byte, 10)
		if expect.Value(io.ReadFull(c, reply)); reply[1] != 0 {
			return nil, fmt.Sprint(reply[1])
		}
		return c, ""
	}
	c := r.open(wire.ToHost, host, port)
	verdict := c.verdict()
	if verdict == wire.Allowed {
		verdict = c.verdict()
	}
	if verdict != wire.Connected {
		return nil, fmt.Sprint(verdict)
	}
	return c, ""
}

func (r *rig) tunnel(via, host string, port uint16) *client {
	r.t.Helper()
	c, refused := r.try(via, host, port)
	if c == nil {
		r.t.Fatalf("%s to %s:%d is refused with %s: %+v", via, host, port, refused, r.next())
	}
	return c
}

// next waits for a decision.
func (r *rig) next() Decision {
	r.t.Helper()
	select {
	case d := <-r.decisions:
		return d
	case <-time.After(patience):
		r.t.Fatal("no decision")
		return Decision{}
	}
}

// denial returns the next denial, which must have been reported already.
func (r *rig) denial() Decision {
	r.t.Helper()
	for len(r.decisions) > 0 {
		if d := <-r.decisions; !d.Allowed {
			return d
		}
	}
	r.t.Fatal("no denial has been reported")
	return Decision{}
}
