// Package hostrule parses network destinations and the rules about them, and
// decides which may be reached. It looks nothing up and dials nothing.
//
//	rules, _ := hostrule.New(false, []string{"*.example.com:443"}, []string{"ads.example.com"})
//	target, _ := hostrule.ParseTarget("API.example.com.:443", 0)
//	rules.Check(target).Allowed // true: now resolve it, and ask CheckAddr of each address
package hostrule

import (
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// maxName is the longest name that DNS can carry.
const maxName = 253

// Host is a name or an address in its one normal spelling, so == compares hosts.
type Host struct {
	name string
	addr netip.Addr
}

// ParseHost normalises a name or an address. A name becomes lower-case ASCII with no
// final dot. Whatever inet_aton would take for an address, such as 0x7f.1, is that address.
func ParseHost(text string) (Host, error) {
	bad := func() (Host, error) {
		return Host{}, fault.New(fault.Invalid, "%.80q is neither a host name nor an address", text)
	}
	name := text
	if strings.Contains(name, ":") {
		if name[0] == '[' && name[len(name)-1] == ']' {
			name = name[1 : len(name)-1]
		}
		addr, err := netip.ParseAddr(name)
		if err != nil || addr.Zone() != "" {
			return bad()
		}
		return HostOf(addr), nil
	}
	if len(name) > utf8.UTFMax*maxName || !utf8.ValidString(name) {
		return bad()
	}
	if strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		var err error
		if name, err = idna.Lookup.ToASCII(name); err != nil {
			return bad()
		}
	}
	name = strings.TrimSuffix(strings.ToLower(name), ".")
	labels := strings.Split(name, ".")
	for _, label := range labels {
		if label == "" || len(label) > 63 || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return bad()
		}
	}
	if len(name) > maxName {
		return bad()
	}
	if digits, _ := numeral(labels[len(labels)-1]); digits == "" {
		return Host{name: name}, nil
	}
	if addr, ok := parseNumeric(labels); ok {
		return HostOf(addr), nil
	}
	return bad()
}

// numeral returns the digits and base of a label that is a number in C's notation.
func numeral(label string) (digits string, base int) {
	switch hex, isHex := strings.CutPrefix(label, "0x"); {
	case isHex && strings.Trim(hex, "0123456789abcdef") == "":
		return "0" + hex, 16
	case strings.Trim(label, "0123456789") != "":
		return "", 10
	case label[0] == '0':
		return label, 8
	}
	return label, 10
}

// parseNumeric reads up to four numbers, of which the last fills the remaining bytes.
func parseNumeric(labels []string) (netip.Addr, bool) {
	if len(labels) > 4 {
		return netip.Addr{}, false
	}
	var value uint64
	for i, label := range labels {
		bits := 8
		if i == len(labels)-1 {
			bits = 32 - 8*i
		}
		digits, base := numeral(label)
		n, err := strconv.ParseUint(digits, base, bits)
		if err != nil {
			return netip.Addr{}, false
		}
		value = value<<bits | n
	}
	return netip.AddrFrom4([4]byte{byte(value >> 24), byte(value >> 16), byte(value >> 8), byte(value)}), true
}

// HostOf returns the host that is an address.
func HostOf(addr netip.Addr) Host { return Host{addr: addr.Unmap().WithZone("")} }

// Addr returns the address, if the host is one.
func (h Host) Addr() (netip.Addr, bool) { return h.addr, h.addr.IsValid() }

// String gives an IPv6 address without brackets.
func (h Host) String() string {
	if h.addr.IsValid() {
		return h.addr.String()
	}
	return h.name
}

// Target is where a connection is to go. Port 0 stands for a lookup, which has no port yet.
type Target struct {
	Host Host
	Port uint16
}

// ParseTarget reads HOST[:PORT], with an IPv6 address in brackets if a port follows.
func ParseTarget(text string, defaultPort uint16) (Target, error) {
	name, port, hasPort := cutPort(text)
	host, err := ParseHost(name)
	if err == nil && hasPort {
		defaultPort, err = parsePort(port)
	}
	return Target{host, defaultPort}, err
}

func (t Target) String() string {
	if t.Port == 0 {
		return t.Host.String()
	}
	return joinPort(t.Host.String(), strconv.Itoa(int(t.Port)))
}

func cutPort(text string) (host, port string, found bool) {
	i := strings.LastIndexByte(text, ':')
	if i < 0 || strings.Contains(text[:i], ":") && text[i-1] != ']' {
		return text, "", false
	}
	return text[:i], text[i+1:], true
}

func joinPort(host, port string) string {
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	return host + ":" + port
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fault.New(fault.Invalid, "%.20q is not a port from 1 to 65535", text)
	}
	return uint16(port), nil
}
