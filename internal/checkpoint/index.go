package checkpoint

import (
	"bytes"
	"cmp"
	"math"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// location says where an object lies. The zero location is nowhere.
type location struct {
	pack   packID
	start  int64  // of its bytes in the pack, after the record's header
	stored uint32 // their length: less than size if they are compressed
	size   uint32
}

func (l location) found() bool { return l.pack != 0 }

// object is a row of the index.
type object struct {
	digest tree.Digest
	location
}

func byDigest(a, b object) int { return bytes.Compare(a.digest[:], b.digest[:]) }

func byLocation(a, b object) int {
	return cmp.Or(cmp.Compare(a.pack, b.pack), cmp.Compare(a.start, b.start))
}

func scanLocation(r eventlog.Row) location {
	return location{packID(r.Int(0)), r.Int(1), uint32(r.Int(2)), uint32(r.Int(3))}
}

func scanDigest(r eventlog.Row, column int) (d tree.Digest) {
	copy(d[:], r.Blob(column))
	return d
}

// locate fills in the locations of those objects that the index has.
func (s *Store) locate(objects []object) error {
	if len(objects) == 0 {
		return nil
	}
	return s.db.Read(func(tx *eventlog.Tx) error {
		for i := range objects {
			o := &objects[i]
			err := tx.Query(`SELECT pack, start, stored, size FROM objects WHERE digest = ?`, func(r eventlog.Row) error {
				o.location = scanLocation(r)
				return nil
			}, o.digest[:])
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// putObjects indexes objects, in place of any other copies.
func putObjects(tx *eventlog.Tx, objects []object) error {
	slices.SortFunc(objects, byDigest) // so that each page of the index is visited once
	for i := range objects {
		o := &objects[i]
		err := tx.Exec(`INSERT OR REPLACE INTO objects (digest, pack, start, stored, size) VALUES (?, ?, ?, ?, ?)`,
			o.digest[:], int64(o.pack), o.start, int64(o.stored), int64(o.size))
		if err != nil {
			return err
		}
	}
	return nil
}

// deleteObjects takes objects out of the index, except those that a save has
// meanwhile stored afresh.
func deleteObjects(tx *eventlog.Tx, objects []object) error {
	for i := range objects {
		o := &objects[i]
		if err := tx.Exec(`DELETE FROM objects WHERE digest = ? AND pack = ?`, o.digest[:], int64(o.pack)); err != nil {
			return err
		}
	}
	return nil
}

// packSizes returns the packs that the database names, from an id on.
func packSizes(tx *eventlog.Tx, least packID) (map[packID]int64, error) {
	sizes := map[packID]int64{}
	err := tx.Query(`SELECT id, size FROM packs WHERE id >= ?`, func(r eventlog.Row) error {
		sizes[packID(r.Int(0))] = r.Int(1)
		return nil
	}, int64(least))
	return sizes, err
}

func deletePacks(tx *eventlog.Tx, ids []packID) error {
	for _, id := range ids {
		if err := tx.Exec(`DELETE FROM packs WHERE id = ?`, int64(id)); err != nil {
			return err
		}
	}
	return nil
}

func storeSize(tx *eventlog.Tx) (int64, error) { return queryInt(tx, `SELECT sum(size) FROM packs`) }

func currentGeneration(tx *eventlog.Tx) (int64, error) {
	return queryInt(tx, `SELECT generation FROM store`)
}

func queryInt(tx *eventlog.Tx, sql string, args ...any) (n int64, err error) {
	err = tx.Query(sql, func(r eventlog.Row) error {
		n = r.Int(0)
		return nil
	}, args...)
	return n, err
}

// inventory is all that the database says of the store at one instant.
type inventory struct {
	checkpoints []Checkpoint
	objects     []object // in order of digest
	packs       map[packID]int64
}

func (s *Store) takeInventory() (*inventory, error) {
	inv := new(inventory)
	return inv, s.db.Read(func(tx *eventlog.Tx) (err error) {
		if inv.checkpoints, err = allCheckpoints(tx); err != nil {
			return err
		}
		if inv.packs, err = packSizes(tx, math.MinInt64); err != nil {
			return err
		}
		return tx.Query(`SELECT pack, start, stored, size, digest FROM objects ORDER BY digest`, func(r eventlog.Row) error {
			inv.objects = append(inv.objects, object{scanDigest(r, 4), scanLocation(r)})
			return nil
		})
	})
}

// position returns where d is in inv.objects, if it is.
func (inv *inventory) position(d tree.Digest) (int, bool) {
	return slices.BinarySearchFunc(inv.objects, object{digest: d}, byDigest)
}

// object returns the object that d names, which may be nowhere.
func (inv *inventory) object(d tree.Digest) object {
	if i, ok := inv.position(d); ok {
		return inv.objects[i]
	}
	return object{digest: d}
}
