package snapshot

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// amendment is the state of a scan that looks only at marked names, and takes
// the rest from the base.
type amendment struct {
	kept        summary // of the base, less what is looked at again
	replaced    paths   // those of which the base no longer counts
	lostFolders bool    // some of them were folders
	grouped     bool    // some of them were hard links

	mu    sync.Mutex       // guards unmet
	unmet map[inode]uint64 // for each inode with several names, how many the walk has not met
}

// meet counts one name of an inode that has several.
func (a *amendment) meet(st *status) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.unmet[st.inode] = cmp.Or(a.unmet[st.inode], st.names) - 1; a.unmet[st.inode] == 0 {
		delete(a.unmet, st.inode)
	}
}

// amend is walk for the marked names alone. It also returns why a full scan is
// needed after all, if one is.
func (sc *scan) amend(ctx context.Context, from *ledger, marked *mark) (top *folder, full string, err error) {
	if err := sc.fetchBase(ctx, marked); err != nil {
		return nil, "", err
	}
	a := &amendment{
		kept:     summary{files: from.Files, folders: from.Folders, bytes: from.Bytes},
		replaced: paths{}, unmet: map[inode]uint64{},
	}
	sc.amendment = a
	if top, err = sc.walk(ctx, marked); fault.Is(err, fault.TooLarge) {
		return nil, wire.FullLimits, nil // a refusal names the largest folders of all
	} else if err != nil {
		return nil, "", err
	}
	if err := sc.retract(ctx, top); err != nil {
		return nil, "", err
	}
	for _, s := range from.Skipped {
		if !a.replaced.covers(string(s.Path)) {
			a.kept.skipped = append(a.kept.skipped, s)
		}
	}

	b := &sc.budget
	b.bytes.Add(min(from.allocated, a.kept.bytes))
	switch {
	case a.grouped || len(a.unmet) > 0:
		// A change to one name changes the others, and nothing says where they are.
		return nil, wire.FullLinks, nil
	case exceeds(max(a.kept.files+b.files.Load(), a.kept.folders+b.folders.Load()), b.maxFiles), exceeds(b.bytes.Load(), b.maxBytes):
		return nil, wire.FullLimits, nil
	}
	return top, "", nil
}

// fetchBase gives each folder that has marked names its listing in the base.
func (sc *scan) fetchBase(ctx context.Context, top *mark) error {
	folders, marked := []string{"."}, []*mark{top}
	for i := 0; i < len(marked); i++ {
		for name, m := range marked[i].below {
			if len(m.below) > 0 {
				folders, marked = append(folders, tree.Join(folders[i], name)), append(marked, m)
			}
		}
	}
	return sc.host.listings(ctx, folders, func(i int, listing []tree.Entry) { marked[i].base = listing })
}

// items returns the marked names, each as the base has it.
func (m *mark) items() []item {
	items := make([]item, len(m.below))
	for i, name := range slices.Sorted(maps.Keys(m.below)) {
		if items[i].Name = name; tree.Find(m.base, name) != nil {
			items[i].Entry = *tree.Find(m.base, name)
		}
	}
	return items
}

// inner returns the marks for a subfolder, or nil if all of it must be looked at.
func (m *mark) inner(was *tree.Entry) *mark {
	if m == nil || was.Kind != tree.Dir || m.below[was.Name].whole {
		return nil
	}
	return m.below[was.Name]
}

// merge returns the items of the marked names together with the base's others.
func (m *mark) merge(items []item) []item {
	all := make([]item, 0, len(items)+len(m.base))
	for _, e := range m.base {
		for len(items) > 0 && items[0].Name < e.Name {
			all, items = append(all, items[0]), items[1:]
		}
		if m.below[e.Name] == nil {
			all = append(all, item{Entry: e})
		}
	}
	return append(all, items...)
}

// retract takes out of the base's counts all that the walk has counted afresh or found gone.
func (sc *scan) retract(ctx context.Context, top *folder) error {
	a := sc.amendment
	var gone []string // folders
	uncount := func(dir string, e *tree.Entry) {
		a.kept.count(e, -1)
		a.grouped = a.grouped || e.Group != ""
		if e.Kind == tree.Dir {
			gone = append(gone, tree.Join(dir, e.Name))
		}
	}
	for f := range top.all() {
		if !f.amended() {
			continue
		}
		amended := map[string]bool{}
		for _, sub := range f.subs {
			amended[sub.was.Name] = sub.amended()
		}
		for name := range f.marked.below {
			if amended[name] {
				a.kept.folders--
				continue
			}
			a.replaced[tree.Join(f.path, name)] = true
			if e := tree.Find(f.marked.base, name); e != nil {
				uncount(f.path, e)
			}
		}
	}
	for a.lostFolders = len(gone) > 0; len(gone) > 0 && !a.grouped; {
		level := gone
		gone = nil
		err := sc.host.listings(ctx, level, func(i int, listing []tree.Entry) {
			for k := range listing {
				uncount(level[i], &listing[k])
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}
