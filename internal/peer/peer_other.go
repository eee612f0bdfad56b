//go:build !linux

package peer

import (
	"errors"
	"net"
)

// Check vouches for nobody on this system.
func Check(net.Conn) error { return errors.New("only Linux can say who it is") }
