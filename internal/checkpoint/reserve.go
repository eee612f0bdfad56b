package checkpoint

import (
	"crypto/rand"
	"os"
	"path/filepath"
)

// Forgetting a checkpoint is a write to the database, which a full disk refuses.
// So the store sets a little room aside, to give up when space must be freed.
const reserveSize = 512 << 10

// ReleaseReserve gives up that room, and reports whether there was any. The next
// Collect that can sets it aside again.
func (s *Store) ReleaseReserve() bool { return os.Remove(s.path(reserveFile)) == nil }

// LendReserve gives it up if the disk is full, and returns a function that sets it aside again if it can.
func LendReserve(stateDir string) (reclaim func()) {
	s := &Store{dir: filepath.Join(stateDir, "store")}
	if free, total, err := diskSpace(s.dir); err != nil || total == 0 || free >= reserveSize || !s.ReleaseReserve() {
		return func() {}
	}
	return s.fillReserve
}

// fillReserve ignores errors: the store works without one.
func (s *Store) fillReserve() {
	name := s.path(reserveFile)
	if info, err := os.Lstat(name); err == nil && info.Size() == reserveSize {
		return
	}
	filler := make([]byte, reserveSize)
	_, _ = rand.Read(filler) // zeros would take no room on a file system that compresses
	if os.WriteFile(name, filler, 0o600) != nil {
		_ = os.Remove(name)
	}
}
