package confine

import "golang.org/x/sys/unix"

// vfork runs the steps in a child that borrows our memory until it execs. It
// returns the child's id, or an errno negated.
func vfork(steps *step, count, failures uintptr, failure *[2]int32, namespaces uintptr) (result int)

// clone spares the copying of page tables, and the faults after it, which take
// longer than a short command does. A leader never execs, and so needs a copy.
func (sc *script) clone() (uintptr, unix.Errno) {
	if sc.second > 0 {
		return sc.fork()
	}
	result := vfork(&sc.steps[0], uintptr(len(sc.steps)), uintptr(sc.failures), new([2]int32), sc.namespaces)
	if result < 0 {
		return 0, unix.Errno(-result)
	}
	return uintptr(result), 0
}
