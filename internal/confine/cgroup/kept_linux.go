package cgroup

// Saved is all that another process needs to take a group over.
type Saved struct {
	Nodes                []SavedNode
	OOMEvents, PidEvents string
}

// SavedNode is one of a group's cgroups.
type SavedNode struct {
	Dir   string
	Scope bool
}

// Save describes the group.
func (g *Group) Save() Saved {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := Saved{OOMEvents: g.oomEvents.path, PidEvents: g.pidEvents.path}
	for _, n := range g.nodes {
		s.Nodes = append(s.Nodes, SavedNode{n.dir, n.scope})
	}
	return s
}

// Resume takes over a group whose owner is its guest. It has no Join, as that has those already.
func Resume(s Saved) *Group {
	g := &Group{oomEvents: counters{path: s.OOMEvents}, pidEvents: counters{path: s.PidEvents}}
	for _, saved := range s.Nodes {
		n := &node{dir: saved.Dir, scope: saved.Scope}
		n.lock, _ = lock(n.dir) // only a sweep from another PID namespace goes by that
		g.nodes = append(g.nodes, n)
	}
	return g
}

// Release is Close, except that the cgroups stay.
func (g *Group) Release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.oomEvents.close()
	g.pidEvents.close()
	for _, n := range g.nodes {
		_, _ = n.join.Close(), n.lock.Close() // either may be nil
	}
	g.nodes = nil
}
