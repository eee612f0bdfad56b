package wire

import "encoding/json"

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
	Workspace Text  `json:"workspace,omitempty"`
	Policy    *Text `json:"policy,omitempty"`
	// Profile names an agent's profile, which comes between the file and the rest.
	Profile string `json:"profile,omitempty"`

	ReadOnly  Texts `json:"ro,omitempty"`
	ReadWrite Texts `json:"rw,omitempty"`
	Hide      Texts `json:"hide,omitempty"`
	Protect   Texts `json:"protect,omitempty"`
	Unhide    Texts `json:"unhide,omitempty"`
	Unprotect Texts `json:"unprotect,omitempty"`
	CopyHome  Texts `json:"copy_home,omitempty"`
	Exclude   Texts `json:"exclude,omitempty"`
	Env       Texts `json:"env,omitempty"`

	Allow    []string `json:"allow,omitempty"`
	Deny     []string `json:"deny,omitempty"`
	Publish  []string `json:"publish,omitempty"`
	HostPort []string `json:"host_port,omitempty"`
	Secret   []string `json:"secret,omitempty"`

	ShareHome *bool `json:"share_home,omitempty"`
	GPU       *bool `json:"gpu,omitempty"`
	// AutoCheckpoint is for lasting sandboxes, and has no flag.
	AutoCheckpoint *bool `json:"auto_checkpoint,omitempty"`

	Net     *string `json:"net,omitempty"`
	Timeout *string `json:"timeout,omitempty"`
	Memory  *string `json:"memory,omitempty"`
	CPUs    *string `json:"cpus,omitempty"`
	Pids    *string `json:"pids,omitempty"`
	Install string  `json:"install,omitempty"`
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
