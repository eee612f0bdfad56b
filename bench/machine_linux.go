package main

import (
	"cmp"
	"fmt"
	"runtime"
	"strings"
)

// machine describes where, and against what, the figures were measured.
func (l *lab) machine() string {
	who := "an ordinary user"
	if l.user.as != nil {
		who = fmt.Sprintf("an ordinary user (the spare uid %d), except where a row says root", l.user.as.Uid)
	}
	return fmt.Sprintf("%s, %d cores, Linux %s, %s. Measured as %s. Programs: %s.",
		cmp.Or(field(readText("/proc/cpuinfo"), "model name"), runtime.GOARCH), runtime.NumCPU(),
		readText("/proc/sys/kernel/osrelease"), fileSystemOf(l.dir), who, strings.Join(l.versions, ", "))
}

// field returns the first value of a name in the "name: value" lines of /proc.
func field(text, name string) string {
	for line := range strings.Lines(text) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func fileSystemOf(dir string) string {
	kind, longest := "an unknown file system", 0
	for line := range strings.Lines(readText("/proc/self/mounts")) {
		fields := strings.Fields(line)
		if point := strings.TrimSuffix(fields[1], "/") + "/"; strings.HasPrefix(dir, point) && len(point) >= longest {
			kind, longest = fields[2], len(point)
		}
	}
	return kind
}
