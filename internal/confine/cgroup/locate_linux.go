package cgroup

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	standardMount = "/sys/fs/cgroup"
	// initialNamespace is the fixed inode number of the first cgroup namespace.
	initialNamespace = 0xEFFFFFFB
	// v2Hierarchy stands for cgroup v2 where a v1 hierarchy is named by a controller.
	v2Hierarchy controller = ""
)

// membership is a parsed /proc/PID/cgroup.
type membership map[controller]member

type member struct {
	hierarchy string // its number
	path      string
}

func readMembership(pid string) (membership, error) {
	text, err := readFile("/proc/" + pid + "/cgroup")
	return parseMembership(text), err
}

func parseMembership(text string) membership {
	m := membership{}
	for line := range strings.SplitSeq(text, "\n") {
		fields := strings.SplitN(line, ":", 3)
		if len(fields) != 3 {
			continue
		}
		for name := range strings.SplitSeq(fields[1], ",") {
			m[controller(name)] = member{hierarchy: fields[0], path: fields[2]}
		}
	}
	return m
}

// place is a cgroup as seen through one mount of its hierarchy.
type place struct {
	mount string // the mount point
	root  string // the cgroup at the mount point
	path  string // the cgroup, at or below root
}

func (p place) dir() string {
	return path.Join(p.mount, strings.TrimPrefix(p.path, p.root))
}

// at returns another cgroup, if the same mount shows it.
func (p place) at(cgroup string) (place, bool) {
	p.path = cgroup
	// The kernel writes a cgroup outside our namespace as "/../a".
	return p, path.Clean(cgroup) == cgroup && within(cgroup, p.root)
}

// parent returns the cgroup above p, if the same mount shows it.
func (p place) parent() (place, bool) {
	if p.path == p.root {
		return p, false
	}
	return p.at(path.Dir(p.path))
}

// within reports whether cgroup is top or below it.
func within(cgroup, top string) bool {
	return cgroup == top || strings.HasPrefix(cgroup, strings.TrimSuffix(top, "/")+"/")
}

// locate finds our own cgroup in the hierarchy that has c.
func locate(own membership, c controller) (place, error) {
	cgroup := own[c].path
	if p, ok := standardPlace(c, cgroup); ok {
		return p, nil
	}
	mountinfo, err := readFile("/proc/self/mountinfo")
	if err != nil {
		return place{}, err
	}
	for _, p := range mountedPlaces(mountinfo, c, cgroup) {
		if isCgroup(p.dir(), c) { // a later mount may cover it
			return p, nil
		}
	}
	if c == v2Hierarchy {
		return place{}, fmt.Errorf("no cgroup v2 mount shows our cgroup %q", cgroup)
	}
	return place{}, fmt.Errorf("no cgroup v1 mount shows our %s cgroup %q", c, cgroup)
}

// standardPlace spares most machines the cost of mountinfo. It is no good in a
// cgroup namespace, where a mount made outside has a different "/" from ours.
func standardPlace(c controller, cgroup string) (place, bool) {
	var ns unix.Stat_t
	if unix.Stat("/proc/self/ns/cgroup", &ns) != nil || ns.Ino != initialNamespace {
		return place{}, false
	}
	p, ok := place{mount: path.Join(standardMount, string(c)), root: "/"}.at(cgroup)
	return p, ok && isCgroup(p.dir(), c)
}

// mountedPlaces lists the mounts of c's hierarchy that show the cgroup.
func mountedPlaces(mountinfo string, c controller, cgroup string) []place {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	var places []place
	for line := range strings.SplitSeq(mountinfo, "\n") {
		before, after, _ := strings.Cut(line, " - ")
		mount, super := strings.Split(before, " "), strings.Split(after, " ")
		if len(mount) < 5 || len(super) < 3 {
			continue
		}
		matches := super[0] == "cgroup2"
		if c != v2Hierarchy {
			matches = super[0] == "cgroup" && slices.Contains(strings.Split(super[2], ","), string(c))
		}
		if !matches {
			continue
		}
		if p, ok := (place{mount: unescape(mount[4]), root: unescape(mount[3])}).at(cgroup); ok {
			places = append(places, p)
		}
	}
	return places
}

func isCgroup(dir string, c controller) bool {
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) != nil {
		return false
	}
	if c == v2Hierarchy {
		return fs.Type == unix.CGROUP2_SUPER_MAGIC
	}
	return fs.Type == unix.CGROUP_SUPER_MAGIC
}
