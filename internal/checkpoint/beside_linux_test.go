package checkpoint

import (
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// attach writes each text in pieces of random sizes, and then fails with the error, if any.
func (f *fixture) attach(c *Checkpoint, contents files, random *rand.Rand, failure error) error {
	return f.Attach(f.Context(), c, SaveOptions{}, func(a *Attachments) (Beside, error) {
		for name, text := range contents {
			expect.OK(f, a.Add(name, func(w io.Writer) (err error) {
				for text != "" && err == nil {
					n := min(len(text), random.IntN(1<<random.IntN(24)))
					_, err = io.WriteString(w, text[:n])
					text = text[n:]
				}
				return err
			}))
		}
		return Beside{Durable: true}, failure
	})
}

func TestAttachmentsLastAsLongAsTheirCheckpoint(t *testing.T) {
	f, random := newFixture(t), rand.New(rand.NewPCG(1, 2))
	contents := files{"empty": "", "small": "x", "noise": noise(1, 5<<20), "zeros": strings.Repeat("\x00", 9<<20)}
	first, second := f.save(), f.save()
	bare, err := f.Size()
	expect.OK(t, err)

	failure := errors.New("the sandbox ended")
	if err := f.attach(first, contents, random, failure); !errors.Is(err, failure) {
		t.Fatal(err)
	}
	if size, _ := f.Size(); size != bare || first.Beside != nil {
		t.Errorf("a failure left %d bytes, and %+v", size-bare, first.Beside)
	}
	expect.OK(t, f.attach(first, contents, random, nil))
	expect.OK(t, f.attach(second, contents, random, nil))
	if second.Beside.Root != first.Beside.Root || second.Added != 0 {
		t.Errorf("the same bytes in other pieces added %d", second.Added)
	}

	collectWithout := func(c *Checkpoint) Collected {
		expect.OK(t, f.db.Write(eventlog.Logged, func(tx *eventlog.Tx) error { return f.Drop(tx, []string{c.ID}) }))
		collected, err := f.Collect(t.Context())
		expect.OK(t, err)
		return collected
	}
	collectWithout(first)
	wantCode(t, f.attach(first, files{"late": "x"}, random, nil), fault.NotFound)
	found, err := f.FindDurable(second.ID)
	expect.OK(t, err)
	for name, want := range contents {
		var got strings.Builder
		if expect.OK(t, f.ReadAttached(&got, found, name)); got.String() != want {
			t.Errorf("%s came back as %d other bytes", name, got.Len())
		}
	}
	wantCode(t, f.ReadAttached(io.Discard, found, "late"), fault.NotFound)
	if kept := collectWithout(second).BytesKept; kept != 0 {
		t.Errorf("%d bytes are kept for no checkpoint", kept)
	}
}
