package cli

import (
	"io"
	"io/fs"
	"os"
	"sync"
	"time"
)

// sharedInput reads a pipe or a socket on stdin, which may be meant for somebody else:
// for a loop around us, or for a server that started us. So the command gets a copy of
// the first bytes, and they are taken out only once it has shown that it reads.
type sharedInput struct {
	mode fs.FileMode
	// consumed says how much the command has read. It fails once that has ended.
	consumed func() (int64, error)

	mu     sync.Mutex // guards the rest
	lent   int        // bytes that the command has, and stdin too
	taking bool       // it reads, so we may read ahead
	ended  bool
}

func (s *sharedInput) Read(p []byte) (int, error) {
	s.mu.Lock()
	lent, taking := s.lent, s.taking
	s.mu.Unlock()
	if !taking && lent == 0 {
		if n, err := peek(0, s.mode, p); err == nil {
			return s.lend(n)
		}
	}
	for pause := 250 * time.Microsecond; !taking && lent > 0; pause = min(2*pause, 50*time.Millisecond) {
		if n, last := waiting(0); last && n <= lent {
			return 0, io.EOF
		}
		time.Sleep(pause)
		n, err := s.consumed()
		if err != nil {
			return 0, io.EOF
		}
		taking = n > 0
	}
	if !s.take(int64(lent), false) {
		return 0, io.EOF
	}
	return os.Stdin.Read(p)
}

func (s *sharedInput) lend(n int) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lent = n; n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

// take removes from stdin so many of the bytes that were lent, unless the command has ended before.
func (s *sharedInput) take(n int64, end bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return false
	}
	there, _ := waiting(0) // fewer, if another reader was quicker
	_, _ = io.CopyN(io.Discard, os.Stdin, min(n, int64(s.lent), int64(there)))
	s.lent, s.taking, s.ended = 0, true, end
	return true
}
