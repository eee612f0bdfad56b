package procfs

import (
	"os"
	"slices"
	"sync/atomic"
)

// Tag marks a process and all that it starts, in a way that they cannot change. It is a UTS
// namespace. In a container, where none can be made, it is a value of RLIMIT_RSS: the
// kernel has not enforced that since Linux 2.4, and the commands' filter ignores changes to it.
type Tag struct {
	namespace *os.File
	limit     uint64
}

// byLimit is set in a container.
var byLimit atomic.Bool

// TagByLimit says that this process is a container's first.
func TagByLimit() { byLimit.Store(true) }

// ThreadTag returns the calling thread's namespace.
func ThreadTag() (Tag, error) {
	f, err := os.Open("/proc/thread-self/ns/uts")
	return Tag{namespace: f}, err
}

// TagOf returns a process's tag.
func TagOf(pid int) (Tag, error) {
	if !byLimit.Load() {
		f, err := os.Open(file(pid, "ns/uts"))
		return Tag{namespace: f}, err
	} else if limit := limitTag(pid); limit != 0 {
		return Tag{limit: limit}, nil
	}
	return Tag{}, os.ErrProcessDone
}

// Among removes from pids those that lack the tag.
func (t Tag) Among(pids []int) []int {
	if t.namespace == nil {
		return slices.DeleteFunc(pids, func(pid int) bool { return limitTag(pid) != t.limit })
	}
	ns, err := t.namespace.Stat()
	return slices.DeleteFunc(pids, func(pid int) bool { return err != nil || !inNamespace(pid, ns) })
}

// Close lets the kernel use a namespace's number again.
func (t Tag) Close() {
	if t.namespace != nil {
		_ = t.namespace.Close()
	}
}
