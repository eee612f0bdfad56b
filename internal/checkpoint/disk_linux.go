package checkpoint

import "golang.org/x/sys/unix"

// blockSize is the unit of a file system's counts. Bsize is only the size that it likes to
// be written in, which on virtiofs and FUSE can be hundreds of times more.
func blockSize(stat *unix.Statfs_t) uint64 { return uint64(stat.Frsize) }

// networkKind names a file system that other machines may share, or is "".
func networkKind(stat *unix.Statfs_t) string {
	const lustre, gpfs, kafs = 0x0bd00bd0, 0x47504653, 0x6b414653
	return map[uint32]string{
		unix.NFS_SUPER_MAGIC: "NFS", unix.CIFS_SUPER_MAGIC: "SMB", unix.SMB2_SUPER_MAGIC: "SMB", unix.AFS_SUPER_MAGIC: "AFS", kafs: "AFS",
		unix.CEPH_SUPER_MAGIC: "CephFS", unix.V9FS_MAGIC: "9p", lustre: "Lustre", gpfs: "GPFS",
	}[uint32(stat.Type)]
}
