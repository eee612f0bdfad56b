package snapshot

import (
	"encoding/binary"
	"hash/crc32"
	"maps"
	"reflect"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

func FuzzCache(f *testing.F) {
	f.Add(appendRecord(nil, &record{path: "a", items: appendItems(nil, []item{{Entry: tree.Entry{Name: "b", Kind: tree.Symlink, Target: "c"}}}, 0)}))
	sealed := func(records []byte) []byte {
		data := append([]byte(cacheMagic), records...)
		return binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
	}
	f.Fuzz(func(t *testing.T, records []byte) {
		data := sealed(records)
		c := decodeCache(data)
		var again []byte
		for _, r := range c {
			again = appendRecord(again, r)
			if items, err := r.decodeItems(nil); err == nil {
				twin := record{stamp: r.stamp, items: appendItems(nil, items, r.dev)}
				if same, err := twin.decodeItems(nil); err != nil || !reflect.DeepEqual(same, items) {
					t.Errorf("%+v came back as %+v, %v", items, same, err)
				}
			}
		}
		if !maps.EqualFunc(decodeCache(sealed(again)), c, (*record).equal) {
			t.Errorf("%q came back as %q", records, again)
		}
		if data[len(data)/2] ^= 1; decodeCache(data) != nil {
			t.Error("a damaged cache is believed")
		}
	})
}
