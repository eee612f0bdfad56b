package checkpoint

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestWhatStatfsSaysOfOtherDisks(t *testing.T) {
	if got := blockSize(&unix.Statfs_t{Bsize: 1 << 20, Frsize: 4096}); got != 4096 {
		t.Errorf("virtiofs's blocks have %d bytes", got)
	}
	if networkKind(&unix.Statfs_t{Type: unix.SMB2_SUPER_MAGIC}) != "SMB" || NetworkDisk("/proc") != "" {
		t.Error("the wrong disk is taken for a network's")
	}
}
