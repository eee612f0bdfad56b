package snapshot

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// roomyCache holds the cache of some 80,000 files. Pages that are never
	// written cost nothing, whereas each copy of a cache faults in new ones.
	roomyCache = 8 << 20
	// cachePiece is small enough to be copied through memory that is already warm.
	cachePiece = 64 << 10

	// Effort is counted in bytes read and sent. Opening a file or listing a folder,
	// with the host's search for the object, is about as much as this many.
	objectEffort = 4 << 10
	// A cache is renewed once its being out of date costs a scan this fraction of its size.
	renewalFraction = 16
)

// nextCache is the cache that a scan would leave, and how it differs from the last.
type nextCache struct {
	records  []*record
	changed  int   // records
	obsolete int64 // bytes of the last cache that were of no use
}

func newNextCache(last cache, folders int) *nextCache {
	n := &nextCache{records: make([]*record, 0, folders+2)}
	for _, r := range last {
		n.obsolete += r.size()
	}
	return n
}

func (r *record) size() int64 { return int64(len(r.path) + len(r.listing) + len(r.items)) }

// add appends a record, given the last cache's for that folder, if any.
func (n *nextCache) add(r, last *record) {
	n.records = append(n.records, r)
	if r.equal(last) {
		n.obsolete -= r.size()
	} else {
		n.changed++
	}
}

// worthSending reports whether to replace the host's cache. An older one is as
// safe, since nothing is taken from it that a stamp does not prove, but each scan
// then repeats this one's work. After a small edit of a large tree, that is far
// less work than sending and storing megabytes.
func (n *nextCache) worthSending(lastSize int, readEffort int64) bool {
	repeated := readEffort + int64(n.changed)*objectEffort + n.obsolete
	return n.changed > 0 && repeated >= int64(lastSize)/renewalFraction
}

func (n *nextCache) send(s *wire.Stream) error {
	piece, sum := []byte(cacheMagic), uint32(0)
	for _, r := range n.records {
		if piece = appendRecord(piece, r); len(piece) < cachePiece {
			continue
		}
		sum = crc32.Update(sum, crc32.IEEETable, piece)
		if err := s.SendPieces(wire.Cache, piece); err != nil {
			return err
		}
		piece = piece[:0]
	}
	return s.SendPieces(wire.Cache, binary.BigEndian.AppendUint32(piece, crc32.Update(sum, crc32.IEEETable, piece)))
}
