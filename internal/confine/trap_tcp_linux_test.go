package confine

import (
	"encoding/binary"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func sockaddr(text string) []byte {
	to := netip.MustParseAddrPort(text)
	family, gap := uint16(unix.AF_INET6), 4
	if to.Addr().Is4() {
		family, gap = unix.AF_INET, 0
	}
	b := binary.BigEndian.AppendUint16(binary.NativeEndian.AppendUint16(nil, family), to.Port())
	return append(append(append(b, make([]byte, gap)...), to.Addr().AsSlice()...), make([]byte, 8-gap)...)
}

func TestWhichAddressesGoToTheRelay(t *testing.T) {
	for address, want := range map[string]struct{ proxied, binding bool }{
		"198.18.0.1:443": {true, false}, "[::ffff:198.18.0.1]:443": {true, false}, "[2001:db8::1]:443": {true, false},
		"127.0.0.1:80": {false, true}, "[::ffff:127.0.0.1]:80": {false, true}, "[::1]:80": {false, true}, "0.0.0.0:80": {false, true},
		"127.0.0.9:80": {},
	} {
		to := parseInet(sockaddr(address))
		if (Setup{Network: policy.NetAllow}).mayRelay(to) != want.proxied || (Setup{LocalBinding: true}).mayRelay(to) != want.binding {
			t.Errorf("%s, read as %s: want %+v", address, to, want)
		}
	}
}

func FuzzSocketAddress(f *testing.F) {
	for _, address := range []string{"198.18.0.1:443", "[::ffff:198.18.0.1]:443", "[2001:db8::1]:443"} {
		f.Add(sockaddr(address))
	}
	f.Fuzz(func(t *testing.T, address []byte) {
		if len(address) < 2 || !parseInet(address).IsValid() {
			return
		}
		to := parseInet(address)
		if relay := parseInet(relayAddress(address, to)); !relay.Addr().IsLoopback() || relay.Port() != wire.RelayPort || relay.Addr().Is4() != to.Addr().Is4() {
			t.Errorf("the relay for %s is %s", to, relay)
		}
	})
}
