package wire

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// SandboxConfig describes a sandbox of a gateway's. With neither Workspace nor MountSource, it gets a scratch one.
type SandboxConfig struct {
	Name      string            `json:"name,omitempty" jsonschema:"A unique name, which serves wherever the id does."`
	Labels    map[string]string `json:"labels,omitempty" jsonschema:"Any keys and values, to filter lists by."`
	Lifecycle Lifecycle         `json:"lifecycle,omitzero" jsonschema:"When it is stopped unasked."`

	Options
	Python       Text    `json:"python,omitempty" jsonschema:"Its Python interpreter."`
	CallerPython Text    `json:"caller_python,omitempty" jsonschema:"The interpreter to fall back on."`
	Caller       *Caller `json:"caller,omitempty" jsonschema:"The folder and variables of a client on the gateway's machine."`

	// The rest are PrimitiveBox's spellings.
	MountSource    Text          `json:"mount_source,omitempty" jsonschema:"The same as workspace."`
	MountTarget    Text          `json:"mount_target,omitempty" jsonschema:"Where the workspace is inside, which is always its own path."`
	CPULimit       float64       `json:"cpu_limit,omitempty" jsonschema:"The same as cpus."`
	MemoryLimit    int64         `json:"memory_limit,omitempty" jsonschema:"The same as memory, in MiB."`
	DiskLimit      int64         `json:"disk_limit,omitempty" jsonschema:"Refused: no driver enforces one."`
	NetworkEnabled bool          `json:"network_enabled,omitempty" jsonschema:"The public internet, unless hosts are named."`
	AllowedHosts   []string      `json:"allowed_hosts,omitempty" jsonschema:"The same as allow."`
	NetworkPolicy  NetworkPolicy `json:"network_policy,omitzero" jsonschema:"Another spelling of net and allow."`
	User           string        `json:"user,omitempty" jsonschema:"Only the gateway's own user."`
	Packages       []string      `json:"packages,omitempty" jsonschema:"Refused: these are PrimitiveBox's adapters."`
}

// Lifecycle says when a sandbox expires, counted from each start. Zero means never.
type Lifecycle struct {
	TTLSeconds     float64 `json:"ttl_seconds,omitempty" jsonschema:"Seconds after its start."`
	IdleTTLSeconds float64 `json:"idle_ttl_seconds,omitempty" jsonschema:"Seconds after the end of its last call."`
}

// Caller stands in for the gateway's own folder and variables.
type Caller struct {
	Cwd Text  `json:"cwd,omitempty" jsonschema:"What relative paths start from."`
	Env Texts `json:"env,omitempty" jsonschema:"Each NAME=VALUE: what env and secret take values from."`
}

// NetworkPolicy is PrimitiveBox's.
type NetworkPolicy struct {
	Mode       string   `json:"mode,omitempty" jsonschema:"none, full (the public internet) or policy."`
	AllowHosts []string `json:"allow_hosts,omitempty"`
	AllowCIDRs []string `json:"allow_cidrs,omitempty"`
	AllowPorts []int    `json:"allow_ports,omitempty" jsonschema:"The only ports on which those are reached."`
}

// DecodeSandboxConfig reads a client's, and refuses any key that it does not have.
// Its env may be a list, as in Options, or an object of names and values.
func DecodeSandboxConfig(data []byte) (SandboxConfig, error) {
	var keys map[string]json.RawMessage
	if json.Unmarshal(data, &keys) == nil && bytes.HasPrefix(keys["env"], []byte("{")) {
		var values map[string]Text
		if json.Unmarshal(keys["env"], &values) != nil {
			return SandboxConfig{}, fault.New(fault.Invalid, "a value in env is not a string").WithHint(`write {"DEBUG": "1"}`)
		}
		pairs := Texts{}
		for _, name := range slices.Sorted(maps.Keys(values)) {
			if strings.Contains(name, "=") {
				return SandboxConfig{}, fault.New(fault.Invalid, "a name in env has an = in it").WithHint(`write {"DEBUG": "1"}`)
			}
			pairs = append(pairs, name+"="+string(values[name]))
		}
		keys["env"], _ = json.Marshal(pairs) // strings, and then what has just been decoded
		data, _ = json.Marshal(keys)
	}
	if data = bytes.TrimSpace(data); len(data) > 0 && !json.Valid(data) { // Decode would stop after the first value
		return SandboxConfig{}, fault.New(fault.Invalid, "the sandbox's config: %w", json.Unmarshal(data, &keys)).WithHint("send one JSON object")
	}
	return Primitive[SandboxConfig, SandboxRecord]{Name: "the sandbox's config"}.Decode(data)
}

// The statuses of a sandbox.
const (
	StatusCreating  = "creating" // also while it starts again
	StatusRunning   = "running"
	StatusStopped   = "stopped"
	StatusError     = "error" // its guest died; it can be started again
	StatusDestroyed = "destroyed"
)

// SandboxRecord describes a sandbox of a gateway's. Its times are Unix seconds.
type SandboxRecord struct {
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
	// Parent is the id of the sandbox that it was forked from.
	Parent string `json:"parent,omitempty"`
	// Owned says that it is destroyed when its creator lets go, or its gateway ends.
	Owned bool `json:"owned,omitempty"`
	// Config is what was asked for, without env and caller.
	Config SandboxConfig     `json:"config"`
	Labels map[string]string `json:"labels"`

	Status       string `json:"status"`
	HealthStatus string `json:"health_status"`
	// Reason says what happened to one that is not running, as in "expired after 1h0m0s without a call".
	Reason string `json:"reason,omitempty"`
	// Warnings say what its last stop or start could not keep.
	Warnings []string `json:"warnings,omitempty"`
	// Opened is there while it runs.
	Opened *Opened `json:"opened,omitempty"`

	CreatedAt      int64 `json:"created_at"`
	UpdatedAt      int64 `json:"updated_at"` // when its status last changed
	LastAccessedAt int64 `json:"last_accessed_at"`
	ExpiresAt      int64 `json:"expires_at,omitempty"`

	Driver       string            `json:"driver"`
	Namespace    string            `json:"namespace"`
	ContainerID  string            `json:"container_id"`
	RPCEndpoint  string            `json:"rpc_endpoint"` // the gateway fills in these two
	RPCPort      int               `json:"rpc_port"`
	Capabilities []Capability      `json:"capabilities"`
	Metadata     map[string]string `json:"metadata"`
}

// Capability says whether a sandbox's driver can do something.
type Capability struct {
	Name      string `json:"name"`
	Supported bool   `json:"supported"`
	Notes     string `json:"notes,omitempty"`
}

// ForkRequest describes a fork of a gateway's sandbox.
type ForkRequest struct {
	ForkParams
	Name      string            `json:"name,omitempty" jsonschema:"A unique name for the fork."`
	Labels    map[string]string `json:"labels,omitempty" jsonschema:"Laid over its parent's."`
	Lifecycle Lifecycle         `json:"lifecycle,omitzero" jsonschema:"In place of its parent's."`
}
