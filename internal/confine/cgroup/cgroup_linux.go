package cgroup

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// The mechanisms that a Group reports.
const (
	V1        = "cgroup v1"
	V2        = "cgroup v2"
	V2Systemd = "cgroup v2 (systemd)"
)

// Group is the set of cgroups that holds one sandbox's commands.
type Group struct {
	// Join holds the files that a single-threaded child of the guest writes "0"
	// to in order to enter the group. The Group owns them.
	Join []*os.File
	// Memory, CPU and Pids name the mechanism that enforces each limit, or are
	// empty if this group does not enforce it.
	Memory, CPU, Pids string
	// Why says in one clause why a limit that was asked for is not enforced.
	Why string

	name string

	mu                   sync.Mutex // guards the rest
	nodes                []*node
	oomEvents, pidEvents counters // what Usage reads
	usage                Usage
}

// Usage counts the times that the commands ran into a limit.
type Usage struct {
	OOMKills     int64 // processes killed for want of memory
	ForksRefused int64 // processes and threads that could not be created
}

// New makes a group that enforces as many of the limits as this machine lets
// us. It never fails: see Group.Why.
//
// guestPID must be an unreaped child of ours with no children yet. New may move
// it to another cgroup, where it is still outside the limits.
func New(limits policy.Limits, guestPID int) *Group { return NewFor(os.Getpid(), limits, guestPID) }

// NewFor is New for a group that no sweep takes while the process owner lives.
func NewFor(owner int, limits policy.Limits, guestPID int) *Group {
	g := &Group{}
	asked := boundsOf(limits)
	if len(asked.controllers()) == 0 {
		return g
	}
	own, err := readMembership("self")
	if err != nil {
		g.note(err)
		return g
	}
	g.name = newName(owner)

	var unified []controller
	for _, c := range asked.controllers() {
		if _, ok := own[c]; ok {
			g.note(g.addV1(own, c, asked))
		} else {
			unified = append(unified, c)
		}
	}
	if len(unified) > 0 {
		g.note(g.addV2(own, asked.only(unified), guestPID))
	}
	return g
}

// Usage returns the counts since New. Read them before the guest exits: systemd
// removes an empty scope, and from then on Usage repeats its last answer, as it
// does after Close.
func (g *Group) Usage() Usage {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.usage.OOMKills = max(g.usage.OOMKills, g.oomEvents.read("oom_kill"))
	g.usage.ForksRefused = max(g.usage.ForksRefused, g.pidEvents.read("max"))
	return g.usage
}

// Close closes Join and removes the cgroups, waiting briefly for commands that
// are still dying. It kills nothing. A second call does nothing.
func (g *Group) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.oomEvents.close()
	g.pidEvents.close()
	var errs []error
	for _, n := range g.nodes {
		errs = append(errs, n.remove())
	}
	g.nodes = nil
	return errors.Join(errs...)
}

// note keeps the first reason for going without a limit.
func (g *Group) note(err error) {
	if err != nil && g.Why == "" {
		g.Why = err.Error()
	}
}

// adopt makes n part of the group, to be entered through its file entry.
func (g *Group) adopt(n *node, entry string) error {
	if err := n.openJoin(entry); err != nil {
		return err
	}
	g.nodes = append(g.nodes, n)
	g.Join = append(g.Join, n.join)
	return nil
}

// enforced records that the cgroup at dir enforces c's limit.
func (g *Group) enforced(c controller, mechanism, dir string) {
	switch c {
	case memory:
		g.Memory, g.oomEvents.path = mechanism, dir+"/memory.events"
		if mechanism == V1 {
			g.oomEvents.path = dir + "/memory.oom_control"
		}
	case cpu:
		g.CPU = mechanism
	case pids:
		g.Pids, g.pidEvents.path = mechanism, dir+"/pids.events"
	}
}

// addV1 limits c in a child of our own cgroup.
func (g *Group) addV1(own membership, c controller, asked bounds) error {
	home, err := locate(own, c)
	if err != nil {
		return err
	}
	// Controllers that are mounted together share one cgroup.
	hierarchy := own[c].hierarchy
	if i := slices.IndexFunc(g.nodes, func(n *node) bool { return n.hierarchy == hierarchy }); i >= 0 {
		return g.limitV1(g.nodes[i], c, asked)
	}

	n, err := create(home.dir(), g.name)
	if err != nil {
		return fmt.Errorf("cgroup v1 is not ours to write: %w", err)
	}
	n.hierarchy = hierarchy
	// Moving one thread through "tasks" skips the lock that "cgroup.procs" takes
	// against every fork on the machine, and the RCU grace period behind it.
	if err := g.adopt(n, "tasks"); err != nil {
		n.discard()
		return err
	}
	return g.limitV1(n, c, asked)
}

func (g *Group) limitV1(n *node, c controller, asked bounds) error {
	if err := apply(n.dir, asked.v1(c)); err != nil {
		return err
	}
	g.enforced(c, V1, n.dir)
	return nil
}
