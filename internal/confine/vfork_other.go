//go:build linux && !amd64

package confine

import "golang.org/x/sys/unix"

func (sc *script) clone() (uintptr, unix.Errno) { return sc.fork() }
