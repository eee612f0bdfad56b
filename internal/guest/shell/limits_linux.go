package shell

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/procfs"
)

// How often limits are checked. A command can be over one for that long.
const (
	memoryInterval = 20 * time.Millisecond
	pidsInterval   = 200 * time.Millisecond
)

// limitWatch stands in for a cgroup: it samples, and kills what is over a limit.
type limitWatch struct {
	policy.Limits
	tree       *tree
	quit, done chan struct{}

	outOfMemory, outOfPids, nearPids bool
}

func watchLimits(t *tree, limits policy.Limits) *limitWatch {
	w := &limitWatch{Limits: limits, tree: t, quit: make(chan struct{}), done: make(chan struct{})}
	interval := pidsInterval
	if limits.Memory > 0 {
		interval = memoryInterval
	}
	go func() {
		defer close(w.done)
		for w.Memory > 0 || w.Pids > 0 {
			select {
			case <-w.quit:
				return
			case <-time.After(interval):
				w.checkMemory()
				w.checkPids()
			}
		}
	}()
	return w
}

// stop says which limits were met.
func (w *limitWatch) stop() (outOfMemory, outOfPids, nearPids bool) {
	close(w.quit)
	<-w.done
	w.checkPids()
	return w.outOfMemory, w.outOfPids, w.nearPids
}

// checkMemory kills the largest process, as the kernel would.
func (w *limitWatch) checkMemory() {
	if w.Memory == 0 {
		return
	}
	all := procfs.Processes()
	var resident, used int64
	for _, p := range all {
		resident += p.Resident
	}
	// The quick sum counts shared pages many times over, so it can only acquit.
	if resident <= int64(w.Memory) {
		return
	}
	for i := range all {
		all[i].Resident = procfs.Share(all[i].PID)
		used += all[i].Resident
	}
	if used > int64(w.Memory) {
		largest := slices.MaxFunc(all, func(a, b procfs.Stat) int { return int(a.Resident - b.Resident) })
		w.outOfMemory = true
		_ = unix.Kill(largest.PID, unix.SIGKILL)
	}
}

// checkPids notices a command near its rlimit: only the command learns of a fork
// that was refused. Root is exempt from that limit, so its commands are killed instead.
func (w *limitWatch) checkPids() {
	// Ids are given out in order, so few ids means few tasks.
	if w.Pids == 0 || procfs.LastPID() < min(w.Pids*3/4, 300) {
		return
	}
	tasks := 0
	for _, p := range procfs.Processes() {
		tasks += p.Threads
	}
	w.nearPids = w.nearPids || tasks > w.Pids*3/4
	if tasks > w.Pids && os.Geteuid() == 0 {
		w.outOfPids = true
		w.tree.kill()
	}
}
