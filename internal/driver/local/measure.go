package local

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/procfs"
)

// Use is what a sandbox's commands and sessions take of this machine.
type Use struct {
	// Processes counts the parked ones too.
	Processes int `json:"processes"`
	// Memory is their share of all that is no file's cache, in bytes.
	Memory int64 `json:"memory"`
	// CPU includes the processes that have ended.
	CPU time.Duration `json:"cpu_ns"`
}

// Census is this machine's processes at one moment, by their parents.
type Census struct {
	children map[int][]procfs.Stat
	all      map[int]procfs.Stat
}

// TakeCensus reads /proc.
func TakeCensus() Census {
	c := Census{map[int][]procfs.Stat{}, map[int]procfs.Stat{}}
	for _, s := range procfs.Stats(procfs.Visible()) {
		c.children[s.Parent], c.all[s.PID] = append(c.children[s.Parent], s), s
	}
	return c
}

// isGuest tells a guest from whatever has its process id in another namespace, or since.
func isGuest(pid int) bool {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, ids, _ := strings.Cut(string(status), "\nNSpid:")
	ids, _, _ = strings.Cut(ids, "\n")
	return strings.HasPrefix(string(line), guestName+"\x00") && strings.HasSuffix(ids, "\t1")
}

// within returns the processes of a guest's sandbox, and not those of its forks.
func (c Census) within(guest int) (found []procfs.Stat) {
	for queue := slices.Clone(c.children[guest]); len(queue) > 0 && len(found) < len(c.all); queue = queue[1:] {
		if !isGuest(queue[0].PID) {
			found, queue = append(found, queue[0]), append(queue, c.children[queue[0].PID]...)
		}
	}
	return found
}

// Measure returns nil unless the process is a guest.
func (c Census) Measure(guest int) *Use {
	if !isGuest(guest) {
		return nil
	}
	use := &Use{CPU: c.all[guest].Reaped}
	for _, s := range c.within(guest) {
		if use.CPU += s.CPU + s.Reaped; !s.Dead() {
			use.Processes, use.Memory = use.Processes+1, use.Memory+procfs.Share(s.PID)
		}
	}
	return use
}

// Signal sends a signal to each process of a guest's sandbox, and returns how many there were.
func (c Census) Signal(guest int, signal syscall.Signal) (sent int) {
	if !isGuest(guest) {
		return 0
	}
	for _, s := range c.within(guest) {
		// The handle is on one process, whoever has its id later.
		p, err := os.FindProcess(s.PID)
		if err != nil {
			continue
		}
		if now := procfs.Stats([]int{s.PID}); len(now) == 1 && now[0].Started == s.Started && p.Signal(signal) == nil {
			sent++
		}
		_ = p.Release()
	}
	return sent
}
