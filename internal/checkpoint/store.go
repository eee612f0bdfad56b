// Package checkpoint keeps checkpoints in a content-addressed store on the host.
//
//	cp, err := store.Save(ctx, conn, checkpoint.SaveOptions{Workspace: dir})
//	...
//	err = store.Verify(ctx, plan.Steps)
//	err = store.Apply(ctx, conn, plan.Steps)
//
// Objects (chunks of files, and listings of folders) lie in pack files that never
// change once written. The database has a row for each checkpoint, pack and
// object, and the small pack of an incremental save lies in its row. Three rules
// keep files and rows in step through any crash:
//
//  1. A pack is on disk before a transaction names it. A pack that the database
//     does not name is therefore a leftover.
//  2. A checkpoint is committed only once every object below its root has been
//     found. To make that cheap, what it shares with an earlier checkpoint is
//     taken on trust, unless damage has come to light since: each discovery
//     starts a new generation, and trust does not cross generations.
//  3. Only Collect deletes packs that the database names, and it runs alone.
//
// The store keeps one copy of each object. It notices damage and never serves
// it, but can repair it only from a workspace that still has the same bytes.
package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/klauspost/compress/zstd"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// formatVersion covers the store's folder, its packs and the encoding of trees.
const formatVersion = 1

// What the store's folder holds.
const (
	versionFile   = "version"
	lockFile      = "lock"
	turnstileFile = "turnstile"
	reserveFile   = "reserve"
	packsDir      = "packs"
	cachesDir     = "caches"
)

// The ways out. A plain gc seldom is one, as retention has already been applied.
const (
	shrinkHint = "forget old runs with `redoubt gc --keep N`, leave large folders out with --exclude"
	spaceHint  = "delete files that you do not need, " + shrinkHint
	floorHint  = spaceHint + ", or lower checkpoints.minFree in the policy file"
	quotaHint  = shrinkHint + ", or raise checkpoints.quota in the policy file"
)

// Store is the checkpoint store. It is safe for concurrent use, also by several
// processes. Apart from Drop and Adopt, its methods start transactions of their own, so
// they must not be called from inside one.
type Store struct {
	dir      string
	db       *eventlog.DB
	decoder  func() (*zstd.Decoder, error)
	encoders sync.Pool // making one costs more than a small save's compression
	listings listingCache

	// Tests replace these two.
	packSize  int64
	diskSpace func(dir string) (free, total int64, err error)

	mu     sync.Mutex // guards holds and shared
	holds  int
	shared *fileLock // nil unless holds > 0
}

// Open opens the store in stateDir, creating it if need be. The caller keeps db.
func Open(stateDir string, db *eventlog.DB) (*Store, error) {
	s := &Store{
		dir:       filepath.Join(stateDir, "store"),
		db:        db,
		decoder:   sync.OnceValues(newDecoder),
		packSize:  defaultPackSize,
		diskSpace: diskSpace,
	}
	text, err := os.ReadFile(s.path(versionFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = s.create()
	} else if err == nil {
		err = checkVersion(strings.TrimSpace(string(text)))
	}
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", s.dir, classify(err))
	}
	return s, nil
}

func checkVersion(text string) error {
	switch version, err := strconv.Atoi(text); {
	case err != nil || version < 1:
		return fault.New(fault.Damaged, "its version file holds %.20q, which is not a format version", text)
	case version > formatVersion:
		return fault.New(fault.Unsupported, "a newer Redoubt wrote this store: it has format version %d, and this one reads up to %d", version, formatVersion).
			WithHint("upgrade Redoubt, or set REDOUBT_HOME to another folder")
	}
	return nil
}

// create may run in several processes at once. The version file comes last, so
// whoever finds it finds the folders on disk too.
func (s *Store) create() error {
	for _, name := range []string{packsDir, cachesDir} {
		if err := os.MkdirAll(s.path(name), 0o700); err != nil {
			return err
		}
	}
	stateDir := filepath.Dir(s.dir)
	if err := errors.Join(syncDir(s.dir), syncDir(stateDir)); err != nil {
		return err
	}
	_ = syncDir(filepath.Dir(stateDir)) // not ours, so it may be unreadable

	f, err := os.CreateTemp(s.dir, versionFile+".*")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(f, formatVersion)
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), s.path(versionFile))
	}
	if err != nil {
		_ = os.Remove(f.Name())
		return err
	}
	s.fillReserve()
	return nil
}

// Close releases any Hold that is left.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shared.unlock()
	s.shared = nil
	return nil
}

// Size returns the bytes that the store's packs take, which is what a quota bounds.
func (s *Store) Size() (size int64, err error) {
	err = s.db.Read(func(tx *eventlog.Tx) error {
		size, err = storeSize(tx)
		return err
	})
	return size, err
}

func (s *Store) path(elem ...string) string { return filepath.Join(s.dir, filepath.Join(elem...)) }

// workers is how many goroutines hash and compress. With more, the guest or the
// disk is the limit, and only memory use would grow.
func workers() int { return min(runtime.GOMAXPROCS(0), 4) }

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// readNames lists a folder, without the sorting and allocations of os.ReadDir.
// A folder that is gone holds nothing.
func readNames(dir string) ([]string, error) {
	f, err := os.Open(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	names, err := f.Readdirnames(0)
	return names, errors.Join(err, f.Close())
}

// classify turns a full disk into a fault that says what to do.
func classify(err error) error {
	known, _ := errors.AsType[*fault.Error](err)
	if (errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)) && (known == nil || known.Code != fault.NoSpace) {
		return fault.New(fault.NoSpace, "the disk that holds the checkpoint store is full: %w", err).WithHint(spaceHint)
	}
	return err
}
