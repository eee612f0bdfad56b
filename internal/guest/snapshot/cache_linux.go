package snapshot

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// cacheMagic starts a cache. Change it with the layout or with the chunking.
const cacheMagic = "redoubt stat cache 1\n"

// typicalRecordSize is that of a folder of some ten files.
const typicalRecordSize = 800

// cache is what an earlier scan found. The host has every object that it names.
//
//	cache  = magic record* crc32
//	record = path stamp mtime digest length item*
//	item   = entry stamp
//
// The record with the empty path holds only the digest of the root object.
type cache map[string]*record

// record is what a scan found in one folder. Its items stay encoded, so
// that workers decode them side by side and an unchanged folder is just copied.
type record struct {
	path string
	stamp
	mtime   tree.Time
	listing tree.Digest
	items   []byte
}

// decodeCache returns an empty cache for anything but an intact one.
func decodeCache(data []byte) cache {
	end := len(data) - crc32.Size
	if end < len(cacheMagic) || !bytes.HasPrefix(data, []byte(cacheMagic)) ||
		crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return nil
	}
	c := make(cache, end/typicalRecordSize)
	d := tree.NewDecoder(data[len(cacheMagic):end])
	for d.More() {
		r := &record{string(d.Bytes()), decodeStamp(d, 0), tree.Time{Sec: d.Int(), Nsec: d.Int()}, d.Digest(), d.Bytes()}
		c[r.path] = r
	}
	if d.Finish() != nil {
		return nil
	}
	return c
}

func appendRecord(b []byte, r *record) []byte {
	b = appendStamp(tree.AppendString(b, r.path), r.stamp, 0)
	b = binary.AppendVarint(binary.AppendVarint(b, r.mtime.Sec), r.mtime.Nsec)
	return tree.AppendString(append(b, r.listing[:]...), r.items)
}

func (r *record) equal(other *record) bool {
	return r == other || other != nil && r.stamp == other.stamp && r.mtime == other.mtime &&
		r.listing == other.listing && bytes.Equal(r.items, other.items)
}

// appendItems encodes the items of a folder that is on device dev.
func appendItems(b []byte, items []item, dev uint64) []byte {
	for i := range items {
		b = appendStamp(tree.AppendEntry(b, &items[i].Entry), items[i].stamp, dev)
	}
	return b
}

// decodeItems returns the record's items, in buf if they fit.
func (r *record) decodeItems(buf []item) ([]item, error) {
	items := buf[:0]
	d := tree.NewDecoder(r.items)
	for d.More() {
		items = append(items, item{})
		it := &items[len(items)-1]
		d.Entry(&it.Entry)
		it.stamp = decodeStamp(d, r.dev)
	}
	return items, d.Finish()
}

// appendStamp spends a single byte on the device if it is the usual one.
func appendStamp(b []byte, s stamp, usualDev uint64) []byte {
	return binary.AppendVarint(binary.AppendUvarint(binary.AppendUvarint(b, s.dev^usualDev), s.ino), s.ctime)
}

func decodeStamp(d *tree.Decoder, usualDev uint64) stamp {
	return stamp{inode{d.Uint() ^ usualDev, d.Uint()}, d.Int()}
}

// findItem returns the item of that name among sorted items, or an empty one.
func findItem(items []item, name string) item {
	i, ok := slices.BinarySearchFunc(items, name, func(it item, name string) int { return strings.Compare(it.Name, name) })
	if !ok {
		return item{Entry: tree.Entry{Name: name}}
	}
	return items[i]
}
