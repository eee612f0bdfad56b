package confine

import (
	"encoding/binary"
	"math"
	"reflect"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// A Setup travels as its fields in order. JSON would spoil paths that are not
// UTF-8, and merely importing gob costs each start more than half a millisecond.

func (s Setup) encode() []byte { return encodeValue(nil, reflect.ValueOf(s)) }

func encodeValue(b []byte, v reflect.Value) []byte {
	switch {
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			b = encodeValue(b, v.Field(i))
		}
		return b
	case v.Kind() == reflect.Slice:
		b = binary.AppendUvarint(b, uint64(v.Len()))
		for i := range v.Len() {
			b = encodeValue(b, v.Index(i))
		}
		return b
	case v.Kind() == reflect.String:
		return tree.AppendString(b, v.String())
	case v.CanInt():
		return binary.AppendVarint(b, v.Int())
	case v.CanUint():
		return binary.AppendUvarint(b, v.Uint())
	case v.CanFloat():
		return binary.AppendUvarint(b, math.Float64bits(v.Float()))
	case v.Bool():
		return append(b, 1)
	}
	return append(b, 0)
}

func decodeSetup(data []byte) (s Setup, err error) {
	d := tree.NewDecoder(data)
	decodeValue(d, reflect.ValueOf(&s).Elem())
	return s, d.Finish()
}

func decodeValue(d *tree.Decoder, v reflect.Value) {
	switch {
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			decodeValue(d, v.Field(i))
		}
	case v.Kind() == reflect.Slice:
		n := d.Count(1)
		v.Grow(n)
		v.SetLen(n)
		for i := range n {
			decodeValue(d, v.Index(i))
		}
	case v.Kind() == reflect.String:
		v.SetString(string(d.Bytes()))
	case v.CanInt():
		v.SetInt(d.Int())
	case v.CanUint():
		v.SetUint(d.Uint())
	case v.CanFloat():
		v.SetFloat(math.Float64frombits(d.Uint()))
	default:
		v.SetBool(d.Uint() == 1)
	}
}
