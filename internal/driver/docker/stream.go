package docker

import (
	"encoding/binary"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
)

const maxLastWords = 2000

// stream is the stdin and stdout of a guest or a door. The engine sends the latter in frames. To take
// them apart here, and not by stdcopy into a pipe, saves each message a goroutine.
type stream struct {
	net.Conn
	frames io.Reader
	left   int64 // of the present frame
	taken  atomic.Bool

	mu     sync.Mutex
	stderr *capture.Buffer // its container goes too soon to be asked
}

func newStream(r client.HijackedResponse) *stream {
	return &stream{Conn: r.Conn, frames: r.Reader, stderr: capture.New(maxLastWords)}
}

func (s *stream) Read(b []byte) (int, error) {
	for {
		if s.left > 0 {
			n, err := s.frames.Read(b[:min(int64(len(b)), s.left)])
			s.left -= int64(n)
			return n, err
		}
		var header [8]byte // which stream, three zeros, and a length
		if _, err := io.ReadFull(s.frames, header[:]); err != nil {
			return 0, err
		}
		if size := int64(binary.BigEndian.Uint32(header[4:])); stdcopy.StdType(header[0]) == stdcopy.Stdout {
			s.left = size
		} else if err := s.hear(size); err != nil {
			return 0, err
		}
	}
}

func (s *stream) hear(size int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := io.CopyN(s.stderr, s.frames, size)
	return err
}

func (s *stream) lastWords() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.TrimSpace(s.stderr.String())
}
