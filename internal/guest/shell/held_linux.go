package shell

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/procfs"
)

// Line is a process and the copies that are forked from it. They all bear one
// tree's mark, so at any time only one of them may be a Process.
type Line struct {
	// births is shared from a fork until the child is held, so that no scan takes it for a member.
	births sync.RWMutex
}

// Line returns the process's own.
func (p *Process) Line() *Line { return p.tree.line }

// Held is a process that belongs to no tree, so that it is no job, and does not
// end with one. While it sleeps it is stopped, and pauses need not look at it.
type Held struct {
	shell *Shell
	line  *Line
	pid   int
	pidfd *os.File // nil under gVisor, which has none
	gone  chan struct{}
	rank  atomic.Int64

	mu     sync.Mutex // held to signal it, and to change asleep
	asleep atomic.Bool
}

// Hold calls fork, which has a process of the line fork and returns the child's id.
// The caller is inside the Gate, or serves the pause. It must Kill or Adopt the child.
func (s *Shell) Hold(line *Line, fork func() (pid int, err error)) (*Held, error) {
	line.births.RLock()
	defer line.births.RUnlock()
	pid, err := fork()
	if err != nil {
		return nil, err
	}
	return s.hold(line, pid)
}

func (s *Shell) hold(line *Line, pid int) (*Held, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	h := &Held{shell: s, line: line, pid: pid, gone: make(chan struct{})}
	if err == nil {
		_ = unix.SetNonblock(fd, true) // so that to wait for it takes no thread
		h.pidfd = os.NewFile(uintptr(fd), "pidfd")
	} else if !errors.Is(err, unix.ENOSYS) || !s.box.Contained() {
		return nil, fmt.Errorf("find process %d: %w", pid, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if pid <= 1 || s.held[pid] != nil {
		_ = h.pidfd.Close()
		return nil, fmt.Errorf("process %d is not a new one", pid)
	}
	s.held[pid] = h
	go h.await()
	return h, nil
}

// heldCheck is how often a process without a pidfd is looked for, beside whenever an orphan ends.
const heldCheck = 500 * time.Millisecond

func (h *Held) await() {
	if h.pidfd == nil {
		for orphan := h.shell.nextOrphan(); h.lives(); orphan = h.shell.nextOrphan() {
			select {
			case <-orphan:
			case <-time.After(heldCheck):
			}
		}
	} else if conn, err := h.pidfd.SyscallConn(); err == nil {
		_ = conn.Read(func(fd uintptr) (ended bool) {
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return n > 0
		})
	}
	h.shell.mu.Lock()
	if h.shell.held[h.pid] == h {
		delete(h.shell.held, h.pid)
	}
	h.shell.mu.Unlock()
	_ = h.pidfd.Close()
	close(h.gone)
	h.shell.expectChild() // it may have come from another sandbox, and be our only one
}

func (h *Held) lives() bool {
	stats := procfs.Stats([]int{h.pid})
	return len(stats) > 0 && !stats[0].Dead()
}

// PID returns its id.
func (h *Held) PID() int { return h.pid }

// Gone is closed once it has exited.
func (h *Held) Gone() <-chan struct{} { return h.gone }

func (h *Held) signal(sig unix.Signal) (sent bool) {
	if h.pidfd == nil {
		select {
		case <-h.gone: // its id may be another's
			return false
		default:
			return unix.Kill(h.pid, sig) == nil
		}
	}
	if conn, err := h.pidfd.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { sent = unix.PidfdSendSignal(int(fd), sig, nil, 0) == nil })
	}
	return sent
}

func (h *Held) become(asleep bool, sig unix.Signal) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.asleep.Store(asleep)
	h.signal(sig)
}

// Sleep stops it: what runs there is the sandbox's code, whatever it claims to wait for.
func (h *Held) Sleep() { h.become(true, unix.SIGSTOP) }

// Wake continues it. The caller is inside the Gate, or serves the pause.
func (h *Held) Wake() { h.become(false, unix.SIGCONT) }

// Kill does not wait: it runs no more code, but a large process takes a while to go.
func (h *Held) Kill() { h.become(true, unix.SIGKILL) }

func (h *Held) stopIfAsleep() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.asleep.Load() {
		h.signal(unix.SIGSTOP)
	}
}

// Expend has it killed for want of memory before any other process, and
// before those of a higher rank. The rank 0 undoes that.
func (h *Held) Expend(rank int64) {
	if h.rank.Store(rank); rank == 0 {
		h.shell.box.Rank(h.pid)
		return
	}
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", h.pid), []byte("1000"), 0) // it may have ended
}

// Adopt makes it the root of its line's tree. Any Process of that line must have
// been discarded. It must lead its process group, and its end is noticed once it
// is the guest's child: so its parent must exit, and not wait for it.
func (h *Held) Adopt() (*Process, error) {
	s := h.shell
	h.Expend(0)
	tag, err := procfs.TagOf(h.pid)
	if err != nil {
		return nil, err
	}
	p := s.newProcess(h.line)
	p.child = &confine.Process{PID: h.pid, Group: h.pid, Tag: tag}
	defer s.limits.start()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byPID[h.pid] != nil || !h.signal(0) {
		tag.Close()
		return nil, fmt.Errorf("process %d has ended", h.pid)
	}
	delete(s.held, h.pid)
	s.open[p], s.byPID[h.pid] = true, p
	s.started++
	s.expectChild()
	return p, nil
}

// Discard kills the tree, also during a pause, and leaves its mark to another
// of its line. It waits for the first process to go only if that has more
// descriptors than idle: one of them may be a port or a lock.
func (p *Process) Discard(idle int) {
	select {
	case <-p.done:
	default:
		if procfs.Descriptors(p.PID()) <= idle {
			if h, err := p.shell.hold(p.tree.line, p.PID()); err == nil {
				h.Kill()
			}
		}
	}
	p.tree.kill()
	p.tree.disowned.Store(true)
}

func (s *Shell) allHeld() []*Held {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.held))
}

// withoutHeld returns a copy of pids that lacks those that are held, or only those of them that sleep.
func (s *Shell) withoutHeld(pids []int, onlyAsleep bool) []int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(pids), func(pid int) bool {
		h := s.held[pid]
		return h != nil && (!onlyAsleep || h.asleep.Load())
	})
}

// shed kills expendable processes until their shares of memory make up the excess.
func (s *Shell) shed(excess int64, shares map[int]int64) (killed bool) {
	all := slices.DeleteFunc(s.allHeld(), func(h *Held) bool { return h.rank.Load() == 0 || shares[h.pid] == 0 })
	slices.SortFunc(all, func(a, b *Held) int { return cmp.Compare(a.rank.Load(), b.rank.Load()) })
	for _, h := range all {
		h.Kill()
		if excess -= shares[h.pid]; excess <= 0 {
			break
		}
	}
	return len(all) > 0
}

// Cover covers again what a restore has replaced, ahead of the pause's end.
func (s *Shell) Cover() error { return s.box.Cover() }
