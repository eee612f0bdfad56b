// Package network is the sandbox's side of its network. It decides nothing:
// each connection becomes a pipe to the host, which does.
//
//	n, err := network.Listen(setup, box)  // before any command starts
//	n.Serve(host, table)
//
// Programs that read the proxy variables come to the proxy port. The others get
// a made-up address from the DNS stub, and confine's trap leads their connection
// to the relay port, where that address turns back into a name.
//
// Not covered: anything but TCP, which has no route and fails at once. And a
// trapped socket names the relay, not its destination, as its peer.
package network
