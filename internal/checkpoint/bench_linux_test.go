package checkpoint

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// BenchmarkSave includes the guest's work, on 50,000 files of 4 KB.
func BenchmarkSave(b *testing.B) {
	f := newFixture(b)
	for i := range 50_000 {
		f.write(files{fmt.Sprintf("%d/%d/%d", i/1000, i/10, i): strings.Repeat(fmt.Sprintf("line of file %06d\n", i), 200)})
	}
	settle()
	b.Run("first", func(b *testing.B) {
		for b.Loop() {
			newFixtureIn(b, b.TempDir(), f.workspace).save()
		}
	})
	b.Run("one edit", func(b *testing.B) {
		f := newFixtureIn(b, b.TempDir(), f.workspace)
		f.save()
		for i := 0; b.Loop(); i++ {
			f.write(files{"0/0/0": fmt.Sprint(i)})
			f.save()
		}
	})
	b.Run("disposable copy", func(b *testing.B) {
		all := f.save()
		for b.Loop() {
			b.StopTimer()
			layer := newFixtureIn(b, f.state, b.TempDir())
			steps := f.steps(layer.save(), all)
			b.StartTimer()
			expect.OK(b, f.ApplyWith(b.Context(), layer.conn, steps, wire.ApplyParams{Disposable: true}))
		}
	})
	b.Run("one edit, by the journal", func(b *testing.B) {
		f := newFixtureIn(b, b.TempDir(), f.workspace)
		last := f.follow(nil, wire.FullNoBase)
		for i := 0; b.Loop(); i++ {
			f.write(files{"0/0/0": fmt.Sprint(i)})
			last = f.follow(last, "")
		}
	})
}
