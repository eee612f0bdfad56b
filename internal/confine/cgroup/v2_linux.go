package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// addV2 enforces asked on cgroup v2, directly or else through systemd.
func (g *Group) addV2(own membership, asked bounds, guestPID int) error {
	home, err := locate(own, v2Hierarchy)
	if err != nil {
		return err
	}
	parent, ok := chooseParent(home, func(p place) int { return len(offered(p.dir(), asked.controllers())) })
	if !ok {
		if err := g.addScope(home, asked, guestPID); err != nil {
			return fmt.Errorf("no cgroup v2 with the controllers is ours to write, and %w", err)
		}
		return nil
	}
	carried, err := leftBehind(home, parent.path)
	if err != nil {
		return err
	}

	// The commands go one level further down. The controllers are then in use
	// below the parent, so the kernel stops whoever manages it (systemd, when it
	// reloads) from disabling them and our limits with them.
	n, err := create(parent.dir(), g.name)
	if err != nil {
		return err
	}
	return g.limitV2(n, []string{parent.dir(), n.dir}, asked, carried, V2)
}

// limitV2 gives n a work child under the asked and the carried limits, enabling
// their controllers in each cgroup of chain. It adopts n, or on error discards it.
func (g *Group) limitV2(n *node, chain []string, asked, carried bounds, mechanism string) (err error) {
	defer func() {
		if err != nil {
			n.discard()
		}
	}()
	work := n.dir + "/" + workName
	if err := os.Mkdir(work, 0o755); err != nil {
		return err
	}
	var set []controller
	var missed error
	all := asked.tighten(carried)
	for _, c := range all.controllers() {
		err := enable(chain, c)
		if err == nil {
			err = apply(work, all.v2(c))
		}
		switch {
		case err != nil && carried.needs(c):
			return fmt.Errorf("our own %s limit cannot be carried over: %w", c, err)
		case err != nil:
			missed = cmp.Or(missed, err)
		case asked.needs(c):
			set = append(set, c)
		}
	}
	if len(set) == 0 {
		return missed
	}
	if err := g.adopt(n, workName+"/cgroup.procs"); err != nil {
		return err
	}
	for _, c := range set {
		g.enforced(c, mechanism, work)
	}
	g.note(missed)
	return nil
}

// enable makes c available to the children of each cgroup in turn.
func enable(chain []string, c controller) error {
	for _, dir := range chain {
		control := dir + "/cgroup.subtree_control"
		if len(listed(control, []controller{c})) > 0 {
			continue
		}
		err := writeFile(control, "+"+string(c))
		if errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("the %s controller is not delegated to %q", c, dir)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// chooseParent returns the nearest cgroup at or above home with the highest
// score, if any scores at all.
func chooseParent(home place, score func(place) int) (place, bool) {
	var best place
	var highest int
	for p, ok := home, true; ok; p, ok = p.parent() {
		if n := score(p); n > highest {
			best, highest = p, n
		}
	}
	return best, highest > 0
}

// offered returns those of want that a child of ours under dir could have.
func offered(dir string, want []controller) []controller {
	// A move needs write access to cgroup.procs in the common ancestor of where
	// the process is and where it goes, and that is dir.
	if !writable(dir) || !writable(dir+"/cgroup.procs") || !mayHaveDomains(dir) {
		return nil
	}
	if writable(dir + "/cgroup.subtree_control") {
		return listed(dir+"/cgroup.controllers", want)
	}
	return listed(dir+"/cgroup.subtree_control", want)
}

func writable(path string) bool { return unix.Access(path, unix.W_OK) == nil }

// mayHaveDomains applies the no-internal-process rule. Trying it and seeing
// would not do: the kernel lets a cgroup with processes enable cpu or pids, and
// turns it into the root of a threaded subtree whose children are unusable.
func mayHaveDomains(dir string) bool {
	kind, err := readFile(dir + "/cgroup.type")
	if errors.Is(err, unix.ENOENT) {
		return true // the machine's root cgroup, which is exempt
	}
	if kind != "domain" {
		return false
	}
	procs, err := readFile(dir + "/cgroup.procs")
	return err == nil && procs == ""
}

// leftBehind returns the tightest limits that bind home and not the cgroup dest.
func leftBehind(home place, dest string) (bounds, error) {
	b := noBounds()
	var failed error
	for p, ok := home, true; ok && !within(dest, p.path); p, ok = p.parent() {
		b = b.tighten(parseBounds(func(file string) string {
			text, err := readFile(p.dir() + "/" + file)
			if !errors.Is(err, unix.ENOENT) {
				failed = cmp.Or(failed, err)
			}
			return text
		}))
	}
	return b, failed
}
