package snapshot

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// upper marks what has changed in an overlay's upper folder, where every change
// to the overlay lands. It compares stamps, so its time and memory follow what
// differs from the lower layers. The journal's lock guards it.
type upper struct {
	fd      int
	lower   tree.Digest
	top     seen
	volumes volumes
}

// seen is a name in the upper folder, as the last scan found it.
type seen struct {
	stamp
	whiteout bool             // it hides the lower name
	opaque   bool             // it hides what is in the lower folder
	below    map[string]*seen // nil for a name that is not saved
}

// restart forgets all that was seen, so that the whole upper folder is marked. It
// returns the ledger to go by: the one given, or else that of the lower layers.
func (u *upper) restart(j *journal, from *ledger, base *wire.Baseline) *ledger {
	if from != nil {
		u.collect(j, true) // for the names that have left
	} else if base != nil && base.Root == u.lower && base.SkippedTotal == len(base.Skipped) {
		from = &ledger{Baseline: *base, allocated: base.Bytes}
		for _, s := range base.Skipped { // no restore can have put these in the lower layers
			if isBelow(string(s.Path)) {
				j.marks.add(string(s.Path), true)
			}
		}
	}
	u.top = seen{}
	return from
}

func (u *upper) collect(j *journal, renew bool) { u.visit(j, ".", &u.top, renew) }

func (u *upper) visit(j *journal, path string, s *seen, renew bool) {
	now := time.Now()
	st, err := statAt(u.fd, path)
	switch {
	case err != nil: // it has just gone or cannot be reached, and a folder above has changed
		if renew {
			*s = seen{}
			j.marks.add(path, true)
		}
		return
	case s.whiteout && st.format == unix.S_IFCHR: // whiteouts share an inode, so their stamps move
		return
	case !s.vouchesFor(&st):
		if j.marks.changed(path, &st); !renew {
			return
		}
		was := *s
		*s = seen{stamp: stampOf(&st, now), whiteout: st.format == unix.S_IFCHR}
		if st.kind() == tree.File {
			s.stamp = u.volumes.seal(u.fd, path)
		} else if st.kind() == tree.Dir {
			u.list(j, path, s, &was)
		}
	}
	for name, child := range s.below {
		if child != nil {
			u.visit(j, tree.Join(path, name), child, renew)
		}
	}
}

// list finds the names in a folder that has changed.
func (u *upper) list(j *journal, path string, s, was *seen) {
	var names []string
	fd, err := openToRead(u.fd, path, unix.O_DIRECTORY)
	if err == nil {
		defer release(fd)
		names, err = readNames(fd)
	}
	if err != nil {
		if j.marks.add(path, true); !isRefused(err) {
			s.stamp = stamp{}
			j.marks.lose(wire.FullUnreported)
		}
		return
	}
	var value [1]byte
	n, err := unix.Fgetxattr(fd, "user.overlay.opaque", value[:])
	s.opaque = err == nil && n == 1 && value[0] == 'y'
	if s.opaque && !was.opaque || err != nil && !isAny(err, unix.ENODATA) {
		j.marks.add(path, true)
	}

	s.below = make(map[string]*seen, len(names))
	for _, name := range names {
		child := was.below[name]
		if j.filter.whyOmit(path, name) != "" {
			j.marks.add(tree.Join(path, name), false)
		} else if child == nil {
			child = new(seen)
		}
		s.below[name] = child
		delete(was.below, name)
	}
	for name := range was.below {
		j.marks.add(tree.Join(path, name), true)
	}
}

// holds reports whether a file is in the upper folder. A lease on the overlay's
// own file does not tell whether it is mapped, so the stat cache must not vouch for it.
func (u *upper) holds(path string) bool {
	if u == nil {
		return false
	}
	_, err := statAt(u.fd, path)
	return !isGone(err)
}
