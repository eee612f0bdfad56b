package local

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/procfs"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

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
func (c Census) Measure(guest int) *wire.Use {
	if !isGuest(guest) {
		return nil
	}
	use := &wire.Use{CPU: c.all[guest].Reaped}
	for _, s := range c.within(guest) {
		if use.CPU += s.CPU + s.Reaped; !s.Dead() {
			use.Processes, use.Memory = use.Processes+1, use.Memory+procfs.Share(s.PID)
		}
	}
	return use
}
