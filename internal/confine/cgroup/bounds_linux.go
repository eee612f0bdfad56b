package cgroup

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// controller is a kernel controller's name.
type controller string

const (
	memory controller = "memory"
	cpu    controller = "cpu"
	pids   controller = "pids"
)

// The ranges that the kernel accepts. Times are in microseconds.
const (
	defaultPeriod = 100_000
	longestPeriod = 1_000_000
	leastQuota    = 1_000
	mostCPUs      = 1 << 20
	mostPids      = 1 << 22
)

// unbounded is the value of a limit that is not set. Zero would not do: it is
// the usual limit on swap.
const unbounded = math.MaxInt64

// bounds is a set of limits in the kernel's terms.
type bounds struct {
	memory, memoryHigh, swap int64 // bytes
	cpu                      int64 // microseconds of CPU time a second
	pids                     int64
}

func noBounds() bounds {
	return bounds{unbounded, unbounded, unbounded, unbounded, unbounded}
}

func boundsOf(limits policy.Limits) bounds {
	b := noBounds()
	if limits.Memory > 0 {
		b.memory, b.swap = int64(limits.Memory), 0
	}
	if limits.CPUs > 0 {
		b.cpu = int64(math.Round(min(limits.CPUs, mostCPUs) * longestPeriod))
	}
	if limits.Pids > 0 {
		b.pids = int64(min(limits.Pids, mostPids))
	}
	return b
}

// parseBounds reads a v2 cgroup's limits. read returns "" for a missing file.
func parseBounds(read func(file string) string) bounds {
	number := func(text string) int64 {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return unbounded // "max"
		}
		return n
	}
	b := bounds{
		memory:     number(read("memory.max")),
		memoryHigh: number(read("memory.high")),
		swap:       number(read("memory.swap.max")),
		cpu:        unbounded,
		pids:       number(read("pids.max")),
	}
	quota, period, _ := strings.Cut(read("cpu.max"), " ")
	if q, p := number(quota), number(period); q != unbounded && p > 0 {
		b.cpu = int64(float64(q) * longestPeriod / float64(p))
	}
	return b
}

// tighten returns the lower of each pair of limits.
func (b bounds) tighten(o bounds) bounds {
	return bounds{
		memory:     min(b.memory, o.memory),
		memoryHigh: min(b.memoryHigh, o.memoryHigh),
		swap:       min(b.swap, o.swap),
		cpu:        min(b.cpu, o.cpu),
		pids:       min(b.pids, o.pids),
	}
}

// only drops the limits of all other controllers.
func (b bounds) only(keep []controller) bounds {
	if !slices.Contains(keep, memory) {
		b.memory, b.memoryHigh, b.swap = unbounded, unbounded, unbounded
	}
	if !slices.Contains(keep, cpu) {
		b.cpu = unbounded
	}
	if !slices.Contains(keep, pids) {
		b.pids = unbounded
	}
	return b
}

// needs reports whether b holds a limit that c enforces.
func (b bounds) needs(c controller) bool {
	return b.only([]controller{c}) != noBounds()
}

// controllers lists those that b needs.
func (b bounds) controllers() []controller {
	return slices.DeleteFunc([]controller{memory, cpu, pids}, func(c controller) bool { return !b.needs(c) })
}

// bandwidth expresses the CPU limit as a quota for each period.
func (b bounds) bandwidth() (quota, period string) {
	if q := b.cpu / (longestPeriod / defaultPeriod); q >= leastQuota {
		return decimal(q), decimal(defaultPeriod)
	}
	return decimal(max(b.cpu, leastQuota)), decimal(longestPeriod)
}

// setting is one write to a cgroup's file.
type setting struct {
	file, value string
	harmless    unix.Errno // a failure that does not weaken the limit
}

// v1 returns the writes that set c's limit on cgroup v1, in order.
func (b bounds) v1(c controller) []setting {
	switch c {
	case memory:
		return []setting{
			{file: "memory.limit_in_bytes", value: decimal(b.memory)},
			// Memory and swap together, which may not be below memory alone.
			{file: "memory.memsw.limit_in_bytes", value: decimal(b.memory), harmless: unix.ENOENT},
			// Without swap accounting, this is what stops the group from
			// swapping to stay under its limit.
			{file: "memory.swappiness", value: "0", harmless: unix.ENOENT},
		}
	case cpu:
		quota, period := b.bandwidth()
		return []setting{
			{file: "cpu.cfs_period_us", value: period},
			// The quota is in range, so EINVAL means that an ancestor's is
			// lower. That one binds the group already.
			{file: "cpu.cfs_quota_us", value: quota, harmless: unix.EINVAL},
		}
	default:
		return []setting{{file: "pids.max", value: decimal(b.pids)}}
	}
}

// v2 returns the writes that set c's limits on cgroup v2.
func (b bounds) v2(c controller) []setting {
	var settings []setting
	add := func(file string, limit int64, harmless unix.Errno) {
		if limit != unbounded {
			settings = append(settings, setting{file, decimal(limit), harmless})
		}
	}
	switch c {
	case memory:
		add("memory.max", b.memory, 0)
		add("memory.high", b.memoryHigh, 0)
		add("memory.swap.max", b.swap, unix.ENOENT) // absent from a kernel without swap
	case cpu:
		quota, period := b.bandwidth()
		settings = append(settings, setting{file: "cpu.max", value: quota + " " + period})
	default:
		add("pids.max", b.pids, 0)
	}
	return settings
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }
