package wire

import (
	"encoding/binary"
	"io"
	"net/netip"
)

// Preamble is what the trap writes on a command's socket once it has connected
// that to RelayPort. The relay answers with one Verdict. A command could write
// the same by itself, which gains it nothing: the host decides.
type Preamble struct {
	To netip.AddrPort
	// Blocking is set if the caller meant to wait for the connection.
	Blocking bool
}

const preambleSize = 16 + 2 + 1

// Encode returns the preamble's bytes.
func (p Preamble) Encode() []byte {
	address := p.To.Addr().As16()
	b := append(binary.BigEndian.AppendUint16(address[:], p.To.Port()), 0)
	if p.Blocking {
		b[preambleSize-1] = 1
	}
	return b
}

// ReadPreamble reads no further than the preamble.
func ReadPreamble(r io.Reader) (Preamble, error) {
	var b [preambleSize]byte
	_, err := io.ReadFull(r, b[:])
	return Preamble{netip.AddrPortFrom(netip.AddrFrom16([16]byte(b[:])).Unmap(), binary.BigEndian.Uint16(b[16:])), b[preambleSize-1] != 0}, err
}
