//go:build !linux

package apps

// RunIfBuiltin does nothing: a sandbox is always Linux.
func RunIfBuiltin() {}
