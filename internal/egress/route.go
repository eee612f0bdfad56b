package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
)

const (
	maxAddrs     = 8                      // that are tried for one name
	dialStagger  = 250 * time.Millisecond // before the next address is tried too (RFC 8305)
	parentLookup = 2 * time.Second        // a machine behind a proxy may have no DNS that answers
)

// route is an allowed target, and the ways to it that are allowed too.
type route struct {
	target   hostrule.Target
	decision Decision
	addrs    []netip.Addr // empty only if there is a parent, which then resolves alone
	own      []netip.Addr
	parent   *url.URL
	// forward says that the parent is sent requests for URLs, and is not asked for a tunnel.
	// Nothing but checked requests may go to it: it would take them anywhere.
	forward bool
}

// route decides. plain says that the connection is for HTTP without TLS. checked
// is called once the name has passed, before anything that may be slow.
func (p *Proxy) route(ctx context.Context, via string, t hostrule.Target, plain bool, checked func()) (*route, *refusal) {
	rules := p.config.Rules()
	verdict := rules.Check(t)
	r := &route{target: t, decision: decision(via, t, verdict)}
	if !verdict.Allowed {
		return nil, p.deny(r.decision)
	}
	var err error
	if r.parent, err = p.parents().choose(t, plain); err != nil {
		return nil, p.fail(r.decision, err)
	}
	r.forward = plain && r.parent != nil && strings.HasPrefix(r.parent.Scheme, "http")
	reserved := isReserved(p.config.StateDir, t.Port)
	if reserved || !rules.AnyAddr(t) {
		if r.own, err = p.world.ownAddrs(); err != nil {
			return nil, p.fail(r.decision, fmt.Errorf("list this machine's addresses: %w", err))
		}
	} else if r.parent != nil {
		checked()
		return r, nil
	}

	addrs := knownAddrs(t.Host)
	if addrs == nil {
		checked()
		checked = func() {}
		if r.parent != nil {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, parentLookup)
			defer cancel()
		}
		if addrs, err = p.world.resolve(ctx, t.Host.String()); len(addrs) == 0 {
			if r.parent != nil {
				return r, nil
			}
			return nil, p.fail(r.decision, cmp.Or(err, errors.New("it has no address")))
		}
	}
	var denial hostrule.Verdict
	for _, addr := range addrs {
		addr = addr.Unmap()
		verdict := rules.CheckAddr(t, addr, r.own)
		if verdict.Allowed && reserved && hostrule.IsLocal(addr, r.own) {
			verdict = hostrule.Verdict{Reason: gatewayReason}
		}
		if verdict.Allowed {
			r.addrs = append(r.addrs, addr)
		} else if denial.Reason == "" {
			denial = verdict
		}
	}
	// A parent is given the name, and might pick any of its addresses.
	if r.addrs == nil || r.parent != nil && denial.Reason != "" {
		return nil, p.deny(decision(via, t, denial))
	}
	checked()
	return r, nil
}

func loopbacks() []netip.Addr {
	return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
}

// knownAddrs returns the addresses of a host that needs no lookup (RFC 6761, 6.3).
func knownAddrs(h hostrule.Host) []netip.Addr {
	if addr, ok := h.Addr(); ok {
		return []netip.Addr{addr}
	} else if strings.HasSuffix("."+h.String(), ".localhost") {
		return loopbacks()
	}
	return nil
}

func resolve(ctx context.Context, name string) ([]netip.Addr, error) {
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	if failure, ok := errors.AsType[*net.DNSError](err); ok {
		err = errors.New(failure.Err) // the rest names the host's resolver
	}
	return addrs, err
}

// interfaces remembers this machine's addresses for a moment: to list them costs as much as a short request.
type interfaces struct {
	mu   sync.Mutex
	own  []netip.Addr
	read time.Time
}

func (i *interfaces) addrs() ([]netip.Addr, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if time.Since(i.read) < time.Second {
		return i.own, nil
	}
	all, err := net.InterfaceAddrs()
	if err != nil {
		return nil, err
	}
	i.own, i.read = nil, time.Now()
	for _, a := range all {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			i.own = append(i.own, prefix.Addr())
		}
	}
	return i.own, nil
}

// alternate keeps the resolver's preference, but lets the two families take turns.
func alternate(addrs []netip.Addr) (mixed []netip.Addr) {
	addrs = slices.Clone(addrs)
	for len(addrs) > 0 && len(mixed) < maxAddrs {
		i := max(0, slices.IndexFunc(addrs, func(a netip.Addr) bool { return mixed == nil || a.Is4() != mixed[len(mixed)-1].Is4() }))
		mixed = append(mixed, addrs[i])
		addrs = slices.Delete(addrs, i, i+1)
	}
	return mixed
}

// dialAny returns the first of the addresses to answer, or else the first error.
func (p *Proxy) dialAny(ctx context.Context, addrs []netip.Addr, port uint16) (net.Conn, netip.Addr, error) {
	type attempt struct {
		conn net.Conn
		addr netip.Addr
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	attempts, returned := make(chan attempt), make(chan struct{})
	defer close(returned)
	var first error
	for waiting, running := alternate(addrs), 0; len(waiting)+running > 0; {
		var next <-chan time.Time
		if len(waiting) > 0 {
			go func(addr netip.Addr) {
				conn, err := p.world.dial(ctx, "tcp", netip.AddrPortFrom(addr, port).String())
				select {
				case attempts <- attempt{conn, addr, err}:
				case <-returned:
					if err == nil {
						_ = conn.Close()
					}
				}
			}(waiting[0])
			waiting, running, next = waiting[1:], running+1, time.After(dialStagger)
		}
		select {
		case a := <-attempts:
			if a.err == nil {
				return a.conn, a.addr, nil
			}
			first, running = cmp.Or(first, a.err), running-1
		case <-next:
		}
	}
	return nil, netip.Addr{}, first
}
