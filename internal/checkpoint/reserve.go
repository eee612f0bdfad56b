package checkpoint

import (
	"crypto/rand"
	"os"
)

// Forgetting a checkpoint is a write to the database, which a full disk refuses.
// So the store sets a little room aside, to give up when space must be freed.
const reserveSize = 512 << 10

// ReleaseReserve gives up that room, and reports whether there was any. The next
// Collect that can sets it aside again.
func (s *Store) ReleaseReserve() bool { return os.Remove(s.path(reserveFile)) == nil }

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
