//go:build !linux

package egress

import (
	"path/filepath"
	"syscall"
)

// pinSocket can only check here: without O_PATH, a socket's file cannot be held.
func pinSocket(path string) (address string, release func(), err error) {
	if address, err = filepath.EvalSymlinks(path); err == nil && address != path {
		err = errMoved
	}
	return address, func() {}, err
}

// markRelay has nothing to do here, where a gateway asks everyone for a token.
func markRelay(string, string, syscall.RawConn) error { return nil }
