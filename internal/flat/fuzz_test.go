package flat

import (
	"reflect"
	"testing"
	"time"
)

func FuzzDecode(f *testing.F) {
	type value struct {
		On     bool
		Count  int32
		Digest [4]byte
		Leaves []*struct{ name string }
		ByName map[string][]uint16
		when   time.Time
	}
	f.Add(Encode(&value{true, -1, [4]byte{1}, []*struct{ name string }{nil, {"a"}}, map[string][]uint16{"b": {2}}, time.Unix(3, 4)}))
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second, third value
		if Decode(data, &first) != nil {
			return
		}
		// The first may have what no Encode writes, such as a time that is only nearly zero.
		if Decode(Encode(&first), &second) != nil || Decode(Encode(&second), &third) != nil || !reflect.DeepEqual(second, third) ||
			first.Count != second.Count || first.Digest != second.Digest || !reflect.DeepEqual(first.Leaves, second.Leaves) || !first.when.Equal(second.when) {
			t.Errorf("%+v came back as %+v, and then as %+v", first, second, third)
		}
	})
}
