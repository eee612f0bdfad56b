package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// guest is one scan by a guest that says whatever a test wants.
type guest struct {
	*wire.Stream
	cache  string // what the host sent
	result wire.ScanResult
}

func fakeGuest(t *testing.T, scan func(*guest) error) *wire.Conn {
	table := wire.Handlers{}
	wire.Scan.Handle(table, func(_ wire.ScanParams, s *wire.Stream) (wire.ScanResult, error) {
		g := &guest{Stream: s}
		for {
			kind, data, err := s.Receive()
			if err != nil || kind == wire.End {
				break
			}
			g.cache += string(data)
		}
		err := scan(g)
		return g.result, err
	})
	return serve(t, table)
}

func (g *guest) put(data []byte) tree.Digest {
	_ = g.Queue(wire.Object, data)
	return tree.Sum(data)
}

func (g *guest) dir(name string, entries ...tree.Entry) tree.Entry {
	return dirOf(name, g.put(tree.AppendListing(nil, entries)))
}

func (g *guest) file(name, data string) tree.Entry {
	g.put([]byte(data))
	return unsent(name, data)
}

func (g *guest) root(entries ...tree.Entry) error {
	g.result.Root = g.dir("", g.dir(tree.RootName, entries...)).Listing
	return nil
}

func dirOf(name string, listing tree.Digest) tree.Entry {
	return tree.Entry{Name: name, Kind: tree.Dir, Listing: listing}
}

func unsent(name, data string) tree.Entry {
	return tree.Entry{Name: name, Kind: tree.File, Extents: []tree.Extent{{Digest: tree.Sum([]byte(data)), Size: int64(len(data))}}}
}

func (g *guest) flood(kind wire.Kind, size int) (err error) {
	for data := make([]byte, size); err == nil; {
		err = g.Queue(kind, data)
	}
	return err
}

// many returns a folder with so many copies of an entry.
func (g *guest) many(n int, e tree.Entry) tree.Entry {
	var copies []tree.Entry
	for i := range n {
		e.Name = fmt.Sprintf("%06d", i)
		copies = append(copies, e)
	}
	return g.dir("many", copies...)
}

func (g *guest) exponential() error {
	e := g.many(1000, tree.Entry{Kind: tree.FIFO})
	for range 10 {
		e = g.many(30, e)
	}
	return g.root(e)
}

