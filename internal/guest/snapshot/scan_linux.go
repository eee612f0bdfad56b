package snapshot

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Scan serves wire.Scan. It first looks at every name, so that a workspace over
// the limits is refused before any file is read; then reads the files that the
// cache does not vouch for; then builds the listings, innermost first.
func (w *Workspace) Scan(p wire.ScanParams, s *wire.Stream) (wire.ScanResult, error) {
	previous, err := receiveCache(s)
	if err != nil {
		return wire.ScanResult{}, err
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	go func() {
		// The host has nothing more to say, so this returns when it hangs up.
		kind, _, err := s.Receive()
		if err == nil {
			err = wire.Unexpected(kind)
		}
		cancel(fmt.Errorf("the host abandoned the scan: %w", err))
	}()

	// A write to a host that has hung up can block for good. The caller must not
	// wait for that: it has paused the sandbox until Scan returns.
	var result wire.ScanResult
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = w.scan(ctx, p, s, previous)
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return wire.ScanResult{}, context.Cause(ctx)
	}
}

// scan is the state that the phases of one Scan share.
type scan struct {
	root    int // the workspace's descriptor
	started time.Time
	filter  filter
	budget  budget
	cache   cache
	out     outbox
}

func (w *Workspace) scan(ctx context.Context, p wire.ScanParams, s *wire.Stream, previous []byte) (wire.ScanResult, error) {
	root, err := w.open()
	if err != nil {
		return wire.ScanResult{}, err
	}
	defer release(root)
	sc := &scan{
		root:    root,
		started: time.Now(),
		filter:  newFilter(p),
		budget:  budget{maxFiles: int64(p.MaxFiles), maxBytes: int64(p.MaxSize)},
		out:     outbox{stream: s, sent: map[tree.Digest]struct{}{}},
	}
	complete := len(p.Only) == 0
	if complete {
		sc.cache = decodeCache(previous)
	}

	top, err := sc.walk(ctx)
	if err != nil {
		return wire.ScanResult{}, err
	}
	effort, err := sc.readFiles(ctx, top)
	if err != nil {
		return wire.ScanResult{}, err
	}
	groupLinks(top)
	result, next, err := sc.seal(top)
	if err == nil && complete && next.worthSending(len(previous), effort) {
		err = next.send(s)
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
