package procfs

import (
	"errors"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// The tags are between these, far above any amount of memory.
const firstTag, lastTag = 1 << 62, 1<<63 - 1

var tags atomic.Uint64

// NextTag gives this process a new tag, which its next children inherit. The calling thread must have no filter.
func NextTag() (Tag, error) {
	limit := firstTag + tags.Add(1)
	return Tag{limit: limit}, unix.Setrlimit(unix.RLIMIT_RSS, &unix.Rlimit{Cur: limit, Max: unix.RLIM_INFINITY})
}

// DropTag undoes NextTag. Some releases of gVisor give an outsider the first process's limits.
func DropTag() {
	_ = unix.Setrlimit(unix.RLIMIT_RSS, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}) // as NextTag could
}

func readLimit(pid int) (tag uint64, err error) {
	var limit unix.Rlimit
	if err = unix.Prlimit(pid, unix.RLIMIT_RSS, nil, &limit); err == nil && limit.Cur > firstTag && limit.Cur < lastTag {
		tag = limit.Cur
	}
	return tag, err
}

// limitTag returns 0 for a process that has none, or has gone.
func limitTag(pid int) uint64 {
	tag, _ := readLimit(pid)
	return tag
}

// Outsider reports whether a process of this container was started from outside it.
func Outsider(pid int) bool {
	tag, err := readLimit(pid)
	return pid > 1 && err == nil && tag == 0
}

// Empty reports, by one system call, that there is no process but the first and outsiders.
func Empty() bool {
	if byLimit.Load() { // an outsider's parent is outside too
		return errors.Is(unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD)
	}
	return errors.Is(unix.Kill(-1, 0), unix.ESRCH)
}
