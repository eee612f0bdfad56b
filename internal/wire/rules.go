package wire

// The primitives by which a sandbox's owner changes its network. No guest serves them.
var (
	AllowHosts  = Primitive[HostsParams, Rules]{"network.allow", Writes}
	DenyHosts   = Primitive[HostsParams, Rules]{"network.deny", Writes}
	PublishPort = Primitive[PublishParams, Published]{"network.publish", Writes}
)

// HostsParams holds host rules, as --allow and --deny take them.
type HostsParams struct {
	Hosts []string `json:"hosts" jsonschema:"Each a name, *.name, address or range, perhaps with :PORT."`
}

// Rules are the host rules in force.
type Rules struct {
	Allow []string `json:"allow"`
	Deny  []string `json:"deny"`
}

// PublishParams names a port inside. Without HostPort, the host's port of the
// same number leads to it, or any other if that is taken.
type PublishParams struct {
	Port     int `json:"port" jsonschema:"The port inside."`
	HostPort int `json:"host_port,omitempty" jsonschema:"The host's port. By default the same, or any other if that is taken."`
}

// Published says where on the host's loopback a port inside is reached.
type Published struct {
	Port    int    `json:"port"`
	Address string `json:"address"`
}
