package shell

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/procfs"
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
func (g *Gate) Enter() { g.EnterUnless(nil) }

// EnterUnless is Enter, but gives up if stop is closed while it waits.
func (g *Gate) EnterUnless(stop <-chan struct{}) (entered bool) {
	g.mu.Lock()
	for g.opened != nil {
		opened := g.opened
		g.mu.Unlock()
		select {
		case <-opened:
		case <-stop:
			return false
		}
		g.mu.Lock()
	}
	defer g.mu.Unlock()
	g.inside++
	return true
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
	// Not time.Sleep, which in an idle program takes a millisecond at the least.
	nap := 50 * time.Microsecond
	for deadline := time.Now().Add(patience); !done() && time.Now().Before(deadline); nap = min(2*nap, time.Millisecond) {
		_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(nap))), nil)
	}
}

// Excuse lets the first process run in spite of a pause. The function that it
// returns stops it again, if that pause still lasts.
func (p *Process) Excuse() (recall func()) {
	p.shell.mu.Lock()
	all := p.shell.paused
	p.shell.mu.Unlock()
	signal := func(sig unix.Signal) bool {
		all.mu.Lock()
		defer all.mu.Unlock()
		return slices.Contains(all.suspended, p.PID()) && unix.Kill(p.PID(), sig) == nil
	}
	if all == nil || !signal(unix.SIGCONT) {
		return func() {}
	}
	return func() { poll(stopPatience, func() bool { return !signal(unix.SIGSTOP) || isStill(p.PID()) }) }
}

func isStill(pid int) bool {
	stats := procfs.Stats([]int{pid})
	return len(stats) == 0 || stats[0].Dead() || stats[0].State == 'T' || stats[0].State == 't'
}

func (s *Shell) setPaused(all *tree) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.paused = all
}

// Pause implements wire.Pause.
func (s *Shell) Pause(_ struct{}, stream *wire.Stream) (none struct{}, err error) {
	return none, s.WhilePaused(func() error {
		err := stream.Send(wire.Started, nil)
		if err == nil {
			_, _, err = stream.Receive()
		}
		return err
	})
}

// WhilePaused stops every process and file call until wait returns.
func (s *Shell) WhilePaused(wait func() error) error {
	s.pausing.Lock()
	defer s.pausing.Unlock()
	defer s.Gate.close()()
	all := &tree{shell: s}
	defer all.resume()
	poll(stopPatience, func() bool { return all.suspend() == 0 })
	for _, h := range s.allHeld() {
		h.stopIfAsleep() // a command may have continued it
	}
	s.setPaused(all)
	defer s.setPaused(nil)
	err := wait()
	// A restore may have replaced a covered file, and must not leave it open for an instant.
	if err := s.box.Cover(); err != nil {
		s.KillAll()
		return err
	}
	return err
}
