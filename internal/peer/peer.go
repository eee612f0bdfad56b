// Package peer asks the kernel who is at the other end of a local connection.
//
//	if err := peer.Check(conn); err != nil {
//		// ask for a token
//	}
//
// A program of the user's that forwards connections, such as ssh -L or a proxy,
// counts as the user. Only Redoubt's own relays are told apart.
package peer

import "errors"

var (
	errOtherUser = errors.New("it belongs to another user")
	errConfined  = errors.New("it is not a process of this user outside every sandbox")
)
