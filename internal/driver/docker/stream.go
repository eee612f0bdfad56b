package docker

import (
	"encoding/binary"
	"io"
	"net"
)

// stream is a door's stdin and stdout. The engine sends the latter in frames. To take them
// apart here, and not by stdcopy into a pipe, saves each message a goroutine.
type stream struct {
	net.Conn
	frames io.Reader
	left   int // of the present frame
}

func (s *stream) Read(b []byte) (int, error) {
	for s.left == 0 {
		var header [8]byte // which stream, three zeros, and a length
		if _, err := io.ReadFull(s.frames, header[:]); err != nil {
			return 0, err
		}
		s.left = int(binary.BigEndian.Uint32(header[4:]))
	}
	n, err := s.frames.Read(b[:min(len(b), s.left)])
	s.left -= n
	return n, err
}
