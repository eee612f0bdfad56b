package egress

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// The numbers of SOCKS5 (RFC 1928).
const (
	socksVersion = 5

	socksNoAuth   = 0
	socksNoMethod = 0xff
	socksConnect  = 1

	socksIPv4 = 1
	socksName = 3
	socksIPv6 = 4

	socksOK          = 0
	socksFailed      = 1
	socksDenied      = 2
	socksUnreachable = 4
	socksRefused     = 5
	socksBadCommand  = 7
	socksBadAddress  = 8
)

var errSOCKS = errors.New("not a SOCKS5 request to connect")

func socksReply(code byte) []byte { return []byte{socksVersion, code, 0, socksIPv4, 0, 0, 0, 0, 0, 0} }

func socksCode(v wire.Verdict) byte {
	switch v {
	case wire.Denied:
		return socksDenied
	case wire.Refused:
		return socksRefused
	case wire.Unreachable:
		return socksUnreachable
	}
	return socksFailed
}

// readSOCKS greets a client and reads what it wants, and no further. It answers
// any other request itself: UDP and BIND are not supported.
func readSOCKS(r io.Reader, w io.Writer) (host string, port uint16, err error) {
	read := func(n byte) []byte {
		b := make([]byte, n)
		if err == nil {
			_, err = io.ReadFull(r, b)
		}
		return b
	}
	refuse := func(reply []byte) (string, uint16, error) {
		if err == nil {
			_, _ = w.Write(reply) // the connection ends either way
		}
		return "", 0, errSOCKS
	}
	greeting := read(2)
	if methods := read(greeting[1]); err != nil || greeting[0] != socksVersion || bytes.IndexByte(methods, socksNoAuth) < 0 {
		return refuse([]byte{socksVersion, socksNoMethod})
	}
	_, err = w.Write([]byte{socksVersion, socksNoAuth})
	head := read(4)
	switch head[3] {
	case socksIPv4:
		host = netip.AddrFrom4([4]byte(read(4))).String()
	case socksIPv6:
		host = netip.AddrFrom16([16]byte(read(16))).String()
	case socksName:
		host = string(read(read(1)[0]))
	default:
		return refuse(socksReply(socksBadAddress))
	}
	if port = binary.BigEndian.Uint16(read(2)); err != nil || head[0] != socksVersion || head[1] != socksConnect {
		return refuse(socksReply(socksBadCommand))
	}
	return host, port, nil
}
