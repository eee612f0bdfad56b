package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// history edits a workspace at random, and remembers what each checkpoint held.
type history struct {
	*fixture
	random *rand.Rand
	kept   []*Checkpoint
	held   map[string]files
}

func newHistory(f *fixture, seed uint64) *history {
	return &history{fixture: f, random: rand.New(rand.NewPCG(seed, 0)), held: map[string]files{}}
}

func (h *history) advance() {
	for range 1 + h.random.IntN(4) {
		path := fmt.Sprintf("%d/%d/%d", h.random.IntN(2), h.random.IntN(3), h.random.IntN(3))
		if h.random.IntN(5) == 0 {
			h.remove(path[:3])
		} else { // few contents, so that dead objects often come back to life
			seed := h.random.IntN(30)
			h.write(files{path: noise(byte(seed), seed*seed*20)})
		}
	}
	c := h.save()
	h.kept, h.held[c.ID] = append(h.kept, c), h.present()
	for len(h.kept) > 0 && h.random.IntN(7) < len(h.kept) {
		i := h.random.IntN(len(h.kept))
		h.drop(h.kept[i])
		h.kept = slices.Delete(h.kept, i, i+1)
	}
}

func (h *history) wantAllSaved() {
	for _, c := range h.kept {
		h.wantSaved(c, h.held[c.ID])
	}
}

func TestCollectKeepsAllThatIsReachable(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			h := newHistory(newFixture(t), seed)
			for range 40 {
				if h.advance(); h.random.IntN(3) == 0 {
					h.gc()
					h.wantAllSaved()
				}
			}
			h.wantSound()
			h.drop(h.kept...)
			if done := h.gc(); done.BytesKept != 0 || h.fsck().Objects != 0 || len(h.list(cachesDir)) > 0 {
				t.Errorf("with no checkpoint left, got %+v and the caches %q", done, h.list(cachesDir))
			}
		})
	}
}

func TestSavingWhileAnotherCollects(t *testing.T) {
	collector := newFixture(t)
	ctx, stop := context.WithCancel(t.Context())
	failure := make(chan error, 1)
	go func() {
		for {
			if _, err := collector.Collect(ctx); err != nil {
				failure <- err
				return
			}
			time.Sleep(20 * time.Millisecond)
		}
	}()
	var savers sync.WaitGroup
	for seed := range uint64(3) {
		savers.Go(func() {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				h := newHistory(newFixtureIn(t, collector.state, t.TempDir()), seed)
				for range 20 {
					h.advance()
					h.wantAllSaved()
				}
			})
		})
	}
	savers.Wait()
	stop()
	if err := <-failure; !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
	collector.wantSound()
}

func TestCollectWalksAListingThatIsAlsoAFile(t *testing.T) {
	f := newFixture(t)
	listing := string(tree.AppendListing(nil, []tree.Entry{unsent("f", "below")}))
	f.conn = fakeGuest(t, func(g *guest) error { return g.root(g.file("a", listing), g.dir("b", g.file("f", "below"))) })
	c := f.save()
	f.gc()
	f.wantSaved(c, files{"a": listing, "b/f": "below"})
}

// mostlyDead leaves one pack that has little in it but the file "stays".
func (f *fixture) mostlyDead() *Checkpoint {
	f.write(files{"goes": noise(1, 100_000), "stays": noise(2, 1000)})
	defer f.drop(f.save())
	f.remove("goes")
	return f.save()
}

func TestCollectRewritesAMostlyDeadPack(t *testing.T) {
	f := newFixture(t)
	c := f.mostlyDead()
	if done := f.gc(); done.ObjectsRemoved != 3 || done.BytesKept > 2000 {
		t.Errorf("got %+v", done)
	}
	f.wantSaved(c, f.present())
	if got, want := f.events(), []string{EventSaved, EventSaved, EventDropped, EventCollected}; !slices.Equal(got, want) {
		t.Errorf("got the events %q, want %q", got, want)
	}
}

func TestCollectLeavesADamagedPackInPlace(t *testing.T) {
	f := newFixture(t)
	c := f.mostlyDead()
	stays := f.entry(c, "stays").Extents[0].Digest
	f.flip(stays)
	f.gc()
	f.flip(stays)
	f.wantSaved(c, f.present())
}

func TestCollectMergesSmallPacks(t *testing.T) {
	f := newFixture(t)
	for i := range maxSmallPacks + 1 {
		f.write(files{"counter": fmt.Sprint(i)})
		f.save()
	}
	if f.gc(); len(f.list(packsDir)) != 1 {
		t.Errorf("%d packs are left", len(f.list(packsDir)))
	}
	f.wantSound()
}

func TestLeftoversAreSwept(t *testing.T) {
	f := newFixture(t)
	f.write(files{"a": "1"})
	f.save()
	want := f.list("*")
	expect.OK(t, os.WriteFile(f.packPath(1), []byte(packMagic+"half a rec"), 0o600))
	expect.OK(t, os.WriteFile(f.path(cachesDir, "new.123"), []byte("half a cache"), 0o600))
	f.wantSound()
	if f.gc(); !slices.Equal(f.list("*"), want) {
		t.Errorf("got %q, want %q", f.list("*"), want)
	}
}

func TestCrashBetweenADeadPackAndItsRows(t *testing.T) {
	f := newFixture(t)
	f.write(files{"d/a": "1"})
	settle()
	f.drop(f.save())
	expect.OK(t, os.Remove(f.list(packsDir)[0]))

	c := f.save()
	f.wantSound()
	f.gc()
	f.wantSaved(c, f.present())
}

func TestHoldsAndTheTurnstile(t *testing.T) {
	f := newFixture(t)
	other := newFixtureIn(t, f.state, f.workspace)
	release, err := f.Hold(t.Context())
	expect.OK(t, err)
	for _, s := range []*fixture{f, other} {
		if _, ran, err := s.TryCollect(t.Context()); ran || err != nil {
			t.Fatalf("collected a held store (%v)", err)
		}
	}

	collected := make(chan error)
	go func() {
		_, err := other.Collect(t.Context())
		collected <- err
	}()
	for { // until the collector stands in the turnstile
		lock, err := tryLock(f.path(turnstileFile), syscall.LOCK_SH)
		if expect.OK(t, err); lock == nil {
			break
		}
		lock.unlock()
		time.Sleep(time.Millisecond)
	}
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := other.Hold(impatient); !errors.Is(err, context.Canceled) {
		t.Errorf("a newcomer passed the waiting collector (%v)", err)
	}
	nested, err := f.Hold(impatient)
	expect.OK(t, err)
	nested()
	nested()
	if f.save(); slices.Contains(f.events(), EventCollected) {
		t.Error("the collector ran while the outer hold lasted")
	}

	release()
	expect.OK(t, <-collected)
	if _, ran, err := f.TryCollect(t.Context()); !ran || err != nil {
		t.Errorf("did not collect an idle store (%v)", err)
	}
}
