package cgroup

import (
	"strings"
	"testing"
)

// The kernel allows anything but a newline in a cgroup's name.
func FuzzMembership(f *testing.F) {
	f.Add("/a:b/0::c,d")
	f.Fuzz(func(t *testing.T, path string) {
		m := parseMembership("3:cpu,cpuacct:" + path + "\n0::" + path + "\n")
		if !strings.Contains(path, "\n") && (len(m) != 3 || m["cpuacct"] != member{"3", path} || m[v2Hierarchy] != member{"0", path}) {
			t.Errorf("got %q", m)
		}
	})
}
