package policy

// Network is a network mode.
type Network string

// The network modes.
const (
	NetNone   Network = "none"   // a loopback of the sandbox's own, and nothing else
	NetAllow  Network = "allow"  // what Reach.Allow names
	NetPublic Network = "public" // that, and every public address
	NetHost   Network = "host"   // the host's whole network
)

// Proxied reports whether the host's proxy decides on each connection.
func (n Network) Proxied() bool { return n == NetAllow || n == NetPublic }

// Reach is what a sandbox may connect to, and what may connect to it.
type Reach struct {
	// Allow and Deny hold host rules. A denial beats an allowance.
	Allow []string `json:"allow,omitempty"`
	Deny  []string `json:"deny,omitempty"`
	// DenyAddresses holds addresses and ranges that no name may lead to.
	DenyAddresses []string `json:"denyAddresses,omitempty"`
	// Publish holds [HOSTPORT:]PORT: a server inside that the host's loopback leads to.
	Publish []string `json:"publish,omitempty"`
	// HostPorts are the ports of the host's loopback that the sandbox's leads to.
	HostPorts []int `json:"hostPorts,omitempty"`
	// LocalBinding joins the two loopbacks, both ways and on every port.
	LocalBinding bool `json:"localBinding,omitempty"`
	// UnixSockets are the paths of the host's sockets that may be connected to.
	UnixSockets []string `json:"unixSockets,omitempty"`
	// Secrets holds NAME@HOST: the host's variable NAME, for use with HOST alone.
	Secrets []string `json:"secrets,omitempty"`
}
