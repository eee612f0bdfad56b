package snapshot

import (
	"os"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// sizes returns the size of each extent, negated for zeros.
func sizes(e *tree.Entry) (sizes []int64) {
	for _, x := range e.Extents {
		if x.Digest.IsZero() {
			x.Size = -x.Size
		}
		sizes = append(sizes, x.Size)
	}
	return sizes
}

func TestCutsNeverMove(t *testing.T) {
	if !polynomial.Irreducible() {
		t.Error("the polynomial is reducible")
	}
	h := newHost(t)
	h.write("noise", noise(1, 4<<20))
	h.write("smallest", noise(1, minChunk))
	h.write("featureless", strings.Repeat("x", tree.MaxChunk+1))
	s := h.scan()
	requireEqual(t, "smallest", sizes(h.entry(s, "smallest")), minChunk)
	requireEqual(t, "featureless", sizes(h.entry(s, "featureless")), tree.MaxChunk, 1)
	requireEqual(t, "noise", sizes(h.entry(s, "noise")), 533173, 1109116, 2156967, 395048)
}

func TestASmallEditToALargeFileCostsLittle(t *testing.T) {
	h := newHost(t)
	content := noise(1, 12<<20)
	h.write("large", content)
	before := h.scan()
	h.write("large", content[:1000]+"inserted"+content[1000:])
	if after := h.scan(); len(after.sent) != 3 {
		t.Errorf("sent %d objects of %d bytes, want a chunk, a listing and the root", len(after.sent), after.sentBytes())
	}
	h.restore(before)
	if h.read("large") != content {
		t.Error("the file did not come back")
	}
}

func TestHolesAndZerosAreAlike(t *testing.T) {
	const size = 20*blockSize + 7
	h := newHost(t)
	h.write("dense", strings.Repeat("\x00", size))
	for _, path := range []string{"dense", "sparse"} {
		h.writeAt(path, "ab", 3*blockSize-1)
		h.writeAt(path, "c", 10*blockSize+5000)
		expect.OK(t, os.Truncate(h.abs(path), size))
	}
	s := h.scan()
	requireEqual(t, "extents", h.entry(s, "dense").Extents, h.entry(s, "sparse").Extents...)
	requireEqual(t, "sizes", sizes(h.entry(s, "sparse")), -2*blockSize, 2*blockSize, -6*blockSize, blockSize, -9*blockSize-7)
}

func TestATerabyteOfHoles(t *testing.T) {
	h := newHost(t)
	h.writeAt("disk", "middle", 1<<39)
	expect.OK(t, os.Truncate(h.abs("disk"), 1<<40))
	before := h.scan()
	h.writeAt("disk", "edit", 1<<38)
	h.restore(before)
	if st := h.stat("disk"); st.Size != 1<<40 || st.Blocks*512 > 1<<20 || h.scan().Root != before.Root {
		t.Errorf("came back with %d bytes in %d sectors", st.Size, st.Blocks)
	}
}
