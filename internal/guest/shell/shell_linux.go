package shell

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Shell runs the commands of one sandbox.
type Shell struct {
	box     *confine.Sandbox
	spawned chan struct{} // wakes the reaper

	mu      sync.Mutex // guards the rest; held across a fork, so that no exit goes unclaimed
	running map[int64]*job
	byPID   map[int]*job
	started int
}

// New returns a shell, and starts reaping.
func New(box *confine.Sandbox) *Shell {
	s := &Shell{box: box, spawned: make(chan struct{}, 1), running: map[int64]*job{}, byPID: map[int]*job{}}
	go s.reap()
	return s
}

// reap collects every child: jobs' first processes, and all orphans.
func (s *Shell) reap() {
	for range s.spawned {
		for {
			var status unix.WaitStatus
			pid, err := unix.Wait4(-1, &status, unix.WALL, nil)
			if errors.Is(err, unix.ECHILD) {
				break
			}
			s.mu.Lock()
			if j := s.byPID[pid]; j != nil {
				delete(s.byPID, pid)
				j.reaped <- status
			}
			s.mu.Unlock()
		}
	}
}

// start spawns the job's first process.
func (s *Shell) start(j *job, cmd confine.Command) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running[j.Job] != nil {
		return fault.New(fault.Invalid, "job %d is already running", j.Job)
	}
	if j.process, err = s.box.Spawn(cmd); err == nil {
		s.running[j.Job], s.byPID[j.process.PID] = j, j
		s.started++
	}
	select {
	case s.spawned <- struct{}{}: // a child that failed needs reaping too
	default:
	}
	return err
}

func (s *Shell) finish(j *job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.running, j.Job)
}

// alone reports whether only one job has ever run, so that every process is its.
func (s *Shell) alone() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.started == 1
}

// Control implements wire.Control.
func (s *Shell) Control(p wire.ControlParams, _ *wire.Stream) (none struct{}, err error) {
	s.mu.Lock()
	j := s.running[p.Job]
	s.mu.Unlock()
	if j == nil {
		return none, fault.New(fault.NotFound, "job %d is not running", p.Job)
	}
	if p.Window != nil {
		err = j.stdio.resize(*p.Window)
	}
	if p.CloseOutput != 0 {
		j.stdio.closeOutput(p.CloseOutput)
	}
	if p.Signal != 0 {
		_ = unix.Kill(-j.process.Group, unix.Signal(p.Signal)) // it may have just ended
	}
	if p.Suspend {
		j.tree.suspend()
	}
	if p.Resume {
		j.tree.resume()
		_ = unix.Kill(-j.process.Group, unix.SIGCONT) // it may have stopped itself
	}
	return none, err
}
