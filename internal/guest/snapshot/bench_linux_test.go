package snapshot

import (
	"fmt"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// BenchmarkScan saves 50,400 files of 10 kB in 5,600 folders. The times include
// the connection, and a host that shares the processors and keeps only the cache.
func BenchmarkScan(b *testing.B) {
	h := newHost(b)
	filler := noise(0, 10_000)
	for i := range 50_400 {
		h.write(fmt.Sprintf("pkg%d/module%d/source%d.js", i/900, i/9, i%9), fmt.Sprint(i, filler))
	}
	settle()
	scan := func(b *testing.B, cache []byte) (next []byte) {
		call, err := wire.Scan.Start(b.Context(), h.conn, wire.ScanParams{})
		expect.OK(b, err)
		defer call.Close()
		expect.OK(b, call.Stream.SendPieces(wire.Cache, cache))
		expect.OK(b, call.Send(wire.End, nil))
		next = make([]byte, 0, len(cache)+1024)
		_, err = call.Wait(func(kind wire.Kind, data []byte) error {
			if kind == wire.Cache {
				next = append(next, data...)
			}
			return nil
		})
		if expect.OK(b, err); len(next) == 0 {
			return cache
		}
		return next
	}

	cache := scan(b, nil)
	b.Run("first", func(b *testing.B) {
		for b.Loop() {
			scan(b, nil)
		}
	})
	b.Run("unchanged", func(b *testing.B) {
		for b.Loop() {
			scan(b, cache)
		}
	})
	b.Run("one edit", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			h.write("pkg3/module300/source0.js", fmt.Sprint(i))
			cache = scan(b, cache)
		}
		b.ReportMetric(float64(len(cache)), "cache-bytes")
	})
}
