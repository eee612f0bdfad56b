package shell

import (
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/procfs"
)

// killPatience bounds the wait for killed processes, which a dead network file
// system can hold up for ever.
const killPatience = 5 * time.Second

// tree is all that a job started. Neither setsid nor a double fork leaves it,
// since it is told by a namespace, which no command can change.
type tree struct {
	shell *Shell
	job   *job

	mu        sync.Mutex
	suspended []int // in the order in which they were stopped
}

// members returns the living processes, parents before their children.
func (t *tree) members() []procfs.Stat {
	tag, err := t.job.process.Tag.Stat()
	alone := t.shell.alone()
	members := slices.DeleteFunc(procfs.Processes(), func(p procfs.Stat) bool {
		return p.Dead() || !alone && (err != nil || !procfs.InNamespace(p.PID, tag))
	})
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
	for deadline := time.Now().Add(killPatience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if errors.Is(unix.Kill(-1, 0), unix.ESRCH) {
			return // the usual case: nothing is left in the whole sandbox
		}
		if !t.shell.alone() {
			t.suspend() // or a fork bomb would fill each place that comes free
		}
		if t.signal(unix.SIGKILL); len(t.members()) == 0 {
			return
		}
	}
}

// suspend stops parents first, so that no shell sees a child stop and moves on.
func (t *tree) suspend() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for range 100 {
		before := len(t.suspended)
		for _, p := range t.members() {
			if p.State != 'T' && !slices.Contains(t.suspended, p.PID) && unix.Kill(p.PID, unix.SIGSTOP) == nil {
				t.suspended = append(t.suspended, p.PID)
			}
		}
		if len(t.suspended) == before {
			return
		}
	}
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
