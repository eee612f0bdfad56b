package main

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/procfs"
)

// process is one that the soak started, or that those did.
type process procfs.Stat

func descendants(ancestor int) (found []process) {
	children := map[int][]process{}
	for _, stat := range procfs.Stats(procfs.Visible()) {
		children[stat.Parent] = append(children[stat.Parent], process(stat))
	}
	found = children[ancestor]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
	}
	return found
}

// ours returns all that is below the supervisor, but for this process.
func ours() (found []process) {
	for _, p := range descendants(os.Getppid()) {
		if p.PID != os.Getpid() {
			found = append(found, p)
		}
	}
	return found
}

// signal spares a process that has taken the id since.
func (p process) signal(sig unix.Signal) (sent bool) {
	fd, err := unix.PidfdOpen(p.PID, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	now := procfs.Stats([]int{p.PID})
	return len(now) == 1 && now[0].Started == p.Started && unix.PidfdSendSignal(fd, sig, nil, 0) == nil
}

func (p process) read(name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.PID, name)) // it may have gone
	return string(data)
}

func (p process) isGuest() bool { return p.read("cmdline") == "redoubt-guest\x00" }

// isInterpreter is true of parked ones too.
func (p process) isInterpreter() bool {
	program, _, _ := strings.Cut(p.read("cmdline"), "\x00")
	return strings.Contains(program, "python")
}

// descriptors goes by fdinfo, since only root can list a guest's fd.
func (p process) descriptors() int64 {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fdinfo", p.PID))
	return int64(len(entries))
}

func (p process) mounts() int64 { return int64(strings.Count(p.read("mountinfo"), "\n")) }
