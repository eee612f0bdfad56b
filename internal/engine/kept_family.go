package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/flat"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/wholefile"
)

// A kept family's folder is in scratch/ as any other's. Each member's run names it, and
// no sweep takes it while one of those lives. One host at a time has the whole family.

const (
	rollFile = "roll"
	// sweepPatience is how long a sweep may hold a family's folder, to see whether it lives.
	sweepPatience = 2 * time.Second
)

// kindred is an engine's kept families that have forks.
type kindred struct {
	loading sync.Mutex
	byName  sync.Map // of their folders
}

// roll is what a kept family writes down of itself.
type roll struct {
	Cloudpickle *string
	Forks       []rolled // those that are closed first, oldest first
}

type rolled struct {
	ID          string
	Run, Parent int64
	First, Last *checkpoint.Checkpoint
	Merged      []string
	// Forgotten is set for one that is there only as another's ancestor.
	Forgotten bool
	Under     struct {
		Dir      string
		Holds    *checkpoint.Checkpoint
		Excluded []string
	}
}

// makeKept is for a new family. Those that are kept share their engine's store, and so its caches.
func (e *Engine) makeKept(f *family) error {
	err := e.openStore()
	f.store, f.kindred, f.byRun = e.store, e.kindred, map[int64]*Sandbox{}
	return err
}

func (f *family) name() string { return filepath.Base(f.folder.Path) }

// enrol makes a kept sandbox's run name the family, which has a folder.
func (f *family) enrol(s *Sandbox) error {
	if f.kindred == nil {
		return nil
	}
	f.kindred.byName.Store(f.name(), f)
	f.mu.Lock()
	f.byRun[s.record.id] = s
	f.mu.Unlock()
	return s.engine.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error {
		return tx.Exec(`UPDATE changes SET detail = json_set(detail, '$.family', ?) WHERE id = ?`, f.name(), s.record.id)
	})
}

// liveMembers returns the runs of the kept family with that folder.
func (e *Engine) liveMembers(folder *lease.Folder) ([]*change, error) {
	runs, err := e.changes(isOpen+` AND detail ->> 'family' = ?`, filepath.Base(folder.Path))
	return slices.DeleteFunc(runs, func(c *change) bool { return !e.lives(string(c.Guest)) }), err
}

// inhabited reports whether a folder in scratch/ is such a family's. In doubt it says yes.
func (e *Engine) inhabited(folder *lease.Folder) bool {
	runs, err := e.liveMembers(folder)
	return err != nil || len(runs) > 0
}

// write needs mu.
func (f *family) write() error {
	if f.kindred == nil {
		return nil
	}
	all, seen := roll{Cloudpickle: f.cloudpickle.Load()}, map[*relative]bool{}
	queue := slices.AppendSeq(slices.Clone(f.departed), maps.Values(f.relatives))
	for i := 0; i < len(queue); i++ {
		r := queue[i]
		if seen[r] {
			continue
		}
		seen[r] = true
		one := rolled{ID: r.id, Run: r.run, First: r.first, Last: r.last, Merged: r.merged, Forgotten: f.relatives[r.id] != r}
		if r.parent != nil {
			one.Parent, queue = r.parent.run, append(queue, r.parent)
		}
		if l := r.under; l != nil && r.last == nil {
			one.Under.Dir, one.Under.Holds, one.Under.Excluded = l.dir, l.holds, l.excluded
		}
		all.Forks = append(all.Forks, one)
	}
	return wholefile.ReplaceUnsynced(filepath.Join(f.folder.Path, rollFile), flat.Encode(&all))
}

// rejoinFamily counts one more member of the family with that name, which is empty if it has had no fork.
func (e *Engine) rejoinFamily(from *origin, name string) (*family, error) {
	e.kindred.loading.Lock()
	defer e.kindred.loading.Unlock()
	known, _ := e.kindred.byName.Load(name)
	if f, ok := known.(*family); ok {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.members > 0 {
			f.members++
			return f, nil
		}
	}
	f := &family{members: 1, workspace: from.Workspace, lasting: from.Lasting}
	err := e.makeKept(f)
	if err != nil || name == "" {
		return f, err
	}
	if f.folder, err = lease.Claim(filepath.Join(e.scratches(), name), sweepPatience); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, fault.New(fault.Conflict, "another gateway has its parent or one of its forks").WithHint("use that one, or stop it")
	} else if err != nil {
		return nil, err
	}
	if err := f.read(e); err != nil {
		f.folder.Release()
		return nil, fmt.Errorf("find its family: %w", err)
	}
	e.kindred.byName.Store(name, f)
	return f, nil
}

// read is the other half of write. The next fork gets a new layer.
func (f *family) read(e *Engine) error {
	var all roll
	if data, err := os.ReadFile(filepath.Join(f.folder.Path, rollFile)); err == nil {
		if err := flat.Decode(data, &all); err != nil {
			return driver.OtherRelease(err)
		}
	} else if !errors.Is(err, fs.ErrNotExist) { // its first fork may never have opened
		return err
	}
	live, err := e.liveMembers(f.folder)
	if err != nil {
		return err
	}
	f.cloudpickle.Store(all.Cloudpickle)
	f.relatives = map[string]*relative{}
	byRun, layers := map[int64]*relative{}, map[string]*layer{}
	var dead []*relative
	for _, one := range all.Forks {
		r := &relative{id: one.ID, run: one.Run, first: one.First, last: one.Last, merged: one.Merged}
		if byRun[r.run] = r; one.Forgotten {
			continue
		}
		switch f.relatives[r.id] = r; {
		case r.last != nil:
			f.departed = append(f.departed, r)
		case !slices.ContainsFunc(live, func(c *change) bool { return c.id == r.run }):
			dead = append(dead, r)
		case one.Under.Dir != "":
			r.under = cmp.Or(layers[one.Under.Dir], &layer{dir: one.Under.Dir, holds: one.Under.Holds, excluded: one.Under.Excluded})
			layers[r.under.dir] = r.under
			r.under.users.Add(1)
		}
	}
	for _, one := range all.Forks {
		byRun[one.Run].parent = byRun[one.Parent]
	}
	for _, r := range dead {
		if saved, _ := e.store.List(r.first.Workspace); len(saved) > 0 {
			_, _ = f.bury(e, r, &saved[len(saved)-1]) // or it is forgotten
		} else {
			delete(f.relatives, r.id)
		}
	}
	entries, err := os.ReadDir(f.folder.Path)
	for _, entry := range entries {
		if dir := filepath.Join(f.folder.Path, entry.Name()); entry.IsDir() && layers[dir] == nil {
			_ = lease.RemoveAll(dir) // or it goes with the family
		}
	}
	return err
}

// reseat gives a sandbox that is being attached to its place among those that have been.
func (f *family) reseat(s *Sandbox, from *origin) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.byRun[s.record.id], s.ancestors = s, from.Ancestors
	if f.folder != nil && !slices.Contains(s.ancestors, f.key()) {
		s.ancestors = append(s.ancestors, f.key())
	}
	if !from.Forked {
		return nil
	}
	r := f.relatives[s.options.ID]
	if r == nil || r.last != nil {
		return driver.ErrEnded
	}
	r.sandbox, s.relative, s.under = s, r, r.under
	s.host, s.apart = f.byRun[from.Nest], cmp.Or(from.Apart, whyGone)
	for _, run := range from.Elders {
		if s.elder = f.byRun[run]; s.elder != nil {
			s.packages.Follow(s.elder.packages)
			break
		}
	}
	return nil
}
