package files

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Bounds on one page of a listing.
const (
	defaultEntries = 10_000
	maxEntries     = 100_000
	maxNameBytes   = 6 << 20
)

// Stat serves fs.stat.
func (f *Files) Stat(in wire.StatParams, _ *wire.Stream) (out wire.FileEntry, err error) {
	if err := f.keepWithin(in.Within, in.Path, !in.NoFollow); err != nil {
		return out, err
	}
	defer f.report(&err, "look at", in.Path)
	p, err := f.locate(in.Path, !in.NoFollow)
	if err != nil {
		return out, err
	}
	defer p.close()
	st, err := p.stat()
	if err != nil {
		return out, err
	}
	return f.entry(p, &st), nil
}

func (f *Files) entry(p place, st *unix.Stat_t) wire.FileEntry {
	const lastSecond = 253402300799 // of the year 9999, where RFC 3339 ends
	sec, nsec := st.Mtim.Unix()
	e := wire.FileEntry{
		Name: wire.Text(path.Base(p.path)), Path: wire.Text(f.short(p.path)),
		IsDir: format(st) == unix.S_IFDIR, Kind: kindOf(st), Size: st.Size, Mode: st.Mode &^ unix.S_IFMT,
		Modified: time.Unix(min(max(sec, -lastSecond/8), lastSecond), nsec).UTC(), Denied: f.hidden(p.path),
	}
	if format(st) == unix.S_IFLNK {
		target, _ := readLink(p.dir, p.name) // it may have gone
		e.Target = wire.Text(target)
	}
	return e
}

// listing collects one page.
type listing struct {
	*Files
	wire.ListParams
	page      wire.ListResult
	after     string // the resolved path up to which earlier pages went
	nameBytes int
}

// List serves fs.list.
func (f *Files) List(in wire.ListParams, s *wire.Stream) (out wire.ListResult, err error) {
	in.Path, in.Limit = cmp.Or(in.Path, "."), cmp.Or(in.Limit, defaultEntries)
	if err := f.KeepWithin(in.Within, in.Path); err != nil {
		return out, err
	}
	defer f.report(&err, "list", in.Path)
	if in.Limit < 0 || in.Limit > maxEntries {
		return out, fault.New(fault.Invalid, "the limit must be from 1 to %d", maxEntries).
			WithHint("for more, list again with after set to the last entry's path")
	}
	if !doublestar.ValidatePattern(in.Pattern) {
		return out, fault.New(fault.Invalid, "the pattern %q is malformed", in.Pattern).WithHint(`close its brackets, or escape them with \`)
	}
	l := &listing{Files: f, ListParams: in, page: wire.ListResult{Entries: []wire.FileEntry{}}}
	if in.After != "" {
		if l.after, err = f.absolute(in.After); err != nil {
			return out, err
		}
		l.after = path.Clean(l.after)
	}
	p, err := f.locate(in.Path, true)
	if err != nil {
		return out, err
	}
	defer p.close()
	w := walker{Files: f, yield: s.Yield, visit: l.visit, locked: l.locked}
	if err = w.walk(p, "."); errors.Is(err, fs.SkipAll) {
		l.page.Truncated, err = true, nil
	}
	return l.page, err
}

func (l *listing) visit(n *node) error {
	start := n.rel == "."
	if start && format(&n.st) != unix.S_IFDIR {
		return wrongKind(&n.st, unix.S_IFDIR)
	}
	seen := l.after != "" && slices.Compare(strings.Split(n.path, "/"), strings.Split(l.after, "/")) <= 0
	if !seen && (l.Recursive || !start) && l.matches(n) {
		if len(l.page.Entries) == l.Limit || l.nameBytes > maxNameBytes {
			return fs.SkipAll
		}
		e := l.entry(n.place, &n.st)
		l.page.Entries, l.nameBytes = append(l.page.Entries, e), l.nameBytes+len(e.Name)+len(e.Path)+len(e.Target)
	}
	if !start && (!l.Recursive || seen && !policy.Within(n.path, l.after)) {
		return fs.SkipDir
	}
	return nil
}

func (l *listing) matches(n *node) bool {
	if strings.Contains(l.Pattern, "/") {
		return doublestar.MatchUnvalidated(l.Pattern, n.rel)
	}
	return l.Pattern == "" || doublestar.MatchUnvalidated(l.Pattern, path.Base(n.path))
}

func (l *listing) locked(n *node) {
	if last := len(l.page.Entries) - 1; last >= 0 && string(l.page.Entries[last].Path) == l.short(n.path) {
		l.page.Entries[last].Denied = true
	}
}
