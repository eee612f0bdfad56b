package gitfile

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// The layout of an index, from gitformat-index(5).
const (
	indexHeaderSize = 12     // signature, version, number of entries
	statSize        = 40     // the part of an entry before its hash
	extendedFlag    = 0x4000 // two more bytes of flags follow
	nameLengthMask  = 0x0fff
)

// maxPathLength is PATH_MAX. Without a bound, the shared prefixes of a small
// version 4 index could expand to fill the memory.
const maxPathLength = 4096

// IndexEntry is a tracked path and the hash of its staged content. For a
// submodule that is the hash of a commit.
type IndexEntry struct {
	Path string
	Hash []byte
}

// BlobHash returns the name that git gives to content. The size of the hash
// selects the algorithm: 20 for SHA-1, 32 for SHA-256. Any other gives nil.
func BlobHash(content []byte, size int) []byte {
	h := newHash(size)
	if h == nil {
		return nil
	}
	h.Write(fmt.Appendf(nil, "blob %d\x00", len(content)))
	h.Write(content)
	return h.Sum(nil)
}

func newHash(size int) hash.Hash {
	switch size {
	case sha1.Size:
		return sha1.New()
	case sha256.Size:
		return sha256.New()
	}
	return nil
}

// ReadIndex returns the entries of an index of version 2, 3 or 4, from a SHA-1
// or a SHA-256 repository. Every path is relative and free of "..".
//
// A path with a merge conflict appears once for each side. The folders that a
// sparse index collapses are left out. A split index is refused, because most
// of its entries are in another file.
func ReadIndex(data []byte) ([]IndexEntry, error) {
	if len(data) < indexHeaderSize || string(data[:4]) != "DIRC" {
		return nil, damagedIndex("it does not start like one")
	}
	version, count := binary.BigEndian.Uint32(data[4:]), binary.BigEndian.Uint32(data[8:])
	if version < 2 || version > 4 {
		return nil, fault.New(fault.Invalid, "the git index has the unknown version %d", version).
			WithHint("run git update-index --index-version 4")
	}
	// The file does not name its hash. The checksum at its end tells, unless
	// index.skipHash made that zero: then the size with which it parses does.
	err := damagedIndex("its checksum does not match")
	for _, size := range []int{sha1.Size, sha256.Size} {
		end := len(data) - size
		if end < indexHeaderSize || !checksumFits(data[:end], data[end:]) {
			continue
		}
		r := indexReader{rest: data[indexHeaderSize:end], version: version, hashSize: size}
		var entries []IndexEntry
		if entries, err = r.readAll(count); err == nil {
			return entries, nil
		}
	}
	return nil, err
}

func checksumFits(body, sum []byte) bool {
	if bytes.Count(sum, []byte{0}) == len(sum) {
		return true
	}
	h := newHash(len(sum))
	h.Write(body)
	return bytes.Equal(h.Sum(nil), sum)
}

func damagedIndex(why string) error {
	return fault.New(fault.Invalid, "the git index is damaged: %s", why).
		WithHint("remove the index and run git reset to rebuild it, which unstages all changes")
}

type indexReader struct {
	rest     []byte
	version  uint32
	hashSize int
	previous string // the path of the entry read last
}

func (r *indexReader) readAll(count uint32) ([]IndexEntry, error) {
	var all []IndexEntry // not sized by count, which may be a lie
	for range count {
		entry, ok := r.entry()
		if !ok {
			return nil, damagedIndex("an entry is malformed or cut short")
		}
		all = append(all, entry)
	}
	// Extensions are checked before paths, as a split index has empty ones.
	if err := r.checkExtensions(); err != nil {
		return nil, err
	}
	files := all[:0]
	for _, entry := range all {
		path, folder := strings.CutSuffix(entry.Path, "/")
		if !trackable(path) {
			return nil, damagedIndex(fmt.Sprintf("it lists the path %.200q", entry.Path))
		}
		if !folder {
			files = append(files, entry)
		}
	}
	return files, nil
}

func (r *indexReader) take(n int) ([]byte, bool) {
	if n < 0 || n > len(r.rest) {
		return nil, false
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken, true
}

func (r *indexReader) entry() (IndexEntry, bool) {
	before := len(r.rest)
	fixed, ok := r.take(statSize + r.hashSize + 2)
	if !ok {
		return IndexEntry{}, false
	}
	flags := binary.BigEndian.Uint16(fixed[statSize+r.hashSize:])
	if flags&extendedFlag != 0 {
		if _, ok := r.take(2); !ok {
			return IndexEntry{}, false
		}
	}
	path, ok := r.path()
	if !ok || min(len(path), nameLengthMask) != int(flags&nameLengthMask) {
		return IndexEntry{}, false
	}
	if r.version < 4 {
		_, ok = r.take((len(r.rest) - before) & 7) // padding to a multiple of eight
	}
	return IndexEntry{path, bytes.Clone(fixed[statSize : statSize+r.hashSize])}, ok
}

// path reads a path and its NUL. Version 4 stores how many bytes to drop from
// the previous path, and what to append.
func (r *indexReader) path() (string, bool) {
	prefix := ""
	if r.version == 4 {
		drop, ok := r.varint()
		if !ok || drop > len(r.previous) {
			return "", false
		}
		prefix = r.previous[:len(r.previous)-drop]
	}
	suffix, rest, ok := bytes.Cut(r.rest, []byte{0})
	if !ok || len(prefix)+len(suffix) > maxPathLength {
		return "", false
	}
	r.previous, r.rest = prefix+string(suffix), rest
	return r.previous, true
}

// varint reads a path length in git's offset encoding, which is big-endian and
// adds one for each byte that continues.
func (r *indexReader) varint() (int, bool) {
	for n := 0; n <= maxPathLength; n = (n + 1) << 7 {
		b, ok := r.take(1)
		if !ok {
			break
		}
		if n |= int(b[0] & 0x7f); b[0]&0x80 == 0 {
			return n, true
		}
	}
	return 0, false
}

func (r *indexReader) checkExtensions() error {
	for len(r.rest) > 0 {
		header, ok := r.take(8)
		if ok {
			_, ok = r.take(int(binary.BigEndian.Uint32(header[4:])))
		}
		if !ok {
			return damagedIndex("an extension is cut short")
		}
		// Only extensions that start with a capital may be skipped unread.
		switch name := string(header[:4]); {
		case name == "link":
			return fault.New(fault.Invalid, "the git index is split over two files").
				WithHint("run git update-index --no-split-index")
		case name != "sdir" && (name[0] < 'A' || name[0] > 'Z'):
			return damagedIndex(fmt.Sprintf("it needs the unknown extension %q", name))
		}
	}
	return nil
}

// trackable reports whether git would track path: it stays below the work tree
// and outside .git.
func trackable(path string) bool {
	for element := range strings.SplitSeq(path, "/") {
		if element == "" || element == "." || element == ".." || strings.EqualFold(element, ".git") {
			return false
		}
	}
	return true
}
