//go:build !linux

package checkpoint

import "golang.org/x/sys/unix"

func blockSize(stat *unix.Statfs_t) uint64 { return uint64(stat.Bsize) }

func networkKind(stat *unix.Statfs_t) string {
	return map[string]string{"nfs": "NFS", "smbfs": "SMB"}[unix.ByteSliceToString(stat.Fstypename[:])]
}
