// Package flat turns a value into bytes and back, unexported fields and all.
//
//	data := flat.Encode(&setup)
//	err := flat.Decode(data, &again)
//
// JSON would spoil paths that are not UTF-8, and merely importing gob costs each
// start more than half a millisecond.
//
// Fields go by name, and those that are zero are left out. So another build reads
// the value unless it lacks a field that was set, which is an error: that might be a rule.
// Functions are left out too. A value must hold no interface, channel or cycle, and
// the bytes must not come from a sandbox.
package flat

import (
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// Encode returns the bytes of what v points to.
func Encode[T any](v *T) []byte { return encode(nil, reflect.ValueOf(v).Elem()) }

// Decode fills in what v points to, which must be zero.
func Decode[T any](data []byte, v *T) error {
	d := decoder{Decoder: tree.NewDecoder(data)}
	if d.decode(reflect.ValueOf(v).Elem()); d.unknown != "" {
		return fmt.Errorf("%s is unknown to this build of Redoubt", d.unknown)
	}
	return d.Finish()
}

// exposed lets a field be read and set, even if it is not exported.
func exposed(field reflect.Value) reflect.Value {
	if field.CanSet() {
		return field
	}
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

// addressable returns a copy of a map's key or element.
func addressable(v reflect.Value) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}

func isTime(v reflect.Value) bool { return v.Type() == reflect.TypeFor[time.Time]() }

func isBytes(v reflect.Value) bool {
	return v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8
}

func encode(b []byte, v reflect.Value) []byte {
	switch kind := v.Kind(); {
	case isTime(v):
		t, _ := reflect.TypeAssert[time.Time](v)
		return binary.AppendVarint(binary.AppendVarint(b, t.Unix()), int64(t.Nanosecond()))
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if field := v.Field(i); field.Kind() != reflect.Func && !field.IsZero() {
				b = encode(tree.AppendString(b, v.Type().Field(i).Name), exposed(field))
			}
		}
		return tree.AppendString(b, "")
	case isBytes(v):
		return tree.AppendString(b, v.Bytes())
	case kind == reflect.Slice || kind == reflect.Array:
		b = binary.AppendUvarint(b, uint64(v.Len()))
		for i := range v.Len() {
			b = encode(b, v.Index(i))
		}
		return b
	case kind == reflect.Map:
		b = binary.AppendUvarint(b, uint64(v.Len()))
		for key, element := range v.Seq2() {
			b = encode(encode(b, addressable(key)), addressable(element))
		}
		return b
	case kind == reflect.Pointer && !v.IsNil():
		return encode(append(b, 1), v.Elem())
	case kind == reflect.String:
		return tree.AppendString(b, v.String())
	case v.CanInt():
		return binary.AppendVarint(b, v.Int())
	case v.CanUint():
		return binary.AppendUvarint(b, v.Uint())
	case v.CanFloat():
		return binary.AppendUvarint(b, math.Float64bits(v.Float()))
	case kind != reflect.Pointer && v.Bool():
		return append(b, 1)
	}
	return append(b, 0)
}

type decoder struct {
	*tree.Decoder
	unknown string // the first field that had no place
}

func (d *decoder) decode(v reflect.Value) {
	switch kind := v.Kind(); {
	case d.unknown != "":
	case isTime(v):
		v.Set(reflect.ValueOf(time.Unix(d.Int(), d.Int())))
	case kind == reflect.Struct:
		d.decodeFields(v)
	case isBytes(v):
		v.SetBytes(append([]byte{}, d.Bytes()...))
	case kind == reflect.Slice || kind == reflect.Array:
		n := d.Count(1)
		if kind == reflect.Slice {
			v.Set(reflect.MakeSlice(v.Type(), n, n))
		}
		for i := range min(n, v.Len()) {
			d.decode(v.Index(i))
		}
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range d.Count(1) {
			key, element := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			d.decode(key)
			d.decode(element)
			v.SetMapIndex(key, element)
		}
	case kind == reflect.Pointer:
		if d.Uint() == 1 {
			v.Set(reflect.New(v.Type().Elem()))
			d.decode(v.Elem())
		}
	case kind == reflect.String:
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

func (d *decoder) decodeFields(v reflect.Value) {
	for name := d.Bytes(); len(name) > 0 && d.unknown == ""; name = d.Bytes() {
		if field, ok := v.Type().FieldByName(string(name)); ok && len(field.Index) == 1 {
			d.decode(exposed(v.Field(field.Index[0])))
		} else {
			d.unknown = fmt.Sprintf("%s.%s", v.Type(), name)
		}
	}
}
