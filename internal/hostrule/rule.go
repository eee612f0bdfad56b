package hostrule

import (
	"math"
	"net/netip"
	"strconv"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// Rule is a set of hosts and a range of ports. == compares rules, however they were spelt.
type Rule struct {
	name      string // a name, or with wild what follows the star: ".example.com", or nothing
	wild      bool
	prefix    netip.Prefix // an address or a range, in place of a name
	low, high uint16
}

const forms = "write example.com, *.example.com, 192.0.2.7, 10.0.0.0/8 or [2001:db8::1], with :PORT or :LOW-HIGH if you like"

// ParseDeny reads a rule: a name, *.name (every depth below it, and not the name
// itself), *, an address or a CIDR range, and then perhaps :PORT or :LOW-HIGH.
func ParseDeny(text string) (Rule, error) {
	rule, err := parse(text)
	if err == nil {
		return rule, nil
	}
	bad := fault.New(fault.Invalid, "bad network rule %.80q: %w", text, err)
	if meant, err := parse("*" + text); err == nil && strings.HasPrefix(text, ".") {
		return Rule{}, bad.WithHint("write %s", meant)
	} else if strings.Contains(text, ",") {
		return Rule{}, bad.WithHint("give one rule for each host or port")
	}
	// The usual mistake is to paste a URL.
	host := text
	if _, rest, isURL := strings.Cut(text, "://"); isURL {
		host = rest
	}
	host, _, _ = strings.Cut(host, "/")
	host = host[strings.LastIndexByte(host, '@')+1:]
	if meant, err := parse(host); err == nil && (!meant.prefix.IsValid() || strings.Contains(text, "://")) {
		return Rule{}, fault.New(fault.Invalid, "the network rule %.80q is more than a host and a port", text).WithHint("write %s", meant)
	}
	return Rule{}, bad.WithHint(forms)
}

// ParseAllow is ParseDeny, but refuses * and the like of *.com.
func ParseAllow(text string) (Rule, error) {
	rule, err := ParseDeny(text)
	if rule.wild && strings.Count(rule.name, ".") < 2 {
		return Rule{}, fault.New(fault.Invalid, "the network rule %q allows too much", text).
			WithHint("name a domain, as in *.example.com, or use --net public for the whole internet")
	}
	return rule, err
}

func parse(text string) (r Rule, err error) {
	text, ports, hasPorts := cutPort(text)
	if r.high = math.MaxUint16; hasPorts {
		low, high, isRange := strings.Cut(ports, "-")
		if !isRange {
			high = low
		}
		if r.low, err = parsePort(low); err != nil {
			return r, err
		}
		if r.high, err = parsePort(high); err != nil {
			return r, err
		}
		if r.low > r.high {
			return r, fault.New(fault.Invalid, "the ports %s run backwards", ports)
		}
	}
	if strings.Contains(text, "/") {
		prefix, err := netip.ParsePrefix(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"))
		if err != nil {
			return r, fault.New(fault.Invalid, "%.80q is not a range of addresses", text)
		}
		if prefix = prefix.Masked(); prefix.Addr().Is4In6() {
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
		}
		r.prefix = prefix
		return r, nil
	}
	if r.wild = text == "*"; r.wild {
		return r, nil
	}
	text, r.wild = strings.CutPrefix(text, "*.")
	host, err := ParseHost(text)
	switch addr, isAddr := host.Addr(); {
	case isAddr && r.wild:
		return r, fault.New(fault.Invalid, "a star cannot stand for part of an address")
	case isAddr:
		r.prefix = netip.PrefixFrom(addr, addr.BitLen())
	case r.wild:
		r.name = "." + host.name
	default:
		r.name = host.name
	}
	return r, err
}

// String gives the normal spelling.
func (r Rule) String() string {
	host := r.name
	switch {
	case r.wild:
		host = "*" + host
	case r.prefix.IsSingleIP():
		host = r.prefix.Addr().String()
	case r.prefix.IsValid():
		host = r.prefix.String()
	}
	switch r.low {
	case 0:
		return host
	case r.high:
		return joinPort(host, strconv.Itoa(int(r.low)))
	}
	return joinPort(host, strconv.Itoa(int(r.low))+"-"+strconv.Itoa(int(r.high)))
}

// Host returns the one host that the rule is about, unless it is a wildcard or a range.
func (r Rule) Host() (Host, bool) {
	if r.prefix.IsValid() {
		return HostOf(r.prefix.Addr()), r.prefix.IsSingleIP()
	}
	return Host{name: r.name}, !r.wild
}

// Matches reports whether the rule covers the target. Only a rule without ports covers port 0.
func (r Rule) Matches(t Target) bool {
	return r.low <= t.Port && t.Port <= r.high && r.matchesHost(t.Host)
}

func (r Rule) matchesHost(h Host) bool {
	switch {
	case r.wild:
		return strings.HasSuffix(h.name, r.name)
	case r.prefix.IsValid():
		return r.prefix.Contains(h.addr)
	}
	return r.name == h.name
}

// Covers reports whether every target that matches other matches r too.
func (r Rule) Covers(other Rule) bool {
	host, _ := other.Host()
	return r.low <= other.low && other.high <= r.high && r.matchesHost(host) && r.prefix.Bits() <= other.prefix.Bits()
}