func TestPeekBelievesNoMoreThanASave(t *testing.T) {
	for want, scan := range map[string]func(*guest) error{
		"":              func(g *guest) error { return g.root(g.many(100, g.file("", "data"))) },
		"more names":    (*guest).exponential,
		"did not send":  func(g *guest) error { return g.root(dirOf("d", tree.Sum(nil))) },
		"more messages": func(g *guest) error { return g.flood(wire.Progress, 1<<20) },
		"more data":     func(g *guest) error { return g.flood(wire.Object, 1<<20) },
	} {
		_, _, err := Peek(t.Context(), fakeGuest(t, scan), wire.ScanParams{MaxFiles: 1, MaxSize: 1})
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestLyingGuest(t *testing.T) {
	for name, c := range map[string]struct {
		scan func(*guest) error
		want string
	}{
		"no root":         {func(*guest) error { return nil }, "incomplete"},
		"missing chunk":   {func(g *guest) error { return g.root(g.dir("d", unsent("f", "data"))) }, `file "d/f": the scan is incomplete`},
		"missing listing": {func(g *guest) error { return g.root(dirOf("d", tree.Sum(nil))) }, `folder "d": the scan is incomplete`},
		"wrong size": {func(g *guest) error {
			e := g.file("f", "data")
			e.Extents[0].Size++
			return g.root(e)
		}, "size 5 for a chunk of 4"},
		"not a listing": {func(g *guest) error { return g.root(dirOf("d", g.put([]byte("junk")))) }, "bad listing"},
		"bad name":      {func(g *guest) error { return g.root(g.file("../f", "data")) }, "bad name"},
		"not a root": {func(g *guest) error {
			g.result.Root = g.dir("", g.file("f", "data")).Listing
			return nil
		}, "not the root"},
		"endlessly deep": {func(g *guest) error {
			e := g.dir("d")
			for range 10_000 {
				e = g.dir("d", e)
			}
			return g.root(e)
		}, "path of more than"},
		"exponentially wide": {(*guest).exponential, "more names"},
		"one long link, many times": {func(g *guest) error {
			return g.root(g.many(1000, g.dir("", tree.Entry{Name: "l", Kind: tree.Symlink, Target: strings.Repeat("t", 4<<20)})))
		}, "more names"},
		"long paths, many times": {func(g *guest) error {
			e := g.many(200, g.many(200, tree.Entry{Kind: tree.FIFO}))
			e.Name = strings.Repeat("n", 3900)
			return g.root(e)
		}, "more names"},
		"one chunk, many times": {func(g *guest) error {
			return g.root(g.many(10_000, g.file("", strings.Repeat("c", tree.MaxChunk))))
		}, "more content"},
		"a listing of millions": {func(g *guest) error {
			return g.root(dirOf("d", g.put(append(binary.AppendUvarint(nil, 1<<20), make([]byte, 6<<20)...))))
		}, "more names"},
		"endless progress": {func(g *guest) (err error) {
			for err == nil {
				err = g.Queue(wire.Progress, []byte("null"))
			}
			return err
		}, "more messages"},
		"endless nothing": {func(g *guest) error { return g.flood(wire.Cache, 0) }, "more messages"},
		"endless cache":   {func(g *guest) error { return g.flood(wire.Cache, 1<<20) }, "more stat cache"},
		"endless objects": {func(g *guest) error { return g.flood(wire.Object, 1) }, "more objects"},
		"endless data":    {func(g *guest) error { return g.flood(wire.Object, 1<<20) }, "more data"},
		"stray frame":     {func(g *guest) error { return g.Send(wire.Stdout, nil) }, "unexpected frame"},
		"failure": {func(g *guest) error {
			g.put([]byte(noise(1, 2<<20)))
			return errors.New("disk on fire")
		}, "disk on fire"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.conn = fakeGuest(t, c.scan)
			_, err := f.trySave(SaveOptions{Scan: wire.ScanParams{MaxFiles: 1, MaxSize: 1}})
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
			f.wantEmpty()
		})
	}
}

func TestStoredBytesAreNotACheckedListing(t *testing.T) {
	f := newFixture(t)
	hollow := tree.AppendListing(nil, []tree.Entry{unsent("f", "never sent")})
	f.conn = fakeGuest(t, func(g *guest) error { return g.root(g.file("x", string(hollow))) })
	f.save()
	f.conn = fakeGuest(t, func(g *guest) error { return g.root(dirOf("x", tree.Sum(hollow))) })
	if _, err := f.trySave(SaveOptions{}); !errors.Is(err, errIncomplete) {
		t.Errorf("got %v", err)
	}
}

func TestSkippedPathsAreBounded(t *testing.T) {
	f := newFixture(t)
	f.conn = fakeGuest(t, func(g *guest) error {
		g.result.Skipped = make([]wire.Skipped, 3*wire.MaxSkipped)
		g.result.Skipped[0] = wire.Skipped{Path: wire.Text(strings.Repeat("p", 1<<20)), Why: strings.Repeat("w", 1<<20)}
		return g.root()
	})
	c := f.save()
	if first := c.Skipped[0]; len(c.Skipped) != wire.MaxSkipped || c.SkippedTotal != 3*wire.MaxSkipped || len(first.Path)+len(first.Why) > 10_000 {
		t.Errorf("kept %d of %d, the first of %d and %d bytes", len(c.Skipped), c.SkippedTotal, len(first.Path), len(first.Why))
	}
}

func TestStatCache(t *testing.T) {
	f := newFixture(t)
	large := noise(1, 3<<20)
	type scan struct {
		sends string // a new cache
		omits bool   // a chunk, if it was sent a cache
	}
	for i, step := range []struct {
		scan
		only wire.Texts
		gets []string
	}{
		{scan{sends: large}, nil, []string{""}},
		{scan{}, nil, []string{large}},
		{scan{sends: "partial"}, wire.Texts{"f"}, []string{""}},
		{scan{sends: "second"}, nil, []string{large}},
		{scan{sends: "third", omits: true}, nil, []string{"second", ""}},
		{scan{}, nil, []string{"third"}},
	} {
		got := make(chan string, 2)
		f.conn = fakeGuest(t, func(g *guest) error {
			got <- g.cache
			_ = g.SendPieces(wire.Cache, []byte(step.sends))
			if step.omits && g.cache != "" {
				return g.root(unsent("f", "lost"))
			}
			return g.root(g.file("f", noise(byte(i), 10)))
		})
		_, err := f.trySave(SaveOptions{Scan: wire.ScanParams{Only: step.only}})
		expect.OK(t, err)
		for _, want := range step.gets {
			if len(got) == 0 || <-got != want {
				t.Fatalf("scan %d was not sent the cache %.20q", i, want)
			}
		}
	}
}

// Each host side here has more to send than the stream's window holds.
func TestGuestThatFailsWithoutReading(t *testing.T) {
	f := newFixture(t)
	empty := f.save()
	f.write(files{"large": noise(1, 8<<20)})
	steps := f.steps(empty, f.save())
	expect.OK(t, os.WriteFile(f.path(cachesDir, cacheName(f.workspace)), make([]byte, 8<<20), 0o600))

	refusal, table := fault.New(fault.Conflict, "no"), wire.Handlers{}
	wire.Scan.Handle(table, func(wire.ScanParams, *wire.Stream) (wire.ScanResult, error) { return wire.ScanResult{}, refusal })
	wire.Apply.Handle(table, func(wire.ApplyParams, *wire.Stream) (struct{}, error) { return struct{}{}, refusal })
	f.conn = serve(t, table)
	_, err := f.trySave(SaveOptions{})
	wantCode(t, err, fault.Conflict)
	wantCode(t, f.Apply(t.Context(), f.conn, slices.Concat(steps, steps)), fault.Conflict)
}
