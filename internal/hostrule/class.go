package hostrule

import (
	"net/netip"
	"slices"
	"strings"
	"sync"
)

// Class says what kind of address one is, in words that fit "a ... address".
type Class string

// The classes.
const (
	Public    Class = "public"
	Loopback  Class = "loopback"
	Private   Class = "private"
	LinkLocal Class = "link-local"
	Multicast Class = "multicast"
	Reserved  Class = "reserved"
	Own       Class = "local" // of one of this machine's interfaces
)

type block struct {
	netip.Prefix
	class Class
}

// blocks follows IANA's registries of special-purpose addresses. The ranges for
// documentation are left public: they lead nowhere, which tests rely on.
var blocks = sync.OnceValue(func() (all []block) {
	add := func(class Class, prefixes ...string) {
		for _, prefix := range prefixes {
			all = append(all, block{netip.MustParsePrefix(prefix), class})
		}
	}
	add(Loopback, "127.0.0.0/8", "::1/128", "0.0.0.0/32", "::/128") // to dial the unspecified address reaches loopback
	add(Private, "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7", "fec0::/10", "64:ff9b:1::/48")
	add(Private, "168.63.129.16/32") // Azure's platform services
	add(LinkLocal, "169.254.0.0/16", "fe80::/10")
	add(Multicast, "224.0.0.0/4", "ff00::/8")
	add(Reserved, "0.0.0.0/8", "192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", "240.0.0.0/4", "2001::/23")
	return all
})

// spellings returns addr, and any IPv4 address that a translator or a tunnel would take it for.
func spellings(addr netip.Addr) []netip.Addr {
	addr = HostOf(addr).addr
	all, b := []netip.Addr{addr}, addr.As16()
	switch head := string(b[:12]); {
	case addr.Is4() || addr.IsLoopback() || addr.IsUnspecified():
	case head[:2] == "\x20\x02": // 6to4
		all = append(all, netip.AddrFrom4([4]byte(b[2:])))
	case head[:4] == "\x20\x01\x00\x00": // Teredo
		all = append(all, netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]}))
	case head[:4] == "\x00\x64\xff\x9b", // NAT64
		[8]byte(b[:]) == [8]byte{},                 // IPv4-compatible and IPv4-translated
		b[8]&^3 == 0 && head[9:] == "\x00\x5e\xfe": // ISATAP
		all = append(all, netip.AddrFrom4([4]byte(b[12:])))
	}
	return all
}

// Classify returns the class of an address, or of the IPv4 address inside it.
// own holds this machine's addresses.
func Classify(addr netip.Addr, own []netip.Addr) Class {
	all := spellings(addr)
	for _, spelling := range all {
		for _, b := range blocks() {
			if b.Contains(spelling) {
				return b.class
			}
		}
		if slices.Contains(own, spelling) {
			return Own
		}
	}
	// Of IPv6, only 2000::/3 and the well-known NAT64 prefix are routed.
	if b := addr.As16(); all[0].Is4() || b[0]>>5 == 1 || [12]byte(b[:]) == [12]byte{0, 0x64, 0xff, 0x9b} {
		return Public
	}
	return Reserved
}

// deliberate reports whether whoever wrote the rule must have meant addresses that
// are not public: it names one host, or a range inside one special block.
func (r Rule) deliberate() bool {
	_, single := r.Host()
	return single || r.prefix.IsValid() && slices.ContainsFunc(blocks(), func(b block) bool {
		return b.Bits() <= r.prefix.Bits() && b.Contains(r.prefix.Addr())
	})
}

// Inward reports whether the rule can be seen to be for addresses that are not public, without a lookup.
func (r Rule) Inward() bool {
	return r.prefix.IsValid() && r.deliberate() && Classify(r.prefix.Addr(), nil) != Public || strings.HasSuffix("."+r.name, ".localhost")
}

// IsLocal reports whether an address may lead to this machine, whose own addresses are own.
func IsLocal(addr netip.Addr, own []netip.Addr) bool {
	return slices.ContainsFunc(spellings(addr), func(a netip.Addr) bool {
		return a.IsLoopback() || a.IsUnspecified() || slices.Contains(own, a)
	})
}
