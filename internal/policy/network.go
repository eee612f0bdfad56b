package policy

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
)

// Network is a network mode.
type Network string

// The network modes.
const (
	NetNone   Network = "none"   // a loopback of the sandbox's own, and nothing else
	NetAllow  Network = "allow"  // what Reach.Allow names
	NetPublic Network = "public" // that, and every public address
	NetHost   Network = "host"   // the host's whole network
)

// Proxied reports whether the host's proxy decides on each connection.
func (n Network) Proxied() bool { return n == NetAllow || n == NetPublic }

// Reach is what a sandbox may connect to, and what may connect to it.
type Reach struct {
	// Allow and Deny hold host rules. A denial beats an allowance.
	Allow []string `json:"allow,omitempty"`
	Deny  []string `json:"deny,omitempty"`
	// DenyAddresses holds addresses and ranges that no name may lead to.
	DenyAddresses []string `json:"denyAddresses,omitempty"`
	// Publish holds [HOSTPORT:]PORT: a server inside that the host's loopback leads to.
	Publish []string `json:"publish,omitempty"`
	// HostPorts are the ports of the host's loopback that the sandbox's leads to.
	HostPorts []int `json:"hostPorts,omitempty"`
	// LocalBinding joins the two loopbacks, both ways and on every port.
	LocalBinding bool `json:"localBinding,omitempty"`
	// UnixSockets are the paths of the host's sockets that may be connected to.
	UnixSockets []string `json:"unixSockets,omitempty"`
	// Secrets holds NAME@HOST: the host's variable NAME, for use with HOST alone.
	Secrets []string `json:"secrets,omitempty"`
}

// MaxRules bounds each list of a Reach: every connection is checked against them all.
const MaxRules = 10_000

// ParseNetwork reads a network mode.
func ParseNetwork(s string) (Network, error) {
	switch mode := Network(strings.ToLower(strings.TrimSpace(s))); mode {
	case NetNone, NetAllow, NetPublic, NetHost:
		return mode, nil
	}
	err := fault.New(fault.Invalid, "unknown network mode %.40q", s)
	if likely := Closest(s, []string{string(NetNone), string(NetAllow), string(NetPublic), string(NetHost)}); likely != "" {
		return "", err.WithHint("did you mean %q?", likely)
	}
	return "", err.WithHint(`use "none", "allow" for the hosts that you name, "public" for the internet, or "host" for the host's whole network`)
}

// Extend lays one source's network settings over p: a file's, a profile's or the
// flags'. If it names hosts and no mode, that selects NetAllow, unless p is proxied already.
func (p *Policy) Extend(mode Network, more Reach) error {
	if len(more.Allow)+len(more.Secrets) > 0 && !mode.Proxied() {
		if mode != "" {
			return fault.New(fault.Invalid, "network mode %q does not go with naming hosts to reach", mode).
				WithHint(`leave the mode out, or use "allow" or "public"`)
		} else if !p.Network.Proxied() {
			mode = NetAllow
		}
	}
	r := p.Reach
	p.Network, p.Reach = cmp.Or(mode, p.Network), Reach{
		Allow: slices.Concat(r.Allow, more.Allow), Deny: slices.Concat(r.Deny, more.Deny),
		DenyAddresses: slices.Concat(r.DenyAddresses, more.DenyAddresses),
		Publish:       slices.Concat(r.Publish, more.Publish), HostPorts: slices.Concat(r.HostPorts, more.HostPorts),
		LocalBinding: r.LocalBinding || more.LocalBinding,
		UnixSockets:  slices.Concat(r.UnixSockets, more.UnixSockets), Secrets: slices.Concat(r.Secrets, more.Secrets),
	}
	return nil
}

// ParsePort reads a TCP port.
func ParsePort(s string) (int, error) {
	port, err := strconv.ParseUint(s, 10, 16)
	if err != nil || port == 0 {
		return 0, fault.New(fault.Invalid, "%.40q is not a port", s).WithHint("write a number from 1 to 65535")
	}
	return int(port), nil
}

// ParsePublish reads [HOSTPORT:]PORT. A host port that is left out is 0.
func ParsePublish(s string) (hostPort, port int, err error) {
	if outside, inside, both := strings.Cut(s, ":"); both {
		if hostPort, err = ParsePort(outside); err == nil {
			port, err = ParsePort(inside)
		}
	} else {
		port, err = ParsePort(s)
	}
	if err != nil {
		return 0, 0, fault.New(fault.Invalid, "%.40q is not [HOSTPORT:]PORT", s).
			WithHint("write 8000, or 9000:8000 for the host's port 9000; it is always on the host's loopback")
	}
	return hostPort, port, nil
}

// checkReach reports the first setting that is malformed, or that the mode could not honour.
func checkReach(mode Network, r Reach) error {
	if n := max(len(r.Allow), len(r.Deny), len(r.DenyAddresses), len(r.Publish), len(r.HostPorts), len(r.UnixSockets), len(r.Secrets)); n > MaxRules {
		return fault.New(fault.Invalid, "a list of network rules has %d entries", n).WithHint("use at most %d; a wildcard or a range stands for many", MaxRules)
	}
	err := cmp.Or(
		checkEach("--allow", r.Allow, checkAllow),
		checkEach("--deny", r.Deny, checkDeny),
		checkEach("denied addresses", r.DenyAddresses, checkAddresses),
		checkEach("--publish", r.Publish, checkPublish),
		checkEach("Unix sockets", r.UnixSockets, checkPathText),
		checkEach("--secret", r.Secrets, checkSecret),
	)
	for _, port := range r.HostPorts {
		err = cmp.Or(err, labelled("--host-port", checkRange(port, 1, math.MaxUint16)))
	}
	if err != nil || mode != NetHost {
		return err
	}
	// The other settings ask for less than the host's network gives.
	switch {
	case len(r.Deny)+len(r.DenyAddresses) > 0:
		return fault.New(fault.Invalid, `a denial cannot be enforced with network mode "host"`).WithHint(`remove it, or use mode "public"`)
	case len(r.Secrets) > 0:
		return fault.New(fault.Invalid, `a secret cannot be kept with network mode "host", which has no proxy`).
			WithHint(`use mode "public", and --host-port for a service on your loopback`)
	case len(r.Publish) > 0:
		return fault.New(fault.Invalid, `there is nothing to publish with network mode "host": servers listen on the host itself`).
			WithHint("remove the port, or use another mode")
	case len(r.UnixSockets) > 0:
		return fault.New(fault.Invalid, `the host's Unix sockets cannot be opened with network mode "host"`).WithHint(`use mode "public"`)
	}
	return nil
}

func checkAllow(rule string) error {
	_, err := hostrule.ParseAllow(rule)
	return err
}

func checkDeny(rule string) error {
	_, err := hostrule.ParseDeny(rule)
	return err
}

func checkAddresses(rule string) error {
	_, addrErr := netip.ParseAddr(strings.Trim(rule, "[]"))
	if _, err := netip.ParsePrefix(rule); err != nil && addrErr != nil {
		return fault.New(fault.Invalid, "%.80q is neither an address nor a range", rule).
			WithHint("write 192.0.2.7 or 10.0.0.0/8; a name belongs under deniedDomains")
	}
	return checkDeny(rule)
}

func checkPublish(ports string) error {
	_, _, err := ParsePublish(ports)
	return err
}
