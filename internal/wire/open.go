package wire

import (
	"encoding/json"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// NeedsContainers is the code with which redoubt bridge refuses a driver that only redoubt bridge --containers has.
const NeedsContainers fault.Code = "needs_containers"

// ProtocolVersion is the version of what clients and the bridge say to each other.
const ProtocolVersion = 1

// The methods that are about sandboxes and calls themselves.
var (
	OpenSandbox  = Primitive[OpenParams, Opened]{"sandbox.open", Runs}
	CloseSandbox = Primitive[struct{}, Closed]{"sandbox.close", Runs}
	CancelCall   = Primitive[CancelParams, struct{}]{"call.cancel", Runs}
)

// ClientRequest is what a client's Request frame holds.
type ClientRequest struct {
	Method  string          `json:"method"`
	Params  json.RawMessage `json:"params,omitempty"`
	Sandbox string          `json:"sandbox,omitempty"`
	// ID is the client's name for the call, to cancel it by. No two calls may share one.
	ID string `json:"id,omitempty"`
	// Attempt is the id of the one that the call is part of, if any.
	Attempt string `json:"attempt,omitempty"`
}

// Options are the command line's flags, and a client's keywords. They are laid
// over the policy file: lists add to its lists, and what else is set replaces its.
type Options struct {
	Workspace Text   `json:"workspace,omitempty" jsonschema:"The folder to work in. By default a scratch one."`
	Policy    *Text  `json:"policy,omitempty" jsonschema:"A policy file, in place of the user's."`
	Profile   string `json:"profile,omitempty" jsonschema:"An agent's profile, which comes between that file and the rest."`

	Driver    string   `json:"driver,omitempty" jsonschema:"local, docker or kubernetes."`
	Image     string   `json:"image,omitempty" jsonschema:"The container's image."`
	Workdir   string   `json:"workdir,omitempty" jsonschema:"A folder of the image, to be the workspace."`
	Runtime   string   `json:"runtime,omitempty" jsonschema:"One of Docker's runtimes, or a RuntimeClass."`
	Namespace string   `json:"namespace,omitempty" jsonschema:"The pod's namespace."`
	Accept    []string `json:"accept,omitempty" jsonschema:"The downgrades that a container may have."`

	ReadOnly  Texts `json:"ro,omitempty" jsonschema:"Paths that it may read."`
	ReadWrite Texts `json:"rw,omitempty" jsonschema:"Paths that it may read and write, which no checkpoint covers."`
	Hide      Texts `json:"hide,omitempty" jsonschema:"Paths to cover with an empty file or folder."`
	Protect   Texts `json:"protect,omitempty" jsonschema:"Paths to keep read-only under any grant."`
	Unhide    Texts `json:"unhide,omitempty" jsonschema:"Paths to reveal that are hidden by default."`
	Unprotect Texts `json:"unprotect,omitempty" jsonschema:"Paths that it may write that are protected by default."`
	CopyHome  Texts `json:"copy_home,omitempty" jsonschema:"Paths to seed its private home with."`
	Exclude   Texts `json:"exclude,omitempty" jsonschema:"Paths or globs that checkpoints leave out."`
	Env       Texts `json:"env,omitempty" jsonschema:"Variables: each NAME, to pass it on, or NAME=VALUE."`

	Allow    []string `json:"allow,omitempty" jsonschema:"Hosts that it may reach: each HOST[:PORT]."`
	Deny     []string `json:"deny,omitempty" jsonschema:"Hosts that it may not, whatever allows them."`
	Publish  []string `json:"publish,omitempty" jsonschema:"Its ports to reach from the host's loopback: each [HOSTPORT:]PORT."`
	HostPort []string `json:"host_port,omitempty" jsonschema:"Ports of the host's loopback that it may reach."`
	Secret   []string `json:"secret,omitempty" jsonschema:"Variables that it may use with one host and never read: each NAME@HOST."`

	ShareHome      *bool `json:"share_home,omitempty" jsonschema:"Show the real home, read-only, with its secrets hidden."`
	GPU            *bool `json:"gpu,omitempty" jsonschema:"Pass the GPU's devices and driver libraries."`
	AutoCheckpoint *bool `json:"auto_checkpoint,omitempty" jsonschema:"Take a checkpoint before each call that can write. By default true."`

	Net     *string `json:"net,omitempty" jsonschema:"none, allow, public or host."`
	Timeout *string `json:"timeout,omitempty" jsonschema:"The default for its calls, such as 30s."`
	Memory  *string `json:"memory,omitempty" jsonschema:"Its limit on memory, such as 512M."`
	CPUs    *string `json:"cpus,omitempty" jsonschema:"Its limit on CPUs, such as 1.5."`
	Pids    *string `json:"pids,omitempty" jsonschema:"Its limit on processes and threads."`
	Install string  `json:"install,omitempty" jsonschema:"What python.install accepts: none, wheels or any."`
}

// OpenParams describes a lasting sandbox. With no Workspace, it gets a scratch one.
type OpenParams struct {
	Protocol int `json:"protocol"`
	Options
	// Python names its interpreter. CallerPython is the client's own, to fall back on.
	Python       Text `json:"python,omitempty"`
	CallerPython Text `json:"caller_python,omitempty"`
}

// Opened describes an open sandbox.
type Opened struct {
	ID        string `json:"id"`
	Workspace Text   `json:"workspace"`
	Scratch   bool   `json:"scratch,omitempty"`
	Python    Text   `json:"python,omitempty"`
	// Writable lists the host's folders that the sandbox can write, the workspace first.
	Writable Texts `json:"writable"`
	// Enforced says what is in force, as redoubt policy --json does.
	Enforced json.RawMessage `json:"enforced"`
}

// CancelParams names a call.
type CancelParams struct {
	ID string `json:"id"`
}
