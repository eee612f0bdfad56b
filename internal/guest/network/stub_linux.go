package network

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// maxQuery is far more than one question needs.
	maxQuery = 4 << 10
	// maxLookups bounds the datagrams being answered. More wait in the socket.
	maxLookups = 64
)

func (n *Network) lookup(name string) wire.Verdict {
	p, verdict := n.ask(wire.Want{Purpose: wire.Lookup, Name: name})
	if p != nil {
		p.Reset()
	}
	return verdict
}

func (n *Network) listenDatagrams() error {
	conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(loopbacks()[0], wire.DNSPort)))
	if err != nil {
		return err
	}
	_ = conn.SetReadBuffer(4 << 20) // a query that is dropped costs its sender five seconds
	n.servers = append(n.servers, func() {
		busy, buffer := make(chan struct{}, maxLookups), make([]byte, maxQuery)
		for {
			size, from, err := conn.ReadFromUDPAddrPort(buffer)
			if err != nil {
				continue
			}
			query := append([]byte(nil), buffer[:size]...)
			busy <- struct{}{}
			go func() {
				if response := n.names.answer(query, n.lookup); response != nil {
					_, _ = conn.WriteToUDPAddrPort(response, from)
				}
				<-busy
			}()
		}
	})
	return nil
}

// answerStream serves DNS over TCP, where each message comes after its length.
func (n *Network) answerStream(conn net.Conn) {
	for {
		var size uint16
		if binary.Read(conn, binary.BigEndian, &size) != nil || size > maxQuery {
			return
		}
		query := make([]byte, size)
		if _, err := io.ReadFull(conn, query); err != nil {
			return
		}
		response := n.names.answer(query, n.lookup)
		if response == nil {
			return
		}
		if _, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(response))), response...)); err != nil {
			return
		}
	}
}
