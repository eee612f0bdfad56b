package snapshot

import (
	"cmp"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// mark is a name that has to be looked at again. If it is a folder both now and
// in the base, only the marked names in it have.
type mark struct {
	below map[string]*mark
	whole bool         // it may be another folder, so nothing in it is known
	base  []tree.Entry // its listing in the base, once a scan has asked
}

// marks is what may have changed since a save began.
type marks struct {
	top    *mark // nil if nothing
	count  int
	lost   string    // why they are incomplete, if they are
	latest time.Time // of the last change
}

func (m *marks) any() bool { return m.top != nil || m.lost != "" }

// add marks a path, and with it the folders above, whose times may have moved.
func (m *marks) add(path string, whole bool) {
	if m.lost != "" {
		return
	}
	if m.top == nil {
		m.top = new(mark)
	}
	if path == "." {
		return
	}
	at := m.top
	for name := range strings.SplitSeq(path, "/") {
		next := at.below[name]
		if next == nil {
			if at.below == nil {
				at.below = map[string]*mark{}
			}
			next = new(mark)
			at.below[name] = next
			m.count++
		}
		if at = next; at.whole {
			return
		}
	}
	if whole {
		at.whole, at.below = true, nil
	}
}

// changed marks a path whose status differs from its stamp.
func (m *marks) changed(path string, st *status) {
	m.add(path, false)
	if when := time.Unix(0, st.ctime); when.After(m.latest) {
		m.latest = when
	}
}

func (m *marks) lose(why string) { m.top, m.lost = nil, cmp.Or(m.lost, why) }

// paths is a set of paths that stands for all that is below them too.
type paths map[string]bool

func (set paths) covers(path string) bool {
	for ; path != "." && len(set) > 0; path, _ = splitPath(path) {
		if set[path] {
			return true
		}
	}
	return false
}
