package checkpoint

import (
	"bytes"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/guest/snapshot"
	"github.com/redoubt-sandbox/redoubt/internal/rewind"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// files describes a workspace: the contents of each path.
type files map[string]string

// fixture is a store, and a workspace that the real guest serves.
type fixture struct {
	testing.TB
	*Store
	state, workspace string
	conn             *wire.Conn
}

func wantCode(t testing.TB, err error, code fault.Code) {
	t.Helper()
	if !fault.Is(err, code) {
		t.Fatalf("got the error %v, want one of code %s", err, code)
	}
}

func newFixture(t testing.TB) *fixture { return newFixtureIn(t, t.TempDir(), t.TempDir()) }

func newFixtureIn(t testing.TB, state, workspace string) *fixture {
	t.Helper()
	db, err := eventlog.Open(state)
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, db.Close()) })
	store, err := Open(state, db)
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, store.Close()) })

	guest, table := snapshot.New(workspace), wire.Handlers{}
	t.Cleanup(guest.Close)
	wire.Scan.Handle(table, guest.Scan)
	wire.Apply.Handle(table, guest.Apply)
	return &fixture{t, store, state, workspace, serve(t, table)}
}

func serve(t testing.TB, table wire.Handlers) *wire.Conn {
	t.Helper()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	expect.OK(t, err)
	go func() { _ = table.Serve(os.NewFile(uintptr(fds[0]), "guest")) }()
	conn, err := wire.Dial(os.NewFile(uintptr(fds[1]), "host"))
	expect.OK(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// noise returns bytes that do not compress, so that tests can find them in a pack.
func noise(seed byte, n int) string {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}

func (f *fixture) write(contents files) {
	f.Helper()
	for name, data := range contents {
		path := filepath.Join(f.workspace, name)
		expect.OK(f, os.MkdirAll(filepath.Dir(path), 0o755))
		expect.OK(f, os.WriteFile(path, []byte(data), 0o644))
	}
}

// settle waits until the guest will cache the files just written.
func settle() { time.Sleep(30 * time.Millisecond) }

func (f *fixture) remove(name string) {
	f.Helper()
	expect.OK(f, os.RemoveAll(filepath.Join(f.workspace, name)))
}

func (f *fixture) present() files {
	f.Helper()
	found := files{}
	expect.OK(f, filepath.WalkDir(f.workspace, func(path string, d fs.DirEntry, err error) error {
		if err != nil || !d.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		found[path[len(f.workspace)+1:]] = string(data)
		return err
	}))
	return found
}

func (f *fixture) trySave(o SaveOptions) (*Checkpoint, error) {
	o.Workspace = f.workspace
	return f.Save(f.Context(), f.conn, o)
}

func (f *fixture) save() *Checkpoint {
	f.Helper()
	c, err := f.trySave(SaveOptions{})
	expect.OK(f, err)
	return c
}

func (f *fixture) root(c *Checkpoint) *tree.Entry {
	f.Helper()
	root, err := f.Loader().Root(c.Root)
	expect.OK(f, err)
	return root
}

func (f *fixture) entry(c *Checkpoint, path string) *tree.Entry {
	f.Helper()
	e, err := f.Loader().Lookup(f.root(c), path)
	expect.OK(f, err)
	return e
}

// wantSaved reads a whole checkpoint from the disk, and compares it with want.
func (f *fixture) wantSaved(c *Checkpoint, want files) {
	f.Helper()
	f.listings = listingCache{}
	changes, err := f.Loader().Diff(nil, f.root(c))
	expect.OK(f, err)
	got := files{}
	for _, change := range changes {
		if change.New.Is(tree.File) {
			var data bytes.Buffer
			expect.OK(f, f.WriteFile(&data, change.New))
			got[change.Path] = data.String()
		}
	}
	if !maps.Equal(got, want) {
		f.Fatalf("checkpoint %s has %q, which differ from %q", c.ID, slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
	}
}

func (f *fixture) steps(from, to *Checkpoint) []tree.Step {
	f.Helper()
	plan, err := rewind.New(f.Loader(), f.root(from), f.root(to), f.root(from), rewind.Options{Now: time.Now()})
	expect.OK(f, err)
	return plan.Steps
}

func (f *fixture) drop(list ...*Checkpoint) {
	f.Helper()
	var ids []string
	for _, c := range list {
		ids = append(ids, c.ID)
	}
	expect.OK(f, f.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error { return f.Drop(tx, ids) }))
}

// gc collects, and checks the figures against the disk.
func (f *fixture) gc() Collected {
	f.Helper()
	before := f.diskUse()
	done, err := f.Collect(f.Context())
	expect.OK(f, err)
	if after := f.diskUse(); done.BytesKept != after || done.BytesFreed != before-after {
		f.Fatalf("got %+v, but the packs went from %d bytes to %d", done, before, after)
	}
	return done
}

func (f *fixture) fsck() *Report {
	f.Helper()
	report, err := f.Check(f.Context())
	expect.OK(f, err)
	return report
}

func (f *fixture) wantSound() {
	f.Helper()
	if report := f.fsck(); len(report.Problems) > 0 {
		f.Fatalf("got the problems %+v", report.Problems)
	}
}

// wantEmpty checks that failed saves have left nothing at all.
func (f *fixture) wantEmpty() {
	f.Helper()
	inv, err := f.takeInventory()
	expect.OK(f, err)
	left := append(f.list(packsDir), f.list(cachesDir)...)
	if len(inv.checkpoints)+len(inv.objects)+len(inv.packs)+len(left)+len(f.events()) > 0 {
		f.Fatalf("the store has the rows %+v, the files %q and the events %q", inv, left, f.events())
	}
}

func (f *fixture) list(dir string) []string {
	f.Helper()
	paths, err := filepath.Glob(f.path(dir, "*"))
	expect.OK(f, err)
	return paths
}

func (f *fixture) diskUse() (size int64) {
	f.Helper()
	for _, path := range f.list(packsDir) {
		info, err := os.Stat(path)
		expect.OK(f, err)
		size += info.Size()
	}
	return size
}

func (f *fixture) events() (types []string) {
	f.Helper()
	events, err := f.db.Events(eventlog.Filter{})
	expect.OK(f, err)
	for _, e := range events {
		types = append(types, e.Type)
	}
	return types
}

func (f *fixture) where(d tree.Digest) location {
	f.Helper()
	objects := []object{{digest: d}}
	expect.OK(f, f.locate(objects))
	return objects[0].location
}

// flip changes one bit of a stored object. Doing it again puts it right.
func (f *fixture) flip(d tree.Digest) {
	f.Helper()
	l := f.where(d)
	data, err := os.ReadFile(f.packPath(l.pack))
	expect.OK(f, err)
	data[l.start+int64(l.stored/2)] ^= 1
	expect.OK(f, os.WriteFile(f.packPath(l.pack), data, 0o600))
}
