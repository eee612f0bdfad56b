//go:build !linux

package guest

// RunIfGuest does nothing: a guest runs only on Linux.
func RunIfGuest() {}
