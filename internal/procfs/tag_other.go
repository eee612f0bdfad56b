//go:build !linux

package procfs

func limitTag(int) uint64 { return 0 }
