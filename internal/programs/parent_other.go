//go:build !linux

package programs

// OnParentExit would call f once the process that started this one has ended.
func OnParentExit(func()) {}
