package shell

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/procfs"
)

// How often limits are checked. A sandbox can be over one for that long.
const (
	memoryInterval = 20 * time.Millisecond
	pidsInterval   = 200 * time.Millisecond
)

// firstReusedPID is where the kernel's ids start again once they have run out.
const firstReusedPID = 300

// limitWatch stands in for a cgroup: it samples the whole sandbox, kills what
// is over a limit, and notes that on the tree that it belonged to.
type limitWatch struct {
	policy.Limits
	shell *Shell

	mu       sync.Mutex // held while it checks; guards the rest
	watching bool
	// tasks is how many there were when the newest had the id lastPID.
	tasks, lastPID int
}

// start watches until the sandbox is empty.
func (w *limitWatch) start() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watching || w.Memory == 0 && w.Pids == 0 {
		return
	}
	w.watching = true
	interval := pidsInterval
	if w.Memory > 0 {
		interval = memoryInterval
	}
	go func() {
		for watching, took := true, time.Duration(0); watching; {
			// Many large processes that share their memory are slow to measure.
			time.Sleep(max(interval, min(4*took, 10*interval)))
			w.mu.Lock()
			started := time.Now()
			w.checkMemory()
			took = time.Since(started)
			w.checkPids(true)
			w.watching = !sandboxIsEmpty()
			watching = w.watching
			w.mu.Unlock()
		}
	}()
}

// settle brings the notes up to date, for a call that is about to end.
func (w *limitWatch) settle() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.checkPids(false)
}

// heaviest returns the tree that has the most of something, or nil.
func (w *limitWatch) heaviest(weights map[int]int) (heaviest *Process) {
	w.shell.mu.Lock()
	open := slices.Collect(maps.Keys(w.shell.open))
	w.shell.mu.Unlock()
	pids, most := slices.Collect(maps.Keys(weights)), 0
	for _, p := range open {
		sum := 0
		for _, pid := range p.tree.among(pids) {
			sum += weights[pid]
		}
		if sum > most {
			heaviest, most = p, sum
		}
	}
	return heaviest
}

// checkMemory kills what is expendable, or else the largest process, as the kernel would.
func (w *limitWatch) checkMemory() {
	if w.Memory == 0 {
		return
	}
	all := procfs.Stats(procfs.PIDs())
	var resident, used int64
	for _, p := range all {
		resident += p.Resident
	}
	// The quick sum counts shared pages many times over, so it can only acquit.
	if resident <= int64(w.Memory) {
		return
	}
	shares := map[int]int64{}
	for i := range all {
		all[i].Resident = procfs.Share(all[i].PID)
		shares[all[i].PID] = all[i].Resident
		used += all[i].Resident
	}
	if excess := used - int64(w.Memory); excess > 0 && !w.shell.shed(excess, shares) {
		for i := range all {
			if len(w.shell.withoutHeld([]int{all[i].PID}, true)) == 0 {
				all[i].Resident = 0 // what is asleep did not cause this
			}
		}
		largest := slices.MaxFunc(all, func(a, b procfs.Stat) int { return cmp.Compare(a.Resident, b.Resident) })
		if owner := w.heaviest(map[int]int{largest.PID: 1}); owner != nil {
			owner.outOfMemory.Store(true)
		}
		_ = unix.Kill(largest.PID, unix.SIGKILL)
	}
}

// checkPids notices a sandbox near its rlimit: only the command learns of a fork
// that was refused. Root is exempt from that limit, and a container has none, so there the largest tree is killed instead.
func (w *limitWatch) checkPids(thorough bool) {
	if w.Pids == 0 {
		return
	}
	// Ids are given out in order, so few new ids means few new tasks, unless they have gone right round.
	near, last := w.Pids*3/4, procfs.LastPID()
	if born := last - w.lastPID; born == 0 && (last > 0 || !thorough) || born > 0 && w.tasks+born <= near && (!thorough || last < firstReusedPID) {
		return
	}
	threads := map[int]int{}
	w.tasks, w.lastPID = 0, last
	for _, p := range procfs.Stats(procfs.PIDs()) {
		threads[p.PID] = p.Threads
		w.tasks += p.Threads
	}
	if w.tasks <= near {
		return
	}
	if owner := w.heaviest(threads); owner != nil {
		owner.nearPids.Store(true)
		if w.tasks > w.Pids && (os.Geteuid() == 0 || w.shell.box.Contained()) {
			owner.outOfPids.Store(true)
			owner.tree.kill()
			w.lastPID = 0 // another may be over too
		}
	}
}
