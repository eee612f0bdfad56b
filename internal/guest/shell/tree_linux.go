package shell

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/procfs"
)

// killPatience bounds the wait for killed processes, which a dead network file
// system can hold up for ever.
const killPatience = 5 * time.Second

// tree is all that a process started. Neither setsid nor a double fork leaves it,
// since it is told by a procfs.Tag, which no command can change. A Held process
// has left it, and those of the sandbox's forks were never in it.
type tree struct {
	shell *Shell
	root  *Process // nil for the whole sandbox
	line  *Line
	// disowned is set once the tag marks another tree.
	disowned atomic.Bool

	mu        sync.Mutex
	suspended []int // in the order in which they were stopped
}

func (t *tree) isAll() bool { return t.root == nil || t.shell.alone() }

// among returns those of some processes that are in the tree.
func (t *tree) among(pids []int) []int {
	if pids = t.shell.withoutHeld(pids, t.root == nil); len(pids) == 0 || t.disowned.Load() {
		return nil
	} else if t.isAll() {
		return procfs.Own(pids)
	}
	return t.root.child.Tag.Among(pids)
}

// sandboxIsEmpty is the usual case after a command, and takes one system call.
func sandboxIsEmpty() bool { return procfs.Empty() }

// isEmpty is for a tree whose root has exited. If no process was started after
// that one, it does not matter how many others there are.
func (t *tree) isEmpty() bool {
	return sandboxIsEmpty() || procfs.LastPID() == t.root.PID() || len(t.members()) == 0
}

// members returns the living processes, parents before their children.
func (t *tree) members() []procfs.Stat {
	if t.line != nil {
		t.line.births.Lock()
		defer t.line.births.Unlock()
	}
	members := slices.DeleteFunc(procfs.Stats(t.among(procfs.Visible())), procfs.Stat.Dead)
	parents, depths := map[int]int{}, map[int]int{}
	for _, p := range members {
		parents[p.PID] = p.Parent
	}
	for _, p := range members {
		for pid := p.PID; pid != 0 && depths[p.PID] <= len(members); pid = parents[pid] {
			depths[p.PID]++
		}
	}
	slices.SortFunc(members, func(a, b procfs.Stat) int { return depths[a.PID] - depths[b.PID] })
	return members
}

func (t *tree) signal(sig unix.Signal) {
	if t.shell.alone() {
		_ = unix.Kill(-1, sig) // in one step, which no fork can outrun
		return
	}
	for _, p := range t.members() {
		_ = unix.Kill(p.PID, sig)
	}
}

// kill ends the tree, and returns when none of it can write a file any more.
func (t *tree) kill() {
	poll(killPatience, func() bool {
		if sandboxIsEmpty() {
			return true
		} else if !t.shell.alone() {
			t.suspend() // or a fork bomb would fill each place that comes free
		}
		t.signal(unix.SIGKILL)
		return len(t.members()) == 0
	})
}

// suspend stops parents first, so that no shell sees a child stop and moves on.
// It returns how many of the processes had not stopped when it last looked.
func (t *tree) suspend() (moving int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	signalled := map[int]bool{}
	for _, pid := range t.suspended {
		signalled[pid] = true
	}
	for range 100 {
		before := len(t.suspended)
		moving = 0
		for _, p := range t.members() {
			if p.State == 'T' || p.State == 't' {
				continue
			}
			// Again if need be: a process that was not yet stopped may have continued it.
			if moving++; unix.Kill(p.PID, unix.SIGSTOP) == nil && !signalled[p.PID] {
				t.suspended, signalled[p.PID] = append(t.suspended, p.PID), true
			}
		}
		if len(t.suspended) == before {
			break
		}
	}
	return moving
}

// resume continues what suspend stopped, children first.
func (t *tree) resume() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, pid := range slices.Backward(t.suspended) {
		_ = unix.Kill(pid, unix.SIGCONT)
	}
	t.suspended = nil
}

func (t *tree) isSuspended() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.suspended) > 0
}
