// Package procfs reads what the guest needs to know from the sandbox's /proc.
// Processes come and go as it reads, so one that cannot be read counts as gone.
package procfs

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// PIDs returns every process of this PID namespace but process 1.
func PIDs() []int { return Own(Visible()) }

// Own filters out the processes of nested PID namespaces, which are forks' sandboxes.
func Own(pids []int) []int {
	if byLimit.Load() { // a container has no forks in it
		return pids
	}
	return slices.DeleteFunc(pids, func(pid int) bool {
		ns, _ := os.Readlink(file(pid, "ns/pid"))
		return ns != ownNamespace()
	})
}

var ownNamespace = sync.OnceValue(func() string {
	ns, _ := os.Readlink("/proc/self/ns/pid")
	return ns
})

// Visible returns every process but process 1, those of nested namespaces too. In a
// container it leaves out what was started from outside, such as the guest's door.
func Visible() []int {
	var pids []int
	for _, name := range names("/proc") {
		if pid, err := strconv.Atoi(name); err == nil && pid != 1 && (!byLimit.Load() || limitTag(pid) != 0) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func names(dir string) []string {
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer f.Close()
	list, _ := f.Readdirnames(-1)
	return list
}

func file(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// tick is the unit of times in /proc, whatever the kernel's own.
const tick = 10 * time.Millisecond

// Stat is the state of a process.
type Stat struct {
	PID, Parent int
	State       byte // 'Z' for a zombie, 'T' if stopped, and so on
	Threads     int
	Resident    int64 // bytes
	// CPU is its own time, and Reaped that of the children that it has waited for.
	CPU, Reaped time.Duration
	Started     int64 // in ticks since the boot
}

// Dead reports whether the process only waits to be reaped.
func (s Stat) Dead() bool { return s.State == 'Z' && s.Threads <= 1 }

// Stats returns the state of some processes.
func Stats(pids []int) []Stat {
	var all []Stat
	for _, pid := range pids {
		data, _ := os.ReadFile(file(pid, "stat"))
		// The program's name comes first, in parentheses, and may hold anything.
		fields := strings.Fields(string(data[strings.LastIndexByte(string(data), ')')+1:]))
		if len(fields) > 21 {
			spent := func(i int) time.Duration { return time.Duration(number(fields[i])+number(fields[i+1])) * tick }
			all = append(all, Stat{
				pid, int(number(fields[1])), fields[0][0], int(number(fields[17])), number(fields[21]) * int64(os.Getpagesize()),
				spent(11), spent(13), number(fields[19]),
			})
		}
	}
	return all
}

func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

// field returns the first word after "key:" at the start of a line.
func field(data []byte, key string) string {
	_, rest, _ := strings.Cut("\n"+string(data), "\n"+key+":")
	for word := range strings.FieldsSeq(rest) {
		return word
	}
	return ""
}

// Leader returns the process that a thread belongs to.
func Leader(tid int) (int, error) {
	data, err := os.ReadFile(file(tid, "status"))
	return int(number(field(data, "Tgid"))), err
}

// Share returns a process's share, in bytes, of the memory that is no file's cache.
func Share(pid int) int64 {
	data, _ := os.ReadFile(file(pid, "smaps_rollup"))
	return (number(field(data, "Pss_Anon")) + number(field(data, "Pss_Shmem")) + number(field(data, "SwapPss"))) << 10
}

// Name returns a process's short name.
func Name(pid int) string {
	data, _ := os.ReadFile(file(pid, "comm"))
	return strings.TrimSpace(string(data))
}

// Descriptors returns how many a process has open.
func Descriptors(pid int) int { return len(names(file(pid, "fd"))) }

// Anonymous returns, in bytes, all the memory of a process that is no file's cache, shared or not.
func Anonymous(pid int) int64 {
	data, _ := os.ReadFile(file(pid, "status"))
	return (number(field(data, "RssAnon")) + number(field(data, "RssShmem")) + number(field(data, "VmSwap"))) << 10
}

// Waits returns what each thread of a process waits for, if all wait for a futex
// with no timeout, and "" otherwise. It changes whenever one of them has run.
func Waits(pid int, futex int) (waits string) {
	for _, tid := range names(file(pid, "task")) {
		call, _ := os.ReadFile(file(pid, "task/"+tid+"/syscall"))
		if args := strings.Fields(string(call)); len(args) < 5 || args[0] != strconv.Itoa(futex) || args[4] != "0x0" {
			return ""
		}
		status, _ := os.ReadFile(file(pid, "task/"+tid+"/status"))
		waits += string(call) + field(status, "voluntary_ctxt_switches")
	}
	return waits
}

// ReadMemory reads from a process's memory.
func ReadMemory(pid int, to []byte, address int64) (int, error) {
	f, err := os.Open(file(pid, "mem"))
	if err != nil {
		return 0, err
	}
	defer f.Close()
	return f.ReadAt(to, address)
}

// Count returns the number after a word in one of a cgroup's files.
func Count(f *os.File, word string) int64 {
	var buffer [512]byte
	n, _ := f.ReadAt(buffer[:], 0)
	words := append(strings.Fields(string(buffer[:n])), word, "0")
	return number(words[slices.Index(words, word)+1])
}

// inNamespace reports whether a process is in the UTS namespace ns.
func inNamespace(pid int, ns os.FileInfo) bool {
	if info, err := os.Stat(file(pid, "ns/uts")); err == nil {
		return os.SameFile(info, ns)
	}
	// A process whose first thread has exited shows its namespaces only under the others.
	for _, tid := range names(file(pid, "task")) {
		if info, err := os.Stat(file(pid, "task/"+tid+"/ns/uts")); err == nil {
			return os.SameFile(info, ns)
		}
	}
	return false
}

// loadAverage stays open, since every command and cell reads it. If it is nil, reads fail.
var loadAverage = sync.OnceValue(func() *os.File {
	f, _ := os.Open("/proc/loadavg")
	return f
})

// LastPID returns the id that the sandbox's newest task was given.
func LastPID() int {
	var buffer [128]byte
	n, _ := loadAverage().ReadAt(buffer[:], 0)
	data := buffer[:n]
	return int(number(strings.TrimSpace(string(data[strings.LastIndexByte(string(data), ' ')+1:]))))
}

// HoldsSocket reports whether any process but process 1 has the socket open.
func HoldsSocket(inode uint32) bool {
	want := fmt.Sprintf("socket:[%d]", inode)
	for _, pid := range Visible() {
		for _, fd := range names(file(pid, "fd")) {
			if target, _ := os.Readlink(file(pid, "fd/"+fd)); target == want {
				return true
			}
		}
	}
	return false
}
