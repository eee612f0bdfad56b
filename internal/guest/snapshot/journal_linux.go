package snapshot

import (
	"cmp"
	"context"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// ledger is all that is remembered of the last scan. The tree stays with the host.
type ledger struct {
	wire.Baseline // with every skipped path
	// allocated is no less than what counts towards the limit on size. A listing
	// does not say what a file took, so only a full scan makes it exact again.
	allocated int64
}

// journal knows what may have changed since the last scan that asked for one.
//
// The guest never learns that a checkpoint was committed. It need not: each
// question names the root that the host holds, and any but the ledger's gets the
// answer that anything may have changed.
type journal struct {
	scanning sync.Mutex // held from begin to finish

	mu     sync.Mutex // guards the rest, and what that points to
	saved  *ledger    // nil during a scan, and after one that failed
	marks  marks
	filter filter
	// At most one of these two tells of changes. With neither, blind says why.
	upper    *upper
	notifier *notifier
	blind    string
}

// Overlay says that the workspace is an overlay, mounted with userxattr, whose
// lower layers hold the checkpoint with that root. The journal then goes by the
// upper folder, whose descriptor it keeps. Call it before serving.
func (w *Workspace) Overlay(upperFolder int, lower tree.Digest) {
	w.journal.upper = &upper{fd: upperFolder, lower: lower, volumes: volumes{}}
}

// Close gives up the journal's inotify instance.
func (w *Workspace) Close() {
	w.journal.mu.Lock()
	defer w.journal.mu.Unlock()
	w.journal.goBlind(wire.FullNoBase)
}

func (j *journal) distrust(why string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.marks.lose(why)
}

func (j *journal) goBlind(why string) {
	if j.notifier != nil {
		j.notifier.stop()
		j.notifier, j.blind = nil, why
		j.marks.lose(why)
	}
}

// collect brings the marks up to date. Only a scan, which is about to read what
// they name, may renew the stamps by which some changes are told.
func (j *journal) collect(renew bool) {
	switch {
	case j.upper != nil:
		j.upper.collect(j, renew)
	case j.notifier != nil:
		j.notifier.collect(renew)
	default:
		j.marks.lose(cmp.Or(j.blind, wire.FullNoBase))
	}
}

// begin empties the journal for a scan. It returns the last scan's ledger and the
// marks since, unless those say that they are lost.
func (w *Workspace) begin(root int, p *wire.ScanParams) (*ledger, marks) {
	j := &w.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	// What has failed once is tried again only for a scan that has no base anyway.
	if j.upper == nil && j.notifier == nil && (p.Base == nil || j.blind == "") {
		j.notifier, j.blind = w.newNotifier(root)
		j.saved = nil
	}
	from := j.saved
	if from != nil && (p.Base == nil || p.Base.Root != from.Root) {
		from = nil
	}
	rescoped := from == nil || !slices.Equal(from.Hidden, p.Hidden) || !slices.Equal(from.Exclude, p.Exclude)
	if rescoped {
		if j.upper != nil {
			from = j.upper.restart(j, from, p.Base)
		}
		j.filter = newFilter(*p)
	}
	j.collect(true)
	changes := j.marks
	j.saved, j.marks = nil, marks{}

	switch {
	case from == nil:
		changes.lose(wire.FullNoBase)
	case !slices.Equal(from.Exclude, p.Exclude):
		changes.lose(wire.FullScope)
	default:
		changes.add(".", false)
		if rescoped {
			for _, name := range slices.Concat(from.Hidden, p.Hidden) {
				if name = path.Clean(name); isBelow(name) {
					changes.add(name, true)
				}
			}
		}
		for _, s := range from.Skipped {
			if s.Why == tree.WhyUnreadable { // a lease or a missing key goes with no event
				changes.add(string(s.Path), false)
			}
		}
	}
	return from, changes
}

// watch has the journal follow a folder that a scan is about to list.
func (j *journal) watch(path string, fd int) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.notifier == nil {
		return nil
	}
	return j.notifier.watch(path, fd)
}

// finish records a scan that succeeded.
func (j *journal) finish(sc *scan, saved *ledger) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.saved = saved
	if sc.otherDevice.Load() {
		j.goBlind(wire.FullUnreported)
	}
	if j.notifier != nil {
		j.notifier.prune(sc.amendment)
	}
}

// Differs reports whether the workspace may differ from the checkpoint with that root.
func (w *Workspace) Differs(root tree.Digest) bool {
	j := &w.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.saved == nil || j.saved.Root != root || j.marks.any() {
		return true
	}
	j.collect(false)
	return j.marks.any()
}

// Changed serves wire.Changed.
func (w *Workspace) Changed(p wire.ChangedParams, _ *wire.Stream) (bool, error) {
	return w.Differs(p.Root), nil
}

// Settle serves wire.Settle.
func (w *Workspace) Settle(p wire.SettleParams, s *wire.Stream) (none struct{}, _ error) {
	if p.Quiet < time.Millisecond {
		return none, fault.New(fault.Invalid, "a quiet time of %v is too short", p.Quiet).WithHint("give a millisecond or more")
	}
	tick := time.NewTicker(p.Quiet / 2)
	defer tick.Stop()
	for clean := time.Now(); ; {
		select {
		case <-s.Context().Done():
			return none, context.Cause(s.Context())
		case <-tick.C:
		}
		if !w.Differs(p.Root) {
			clean = time.Now()
		} else if w.journal.quietFor(p.Quiet) || time.Since(clean) >= p.Most {
			return none, nil
		}
	}
}

func (j *journal) quietFor(d time.Duration) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.collect(false)
	return (j.upper != nil || j.notifier != nil) && time.Since(j.marks.latest) >= d
}
