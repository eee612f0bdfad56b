package cgroup

import (
	"maps"
	"slices"
	"testing"
)

func TestParseMembership(t *testing.T) {
	for _, tt := range []struct {
		name, text string
		want       membership
	}{
		{"empty", "", membership{}},
		{"malformed", "4:memory\nnonsense", membership{}},
		{"v2", "0::/user.slice/a.scope", membership{v2Hierarchy: {"0", "/user.slice/a.scope"}}},
		{"colon in the path", "0::/a:b:c", membership{v2Hierarchy: {"0", "/a:b:c"}}},
		{"hybrid", "3:cpu,cpuacct:/a\n1:name=systemd:/b\n0::/", membership{
			cpu: {"3", "/a"}, "cpuacct": {"3", "/a"}, "name=systemd": {"1", "/b"}, v2Hierarchy: {"0", "/"},
		}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			if got := parseMembership(tt.text); !maps.Equal(got, tt.want) {
				t.Errorf("got %v, want %v", got, tt.want)
			}
		})
	}
}

func TestMountedPlaces(t *testing.T) {
	const mountinfo = `20 1 8:1 / / rw - ext4 /dev/sda rw,memory
21 20 0:1 / /cg/cpuset rw - cgroup cgroup rw,cpuset
22 20 0:2 / /cg/cpu,cpuacct rw shared:4 master:1 - cgroup cgroup rw,cpu,cpuacct
23 20 0:3 /box /cg/memory rw - cgroup cgroup rw,memory
24 20 0:4 /.. /cg/pids rw - cgroup cgroup rw,pids
25 20 0:5 / /cg/unified rw - cgroup2 cgroup2 rw,nsdelegate
26 20 0:5 /a\040b /my\040cg rw - cgroup2 cgroup2 rw
cut short - cgroup2`
	for _, tt := range []struct {
		name   string
		c      controller
		cgroup string
		want   []string
	}{
		{"shared hierarchy, not cpuset", cpu, "/a", []string{"/cg/cpu,cpuacct/a"}},
		{"top of a subtree", memory, "/box", []string{"/cg/memory"}},
		{"inside a subtree", memory, "/box/a", []string{"/cg/memory/a"}},
		{"beside a subtree", memory, "/boxer", nil},
		{"mounted outside our namespace", pids, "/", nil},
		{"v2 root", v2Hierarchy, "/", []string{"/cg/unified"}},
		{"two mounts, one escaped", v2Hierarchy, "/a b/c", []string{"/cg/unified/a b/c", "/my cg/c"}},
		{"we are outside our namespace", v2Hierarchy, "/../a", nil},
		{"not a member", v2Hierarchy, "", nil},
	} {
		t.Run(tt.name, func(t *testing.T) {
			var got []string
			for _, p := range mountedPlaces(mountinfo, tt.c, tt.cgroup) {
				got = append(got, p.dir())
			}
			if !slices.Equal(got, tt.want) {
				t.Errorf("got %q, want %q", got, tt.want)
			}
		})
	}
}
