package checkpoint

import (
	"cmp"
	"encoding/binary"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// smallSave is what a save may add whatever the quota and the floor say. A
// restore saves the present first, and a full store must not prevent an undo.
const smallSave = 128 << 10

// checkQuota refuses a save that adds bytes to a store of that size.
func (o *SaveOptions) checkQuota(size, added int64) error {
	if o.Quota <= 0 || added <= smallSave || size+added <= int64(o.Quota) {
		return nil
	}
	return fault.New(fault.NoSpace, "the checkpoint store holds %v, and this checkpoint would take it past its quota of %v",
		policy.Size(size), o.Quota).WithHint(quotaHint)
}

// CheckRoom refuses to write more bytes if that would leave too few free.
func (s *Store) CheckRoom(minFree policy.Size, more int64) error {
	if minFree <= 0 {
		return nil
	}
	free, total, err := s.diskSpace(s.dir)
	if err != nil {
		return err
	}
	// A file system that does not know its size reports none, and has no floor.
	if floor := min(int64(minFree), total/20); floor > 0 && free-more < floor {
		return fault.New(fault.NoSpace, "this checkpoint would leave less than %v free on the disk that holds %s",
			policy.Size(floor), s.dir).WithHint(floorHint)
	}
	return nil
}

func diskSpace(dir string) (free, total int64, err error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	block := blockSize(&stat)
	return int64(stat.Bavail * block), int64(stat.Blocks * block), nil
}

// NetworkDisk names the file system that dir is on if other machines may share that, and is otherwise "".
func NetworkDisk(dir string) string {
	var stat unix.Statfs_t
	_ = unix.Statfs(dir, &stat) // then it is of no kind
	return networkKind(&stat)
}

// allowance is how much more of something a guest may send.
type allowance struct {
	left int64
	what string
}

func (a *allowance) spend(n int) error {
	if a.left -= int64(n); a.left < 0 {
		return fault.New(fault.TooLarge, "the sandbox sent more %s than a workspace within the limits could have", a.what).
			WithHint("leave large folders out with --exclude, or raise checkpoints.maxFiles and checkpoints.maxSize")
	}
	return nil
}

// allowances bound the memory, disk and time that a guest can make one scan cost
// the host. The guest enforces the scan's limits exactly; these are several
// times wider, and only stop a guest that does not.
type allowances struct {
	objects, bytes, cache, asked, messages allowance
	// These two are for the tree as it unfolds. A few listings that name each other, or one chunk,
	// many times over could stand for more than anyone can walk or restore.
	entries, content allowance
}

// frame charges for one that a scan sent.
func (a *allowances) frame(kind wire.Kind, data []byte) error {
	switch kind {
	case wire.Object:
		return cmp.Or(a.objects.spend(1), a.bytes.spend(len(data)))
	case wire.Cache:
		return cmp.Or(a.messages.spend(1), a.cache.spend(len(data)))
	default:
		return a.messages.spend(1 + len(data)>>10)
	}
}

// decode is tree.DecodeListing, but for one that is too long ever to be accepted, which it does not make room for.
func (a *allowances) decode(data []byte) ([]tree.Entry, error) {
	count, _ := binary.Uvarint(data)
	if trial := a.entries; count <= uint64(len(data)) {
		if err := trial.spend(int(count)); err != nil {
			return nil, err
		}
	}
	listing, err := tree.DecodeListing(data)
	if err != nil {
		return nil, fault.New(fault.Invalid, "the sandbox sent a bad listing: %w", err)
	}
	return listing, nil
}

// listed charges for a folder's entries, by the memory that they take in a list of paths.
func (a *allowances) listed(path string, listing []tree.Entry) error {
	const bytesPerEntry = 512
	cost := 0
	for i := range listing {
		e := &listing[i]
		cost += 1 + len(e.Extents) + (len(path)+len(e.Name)+len(e.Target)+len(e.Group))/bytesPerEntry
	}
	return a.entries.spend(cost)
}

func newAllowances(scan wire.ScanParams) allowances {
	files, size := int64(1<<26), int64(1<<44) // for a scan without limits
	if scan.MaxFiles > 0 {
		files = min(files, int64(scan.MaxFiles))
	}
	if scan.MaxSize > 0 {
		size = min(size, int64(scan.MaxSize))
	}
	objects := 1<<17 + 2*files + size>>14
	bytes := 2*tree.MaxListing + 2*size + files*tree.MaxPath
	return allowances{
		objects:  allowance{objects, "objects"},
		bytes:    allowance{bytes, "data"},
		content:  allowance{2 * bytes, "content"},
		messages: allowance{2 * objects, "messages"},
		cache:    allowance{min(16<<20+128*objects, 1<<30), "stat cache"},
		entries:  allowance{2 * objects, "names and chunks"},
		asked:    allowance{16 * objects, "questions"},
	}
}
