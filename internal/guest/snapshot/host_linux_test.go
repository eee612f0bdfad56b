package snapshot

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/rewind"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// host is the other end of a real connection, with a store in memory.
type host struct {
	*files
	guest   *Workspace
	conn    *wire.Conn
	params  wire.ScanParams
	objects map[tree.Digest][]byte
	cache   []byte
	base    *saved // the last scan that kept the journal
	asked   int    // for this many listings

	disposable bool
}

func newHost(t testing.TB) *host { return newHostAt(t, t.TempDir()) }

func newHostAt(t testing.TB, dir string) *host {
	h := &host{files: newFiles(t, dir), guest: New(dir), objects: map[tree.Digest][]byte{}}
	handlers := wire.Handlers{}
	wire.Scan.Handle(handlers, h.guest.Scan)
	wire.Apply.Handle(handlers, h.guest.Apply)
	wire.Settle.Handle(handlers, h.guest.Settle)
	handlers.HandleIfSaved(h.guest.Differs)
	t.Cleanup(h.guest.Close)
	h.conn = connect(t, handlers)
	return h
}

func connect(t testing.TB, handlers wire.Handlers) *wire.Conn {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	expect.OK(t, err)
	var ends [2]net.Conn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "wire")
		ends[i], err = net.FileConn(file)
		expect.OK(t, err)
		expect.OK(t, file.Close())
	}
	go func() { _ = handlers.Serve(ends[0]) }()
	conn, err := wire.Dial(ends[1])
	expect.OK(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// saved is the outcome of one scan.
type saved struct {
	wire.ScanResult
	params   wire.ScanParams
	root     *tree.Entry
	sent     map[tree.Digest]int // the size of each object
	newCache []byte
}

func (s *saved) sentBytes() (total int) {
	for _, size := range s.sent {
		total += size
	}
	return total
}

func (h *host) tryScan(cache []byte) (*saved, error) { return h.tryScanWith(h.params, cache) }

func (h *host) tryScanWith(p wire.ScanParams, cache []byte) (*saved, error) {
	call, err := wire.Scan.Start(h.t.Context(), h.conn, p)
	expect.OK(h.t, err)
	defer call.Close()
	expect.OK(h.t, call.Stream.SendPieces(wire.Cache, cache))
	expect.OK(h.t, call.Send(wire.End, nil))
	s := &saved{params: p, sent: map[tree.Digest]int{}}
	s.ScanResult, err = call.Wait(func(kind wire.Kind, data []byte) error {
		switch kind {
		case wire.Object:
			digest := tree.Sum(data)
			if _, twice := s.sent[digest]; twice {
				return fmt.Errorf("object %s was sent twice", digest)
			}
			s.sent[digest], h.objects[digest] = len(data), bytes.Clone(data)
		case wire.Cache:
			s.newCache = append(s.newCache, data...)
		case wire.Ask:
			return h.answer(call.Stream, data)
		case wire.Progress:
		default:
			return wire.Unexpected(kind)
		}
		return nil
	})
	if err == nil {
		s.root, err = h.load().Root(s.Root)
	}
	return s, err
}

// scan saves the workspace, with the cache of the scans before.
func (h *host) scan() *saved {
	h.t.Helper()
	s, err := h.tryScan(h.cache)
	expect.OK(h.t, err)
	if s.newCache != nil {
		h.cache = s.newCache
	}
	return s
}

// settle waits until the next scan will trust what has been written so far.
func settle() { time.Sleep(fineMargin + 2*time.Millisecond) }

// rescan is scan, checked against one that has no cache to mislead it.
func (h *host) rescan() *saved {
	h.t.Helper()
	cached := h.scan()
	h.requireStored(cached.root)
	fresh, err := h.tryScan(nil)
	expect.OK(h.t, err)
	if got, want := fmt.Sprint(cached.ScanResult), fmt.Sprint(fresh.ScanResult); got != want {
		h.t.Fatalf("with the cache: %s\nwithout it:     %s\ndiffering in %q", got, want, h.changed(cached, fresh))
	}
	return cached
}

// requireStored fails unless the host has every object below e.
func (h *host) requireStored(e *tree.Entry) {
	h.t.Helper()
	for _, x := range e.Extents {
		if !x.Digest.IsZero() && int64(len(h.objects[x.Digest])) != x.Size {
			h.t.Fatalf("a chunk of %q was never sent", e.Name)
		}
	}
	children, err := h.load().Children(e)
	expect.OK(h.t, err)
	for i := range children {
		h.requireStored(&children[i])
	}
}

func (h *host) load() tree.Loader {
	return func(digest tree.Digest) ([]tree.Entry, error) {
		data, ok := h.objects[digest]
		if !ok {
			return nil, fmt.Errorf("listing %s was never sent", digest)
		}
		return tree.DecodeListing(data)
	}
}

func (h *host) entry(s *saved, path string) *tree.Entry {
	h.t.Helper()
	e, err := h.load().Lookup(s.root, path)
	expect.OK(h.t, err)
	return e
}

// changed returns the paths that a user would say differ.
func (h *host) changed(from, to *saved) (paths []string) {
	changes, err := h.load().Diff(from.root, to.root)
	expect.OK(h.t, err)
	for _, c := range tree.VisibleOnly(changes) {
		paths = append(paths, c.Path)
	}
	return paths
}

func (h *host) plan(base, target, present *saved, opts rewind.Options) *rewind.Plan {
	h.t.Helper()
	plan, err := rewind.New(h.load(), base.root, target.root, present.root, opts)
	expect.OK(h.t, err)
	return plan
}

// stepsTo saves the present and plans the way from there to target.
func (h *host) stepsTo(target *saved) []tree.Step {
	h.t.Helper()
	present := h.scan()
	return h.plan(present, target, present, rewind.Options{}).Steps
}

// apply sends all of the steps before it reads anything.
func (h *host) apply(steps []tree.Step) error {
	call, err := wire.Apply.Start(h.t.Context(), h.conn, wire.ApplyParams{Steps: len(steps), Disposable: h.disposable})
	expect.OK(h.t, err)
	defer call.Close()
	for _, s := range steps {
		expect.OK(h.t, call.Stream.Queue(wire.Step, s.Append(nil)))
		if s.Op != tree.OpCreate {
			continue
		}
		for _, x := range s.New.Extents {
			if !x.Digest.IsZero() {
				expect.OK(h.t, call.Stream.Queue(wire.Object, h.objects[x.Digest]))
			}
		}
	}
	expect.OK(h.t, call.Send(wire.End, nil))
	_, err = call.Wait(nil)
	return err
}

func (h *host) restore(target *saved) {
	h.t.Helper()
	expect.OK(h.t, h.apply(h.stepsTo(target)))
}
