package tree

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
)

// RootName is the name of the one entry of a root object, which gives the
// workspace folder a mode and a time like any other.
const RootName = "workspace"

// typicalEntry is about the encoded size of a small file's entry.
const typicalEntry = 64

// maxFileSize keeps the sum of a file's extents from overflowing.
const maxFileSize = 1 << 62

// AppendListing encodes a folder's entries, which must be sorted by name.
func AppendListing(b []byte, listing []Entry) []byte {
	b = binary.AppendUvarint(b, uint64(len(listing)))
	for i := range listing {
		b = AppendEntry(b, &listing[i])
	}
	return b
}

// AppendEntry encodes one entry.
func AppendEntry(b []byte, e *Entry) []byte {
	b = append(AppendString(b, e.Name), byte(e.Kind))
	b = binary.AppendUvarint(b, uint64(e.Mode))
	b = binary.AppendVarint(b, e.MTime.Sec)
	b = binary.AppendUvarint(b, uint64(e.MTime.Nsec))
	switch e.Kind {
	case File:
		b = binary.AppendUvarint(AppendString(b, e.Group), uint64(len(e.Extents)))
		for _, x := range e.Extents {
			b = binary.AppendUvarint(append(b, x.Digest[:]...), uint64(x.Size))
		}
	case Dir:
		b = append(b, e.Listing[:]...)
	case Symlink, Omitted:
		b = AppendString(b, e.Target)
	case FIFO:
	}
	return b
}

// AppendString encodes a length and the bytes.
func AppendString[S string | []byte](b []byte, s S) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

// DecodeListing is the inverse of AppendListing. It trusts nothing: names are
// single path elements in strict order, and every size is within its limit.
func DecodeListing(data []byte) ([]Entry, error) {
	d := NewDecoder(data)
	listing := make([]Entry, d.Count(6))
	for i := range listing {
		e := &listing[i]
		d.Entry(e)
		switch {
		case d.err != nil:
			return nil, d.err
		case e.Name == "" || e.Name == "." || e.Name == ".." || strings.ContainsAny(e.Name, "/\x00"):
			return nil, fmt.Errorf("malformed listing: bad name %q", e.Name)
		case i > 0 && listing[i-1].Name >= e.Name:
			return nil, fmt.Errorf("malformed listing: %q is out of order", e.Name)
		}
	}
	return listing, d.Finish()
}

// Decoder reads what the Append functions wrote. After the first fault every
// read returns a zero value, and Finish returns the fault.
type Decoder struct {
	data []byte
	// spare is room for extents, so that a folder of small files takes few allocations.
	spare []Extent
	err   error
}

// NewDecoder returns a decoder of data.
func NewDecoder(data []byte) *Decoder { return &Decoder{data: data} }

func (d *Decoder) check(ok bool) bool {
	if !ok && d.err == nil {
		d.data, d.err = nil, errors.New("malformed record: a field is cut short or out of range")
	}
	return d.err == nil
}

// More reports whether anything is left to read.
func (d *Decoder) More() bool { return len(d.data) > 0 }

// Finish returns an error unless all of the data was read and was well formed.
func (d *Decoder) Finish() error {
	d.check(!d.More())
	return d.err
}

// Uint reads an unsigned number.
func (d *Decoder) Uint() uint64 {
	v, n := binary.Uvarint(d.data)
	if !d.check(n > 0) {
		return 0
	}
	d.data = d.data[n:]
	return v
}

// Int reads a signed number.
func (d *Decoder) Int() int64 {
	zigzag := d.Uint()
	return int64(zigzag>>1) ^ -int64(zigzag&1)
}

// Count reads how many items follow, each of at least itemSize bytes, so that
// a false count cannot make the caller allocate more than the data warrants.
func (d *Decoder) Count(itemSize int) int {
	n := d.Uint()
	if !d.check(n <= uint64(len(d.data)/itemSize)) {
		return 0
	}
	return int(n)
}

// Bytes reads what AppendString wrote. The result shares the decoder's data.
func (d *Decoder) Bytes() []byte { return d.take(d.Count(1)) }

func (d *Decoder) take(n int) []byte {
	if !d.check(n <= len(d.data)) {
		return make([]byte, n)
	}
	taken := d.data[:n:n]
	d.data = d.data[n:]
	return taken
}

// Digest reads a digest.
func (d *Decoder) Digest() Digest { return Digest(d.take(len(Digest{}))) }

// Entry reads one entry into e.
func (d *Decoder) Entry(e *Entry) {
	*e = Entry{Name: string(d.Bytes()), Kind: Kind(d.take(1)[0])}
	mode, sec, nsec := d.Uint(), d.Int(), d.Uint()
	d.check(mode <= 0o7777 && nsec < 1e9 && len(e.Name) <= MaxPath)
	e.Mode, e.MTime = uint32(mode), Time{sec, int64(nsec)}
	switch e.Kind {
	case File:
		e.Group = string(d.Bytes())
		if n := d.Count(len(Digest{}) + 1); n > 0 {
			if n > len(d.spare) {
				d.spare = make([]Extent, max(n, min(len(d.data)/typicalEntry, 32)))
			}
			e.Extents, d.spare = d.spare[:n:n], d.spare[n:]
		}
		var total uint64
		for i := range e.Extents {
			digest, size := d.Digest(), d.Uint()
			d.check(size > 0 && size <= maxFileSize-total && (size <= MaxChunk || digest.IsZero()))
			e.Extents[i], total = Extent{digest, int64(size)}, total+size
		}
	case Dir:
		e.Listing = d.Digest()
	case Symlink, Omitted:
		e.Target = string(d.Bytes())
	case FIFO:
	default:
		d.check(false)
	}
}
