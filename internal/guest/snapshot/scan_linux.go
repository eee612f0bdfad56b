package snapshot

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Scan serves wire.Scan. It first looks at every name, so that a workspace over
// the limits is refused before any file is read; then reads the files that the
// cache does not vouch for; then builds the listings, innermost first. With a
// base and a journal, it does the same for just the names that are marked.
func (w *Workspace) Scan(p wire.ScanParams, s *wire.Stream) (wire.ScanResult, error) {
	opening, err := receiveAnswer(s)
	if err != nil {
		return wire.ScanResult{}, fmt.Errorf("receive the stat cache: %w", err)
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	host := &asker{s, make(chan answer)}
	go func() { cancel(fmt.Errorf("the host abandoned the scan: %w", host.listen(ctx))) }()

	// A write to a host that has hung up can block for good. The caller must not
	// wait for that: it has paused the sandbox until Scan returns.
	var result wire.ScanResult
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = w.scan(ctx, &p, host, opening.cache)
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return wire.ScanResult{}, context.Cause(ctx)
	}
}

// scan is the state that the phases of one look at the workspace share.
type scan struct {
	root    int // the workspace's descriptor
	device  uint64
	masks   uint64 // the device of Workspace.Masks, or 0
	started time.Time
	filter  filter
	budget  budget
	cache   cache
	host    *asker
	out     *outbox
	upper   *upper // nil unless the workspace is an overlay

	journal     *journal   // nil unless this scan starts it afresh
	amendment   *amendment // nil in a full scan
	otherDevice atomic.Bool
}

// manyNames is how many a scan may look at before its memory is worth giving back.
const manyNames = 2000

func (w *Workspace) scan(ctx context.Context, p *wire.ScanParams, host *asker, previous []byte) (none wire.ScanResult, _ error) {
	root, err := w.open()
	if err != nil {
		return none, err
	}
	defer release(root)
	st, err := statAt(root, "")
	if err != nil {
		return none, err
	}
	if p.Full && !isLocalDisk(volumes{}.magic(root, st.dev)) && w.journal.upper == nil {
		previous = nil
	}
	var masks status
	if w.Masks != "" {
		if masks, err = statAt(unix.AT_FDCWD, w.Masks); err != nil {
			return none, err
		}
	}
	out := &outbox{stream: host.stream, sent: map[tree.Digest]struct{}{}}
	newScan := func(j *journal) *scan {
		return &scan{
			root: root, device: st.dev, masks: masks.dev, started: time.Now(), filter: newFilter(*p),
			budget: budget{maxFiles: int64(p.MaxFiles), maxBytes: int64(p.MaxSize)},
			host:   host, out: out, upper: w.journal.upper, journal: j,
		}
	}
	if !p.Journal || len(p.Only) > 0 {
		result, err := newScan(nil).full(ctx, previous)
		return abridged(result), err
	}

	w.journal.scanning.Lock()
	defer w.journal.scanning.Unlock()
	from, changes := w.begin(root, p)
	sc, why := newScan(&w.journal), changes.lost
	var top *folder
	if why == "" {
		if top, why, err = sc.amend(ctx, from, changes.top); err != nil {
			return none, err
		}
	}
	if why != "" && p.Base != nil {
		a, err := host.ask(ctx, wire.Asked{Cache: true})
		if err != nil {
			return none, err
		}
		previous = a.cache
	}
	var result wire.ScanResult
	if why == "" {
		result, err = sc.save(ctx, top, 0)
	} else {
		sc = newScan(&w.journal)
		result, err = sc.full(ctx, previous)
	}
	if sc.budget.files.Load()+sc.budget.folders.Load() > manyNames {
		// Left to itself, the runtime of an idle guest would keep it for minutes.
		time.AfterFunc(50*time.Millisecond, debug.FreeOSMemory)
	}
	if err != nil {
		return none, err
	}
	w.journal.finish(sc, &ledger{wire.Baseline{ScanResult: result, Hidden: p.Hidden, Exclude: p.Exclude}, sc.budget.bytes.Load()})
	if p.Base != nil {
		result.Full = why
	}
	return abridged(result), nil
}

func abridged(r wire.ScanResult) wire.ScanResult {
	r.Skipped = r.Skipped[:min(len(r.Skipped), wire.MaxSkipped)]
	return r
}

func (sc *scan) full(ctx context.Context, previous []byte) (wire.ScanResult, error) {
	if len(sc.filter.only) == 0 {
		sc.cache = decodeCache(previous)
	}
	top, err := sc.walk(ctx, nil)
	if err != nil {
		return wire.ScanResult{}, err
	}
	return sc.save(ctx, top, len(previous))
}

// save sends what a walk has found, and a new cache if it has seen enough for one.
func (sc *scan) save(ctx context.Context, top *folder, cacheSize int) (wire.ScanResult, error) {
	effort, err := sc.readFiles(ctx, top)
	if err != nil {
		return wire.ScanResult{}, err
	}
	groupLinks(top)
	result, next, err := sc.seal(top)
	if err == nil && len(sc.filter.only) == 0 && sc.amendment == nil && next.worthSending(cacheSize, effort) {
		err = next.send(sc.out.stream)
	}
	return result, err
}

// outbox sends objects to the host, each at most once.
type outbox struct {
	stream *wire.Stream

	mu   sync.Mutex // guards sent
	sent map[tree.Digest]struct{}
}

// assume notes that the host has the chunks already.
func (o *outbox) assume(extents []tree.Extent) {
	for _, x := range extents {
		o.claim(x.Digest)
	}
}

// send returns the digest of data, and sends data unless the host has it.
func (o *outbox) send(data []byte) (tree.Digest, error) {
	digest := tree.Sum(data)
	if !o.claim(digest) {
		return digest, nil
	}
	return digest, o.stream.Queue(wire.Object, data)
}

func (o *outbox) claim(digest tree.Digest) (first bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, seen := o.sent[digest]
	o.sent[digest] = struct{}{}
	return !seen
}
