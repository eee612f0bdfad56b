package checkpoint

import (
	"bytes"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// Whatever has become of a pack and of its index, a read gives the object or calls it damaged.
func FuzzPack(f *testing.F) {
	store, content := newFixture(f).Store, []byte(strings.Repeat("the content of a file\n", 20))
	for _, stored := range [][]byte{content, expect.Value(newEncoder()).EncodeAll(content, nil)} {
		f.Add(append([]byte(packMagic), stored...), int64(len(packMagic)), uint16(len(stored)), uint16(len(content)))
	}
	f.Fuzz(func(t *testing.T, pack []byte, start int64, stored, size uint16) {
		r := store.newReader()
		defer r.close()
		r.uncommitted = inlinePack{-1, pack}
		got, err := r.read(object{tree.Sum(content), location{pack: -1, start: start, stored: uint32(stored), size: uint32(size)}})
		if !fault.Is(err, fault.Damaged) && (err != nil || !bytes.Equal(got, content)) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
