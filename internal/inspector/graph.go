package inspector

import (
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// maxNodes bounds a graph, which then has the newest.
const maxNodes = 1000

// lineage is which checkpoint each one followed. The store does not say, and the log does.
type lineage struct {
	nodes map[string]*node
	// heads has, for each key, the checkpoint that its next one follows.
	heads map[string]string
	// forkedFrom leads from a fork's key to its parent's.
	forkedFrom map[string]string
}

type node struct {
	key, parent string
	merged      string // its second parent
	root        tree.Digest
	rewound     bool // it is the result of a restore or the like
	founds      bool
	step        int64 // the one that changed its files, if any
}

func newLineage() lineage {
	return lineage{map[string]*node{}, map[string]string{}, map[string]string{}}
}

// differ reports whether two checkpoints are known to have different files.
func (l lineage) differ(a, b string) bool {
	return l.nodes[a] != nil && l.nodes[b] != nil && l.nodes[a].root != l.nodes[b].root
}

func (l lineage) add(e eventlog.Event) {
	head := l.heads[e.Workspace]
	if e.Type == engine.EventRewindFinished {
		// Its result was saved just before, unless there was nothing to do.
		var r engine.Rewinding
		if json.Unmarshal(e.Data, &r) != nil || l.nodes[head] == nil || head == r.Saved || head == r.Target {
			return
		}
		if n := l.nodes[head]; r.Kind == engine.KindMerge {
			n.merged, n.rewound = r.Target, true
		} else {
			n.parent, n.rewound = r.Target, true
		}
		return
	}
	var saved struct {
		ID, From, Label string
		Root            tree.Digest
	}
	if json.Unmarshal(e.Data, &saved) != nil {
		return
	}
	n := &node{key: e.Workspace, parent: head, root: saved.Root}
	if l.nodes[saved.ID] = n; saved.From != "" {
		// A gateway's sandbox that begins with a copy is a fork without a parent.
		n.founds = head == "" && e.Sandbox != "" && engine.IsCopy(saved.Label, saved.From)
		if n.parent = saved.From; saved.Label != engine.LabelForked && !n.founds {
			return // a copy, kept beside this workspace's own
		} else if from := l.nodes[saved.From]; from != nil && head == "" {
			l.forkedFrom[e.Workspace] = from.key
		}
	}
	l.heads[e.Workspace] = saved.ID
}

// family returns a key, its ancestors and all their forks.
func (l lineage) family(key string) []string {
	founder := func(key string) string {
		for range len(l.forkedFrom) {
			if l.forkedFrom[key] == "" {
				break
			}
			key = l.forkedFrom[key]
		}
		return key
	}
	keys := []string{founder(key)}
	for fork := range l.forkedFrom {
		if fork != keys[0] && founder(fork) == keys[0] {
			keys = append(keys, fork)
		}
	}
	return keys
}

// vertex is a checkpoint as it is drawn.
type vertex struct {
	ID     string    `json:"id"`
	Key    string    `json:"key"`
	Parent string    `json:"parent,omitempty"`
	Merged string    `json:"merged,omitempty"`
	Time   time.Time `json:"time"`
	Label  string    `json:"label"`
	Auto   bool      `json:"auto,omitempty"`
	// Head says that it is the latest of its key.
	Head    bool  `json:"head,omitempty"`
	Rewound bool  `json:"rewound,omitempty"`
	Step    *row  `json:"step,omitempty"`
	Files   int64 `json:"files"`
	Bytes   int64 `json:"bytes"`
	// Sessions counts those whose memory it took.
	Sessions int  `json:"sessions,omitempty"`
	Durable  bool `json:"durable,omitempty"`
	Damaged  bool `json:"damaged,omitempty"`
}

type graphReply struct {
	Nodes []*vertex `json:"nodes"` // oldest first
	Older int       `json:"older"`
}

// graph draws a subject's family. It leaves out each automatic checkpoint that only repeats the one before it.
func (in *Inspector) graph(r *http.Request) (any, error) {
	s, err := in.subject(r.Context(), r.URL.Query().Get("subject"))
	if err != nil {
		return nil, err
	}
	var reply graphReply
	err = in.read(r.Context(), func(x *index) error {
		var stored []checkpoint.Checkpoint
		for _, key := range x.family(s.Key) {
			list, err := in.Engine.StoredIn(key)
			if err != nil {
				return err
			}
			stored = append(stored, list...)
		}
		slices.SortStableFunc(stored, func(a, b checkpoint.Checkpoint) int { return a.Time.Compare(b.Time) })
		reply.Nodes = x.draw(stored)
		return nil
	})
	reply.Older = max(0, len(reply.Nodes)-maxNodes)
	reply.Nodes = reply.Nodes[reply.Older:]
	return reply, err
}

func (x *index) draw(stored []checkpoint.Checkpoint) []*vertex {
	list, drawn := []*vertex{}, map[string]*vertex{}
	// nearest returns the checkpoint itself if it is drawn, or else its first ancestor that is.
	nearest := func(id string) string {
		for tries := len(x.nodes); drawn[id] == nil; tries-- {
			if x.nodes[id] == nil || tries == 0 {
				return ""
			}
			id = x.nodes[id].parent
		}
		return id
	}
	previous := map[string]string{} // by key
	for _, cp := range stored {
		v := &vertex{ID: cp.ID, Key: cp.Workspace, Time: cp.Time, Label: cp.Label, Auto: cp.Auto, Files: cp.Files, Bytes: cp.Bytes, Damaged: cp.Damaged}
		if cp.Beside != nil {
			v.Sessions, v.Durable = len(cp.Beside.Sessions), cp.Beside.Durable
		}
		if n := x.nodes[cp.ID]; n == nil { // older than the events that are read
			v.Parent = previous[cp.Workspace]
		} else {
			v.Parent, v.Merged, v.Rewound = nearest(n.parent), nearest(n.merged), n.rewound
			if parent := x.nodes[v.Parent]; cp.Auto && !n.rewound && !n.founds && parent != nil && (parent.root == n.root || cp.Label == engine.LabelForked) {
				continue
			}
			if i, ok := x.find(n.step); ok {
				v.Step = x.rows[i]
			}
		}
		list, drawn[v.ID], previous[v.Key] = append(list, v), v, v.ID
	}
	for key := range previous {
		if head := drawn[nearest(x.heads[key])]; head != nil && head.Key == key {
			head.Head = true
		}
	}
	return list
}
