// Package tree is the format of a checkpoint: a Merkle tree of folder listings
// whose files are lists of chunks. The guest writes it and the host checks and
// stores it; docs/architecture.md gives the byte layout.
package tree

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
)

// Limits of the format.
const (
	MaxChunk   = 4 << 20  // bytes of file content in one object
	MaxListing = 64 << 20 // bytes of one folder's listing
	MaxPath    = 4000     // bytes of a workspace-relative path
)

// Digest names an object: the SHA-256 of its bytes. The zero Digest names none.
type Digest [sha256.Size]byte

// Sum returns the digest of data.
func Sum(data []byte) Digest { return sha256.Sum256(data) }

// IsZero reports whether d names no object.
func (d Digest) IsZero() bool { return d == Digest{} }

func (d Digest) String() string { return hex.EncodeToString(d[:]) }

// MarshalText encodes d in hexadecimal.
func (d Digest) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, d[:]), nil }

// UnmarshalText is the inverse of MarshalText.
func (d *Digest) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(d)) {
		return fmt.Errorf("a digest has %d digits, not %d", hex.EncodedLen(len(d)), len(text))
	}
	_, err := hex.Decode(d[:], text)
	return err
}

// Kind is the type of an entry. The values are stored.
type Kind byte

// The kinds.
const (
	File    Kind = 'f'
	Dir     Kind = 'd'
	Symlink Kind = 'l'
	FIFO    Kind = 'p'
	// Omitted stands for something that exists and was not saved. No restore touches it.
	Omitted Kind = 'x'
)

// Why a path was not saved.
const (
	WhyHidden     = "hidden"
	WhyExcluded   = "excluded"
	WhyUnreadable = "unreadable"
	WhyTooLong    = "path too long"
	WhySocket     = "socket"
	WhyDevice     = "device"
)

// PartialMode marks a file that a restore has not finished, on file systems
// where it cannot be written under no name first.
const PartialMode = 0o1400

// Time is a modification time. File systems store more than 64 bits of nanoseconds.
type Time struct{ Sec, Nsec int64 }

// Compare orders two times.
func (t Time) Compare(u Time) int {
	return slices.Compare([]int64{t.Sec, t.Nsec}, []int64{u.Sec, u.Nsec})
}

// Extent is a stretch of a file: one chunk, or with a zero Digest a run of zeros.
type Extent struct {
	Digest Digest
	Size   int64
}

// Entry is one name in a folder. A nil *Entry means that the name does not exist.
type Entry struct {
	Name    string
	Kind    Kind
	Mode    uint32 // permission, set-id and sticky bits
	MTime   Time
	Extents []Extent // File
	Group   string   // File with several names in the workspace: the least of their paths
	Target  string   // Symlink: where it points. Omitted: why.
	Listing Digest   // Dir
}

// Is reports whether e exists and is of the kind.
func (e *Entry) Is(kind Kind) bool { return e != nil && e.Kind == kind }

// Size returns a file's length.
func (e *Entry) Size() (size int64) {
	if e != nil {
		for _, x := range e.Extents {
			size += x.Size
		}
	}
	return size
}

// SameData reports whether a and b are of one kind and, unless folders, hold the same bytes.
func SameData(a, b *Entry) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Kind == b.Kind && a.Target == b.Target && slices.Equal(a.Extents, b.Extents)
}

// Alike is SameData with the same mode: a user would call the entry unchanged.
func Alike(a, b *Entry) bool { return SameData(a, b) && (a == nil || a.Mode == b.Mode) }

// Identical is Alike with the same time, hard links and, for folders, contents.
func Identical(a, b *Entry) bool {
	return Alike(a, b) && (a == nil || a.MTime == b.MTime && a.Group == b.Group && a.Listing == b.Listing)
}

// Find returns the entry of that name in a listing, or nil.
func Find(listing []Entry, name string) *Entry {
	i, ok := slices.BinarySearchFunc(listing, name, func(e Entry, name string) int {
		return strings.Compare(e.Name, name)
	})
	if !ok {
		return nil
	}
	return &listing[i]
}

// Join returns the path of a name in a folder. The workspace itself is ".".
func Join(dir, name string) string {
	if dir == "." {
		return name
	}
	return dir + "/" + name
}
