package shell

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/procfs"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Shell runs the processes of one sandbox.
type Shell struct {
	// Gate is held by whatever must not happen during a pause.
	Gate Gate

	box     *confine.Sandbox
	limits  *limitWatch
	jobs    jobTable
	spawned chan struct{} // wakes the reaper
	pausing sync.Mutex    // held throughout a pause

	mu       sync.Mutex // guards the rest; held across a fork, so that no exit goes unclaimed
	settings *wire.Settings
	open     map[*Process]bool // from Start to Close
	byPID    map[int]*Process
	attached map[int64]*command
	held     map[int]*Held
	paused   *tree // nil but during a pause
	started  int
	orphaned chan struct{} // closed and replaced when an orphan is reaped
}

// New returns a shell, and starts reaping.
func New(box *confine.Sandbox) *Shell {
	s := &Shell{
		box: box, spawned: make(chan struct{}, 1), orphaned: make(chan struct{}),
		open: map[*Process]bool{}, byPID: map[int]*Process{}, attached: map[int64]*command{}, held: map[int]*Held{},
	}
	s.limits = &limitWatch{Limits: box.Unenforced, shell: s}
	go s.reap()
	return s
}

// Configure implements wire.Configure.
func (s *Shell) Configure(settings wire.Settings, _ *wire.Stream) (struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settings = &settings
	return struct{}{}, nil
}

// Settings returns what a lasting sandbox was configured with.
func (s *Shell) Settings() (settings wire.Settings) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.settings != nil {
		settings = *s.settings
	}
	return settings
}

// reap collects every child: first processes, and all orphans.
func (s *Shell) reap() {
	for range s.spawned {
		for {
			var status unix.WaitStatus
			pid, err := unix.Wait4(-1, &status, unix.WALL, nil)
			if errors.Is(err, unix.ECHILD) {
				break
			}
			s.mu.Lock()
			if p := s.byPID[pid]; p != nil {
				delete(s.byPID, pid)
				p.reapedAs = status
				close(p.reaped)
			} else {
				close(s.orphaned)
				s.orphaned = make(chan struct{})
			}
			s.mu.Unlock()
		}
	}
}

func (s *Shell) spawn(p *Process, cmd confine.Command) (err error) {
	s.Gate.Enter()
	defer s.Gate.Leave()
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.child, err = s.box.Spawn(cmd); err == nil {
		s.open[p], s.byPID[p.child.PID] = true, p
		s.started++
	}
	s.expectChild() // one that failed needs reaping too
	return err
}

func (s *Shell) expectChild() {
	select {
	case s.spawned <- struct{}{}:
	default:
	}
}

// Running returns the sandbox's processes, but for those that are held asleep.
func (s *Shell) Running() []int {
	if sandboxIsEmpty() {
		return nil
	}
	return (&tree{shell: s}).among(procfs.Visible())
}

// KillAll ends every process of this sandbox, and none of its forks'. It returns
// when none can write a file any more.
func (s *Shell) KillAll() {
	for range 2 { // one that is held may be forking
		for _, h := range s.allHeld() {
			h.Kill()
		}
		(&tree{shell: s}).kill()
	}
}

// alone reports whether every process is, and will be, the one command's of a
// sandbox that was made for it.
func (s *Shell) alone() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.settings == nil && s.started == 1 && !s.box.Contained() // which has its door too
}

// nextOrphan returns a channel that is closed when the next orphan has ended.
func (s *Shell) nextOrphan() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.orphaned
}
