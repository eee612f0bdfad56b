package shell

import (
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// How long a pause waits for a file call to reach a point where it can stop,
// and for a process to come out of a system call. Then it goes ahead: a
// checkpoint must never wait for work to end.
const (
	gatePatience = time.Second
	stopPatience = 250 * time.Millisecond
)

// Gate is a shared lock that a pause closes. It implements wire.Gate.
type Gate struct {
	mu     sync.Mutex
	inside int
	opened chan struct{} // not nil while the gate is closed
}

// Enter waits while the sandbox is paused.
func (g *Gate) Enter() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.opened != nil {
		opened := g.opened
		g.mu.Unlock()
		<-opened
		g.mu.Lock()
	}
	g.inside++
}

// Leave undoes Enter.
func (g *Gate) Leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inside--
}

func (g *Gate) close() (open func()) {
	opened := make(chan struct{})
	g.mu.Lock()
	g.opened = opened
	g.mu.Unlock()
	poll(gatePatience, func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		return g.inside <= 0
	})
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.opened = nil
		close(opened)
	}
}

func poll(patience time.Duration, done func() bool) {
	for deadline := time.Now().Add(patience); !done() && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

// Pause implements wire.Pause.
func (s *Shell) Pause(_ struct{}, stream *wire.Stream) (none struct{}, err error) {
	s.pausing.Lock()
	defer s.pausing.Unlock()
	defer s.Gate.close()()
	all := &tree{shell: s}
	defer all.resume()
	poll(stopPatience, func() bool { return all.suspend() == 0 })
	if err = stream.Send(wire.Started, nil); err == nil {
		_, _, err = stream.Receive()
	}
	// A restore may have replaced a covered file, and must not leave it open for an instant.
	if err := s.box.Cover(); err != nil {
		all.kill()
		return none, err
	}
	return none, err
}
