package confine

import (
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
)

// A contained guest is process 1 of a container that something else has made. It has no
// capability, and so no namespace or mount of its own. It greets each connection with
// its Facts. The first answers with a Setup, and the guest replies with a view.Interpreter.

// The arguments with which the program is started in a container.
const (
	ContainedFlag = "--contained"
	// AttachedFlag is ContainedFlag with stdin and stdout as the first connection, which spares starting a door.
	AttachedFlag = "--contained-attached"
	// DoorFlag hands stdin and stdout to the guest, as a connection.
	DoorFlag = "--contained-door"
	// InstallFlag copies the programs to the folder that follows it, and makes any further ones.
	InstallFlag = "--contained-install"
	// SealFlag makes a copy of the program fit to be a door, as InstallFlag does.
	SealFlag = "--contained-seal"
)

// Facts is what a contained guest finds around it.
type Facts struct {
	// Version is its wire.GuestVersion.
	Version int `json:"version"`
	// Entered says that it has had its Setup, and so leaves the rest out.
	Entered bool `json:"entered,omitempty"`

	// Env holds the image's variables, and OwnsHome says that HOME among them can be written.
	Env      []string `json:"env,omitempty"`
	OwnsHome bool     `json:"owns_home,omitempty"`
	Landlock int      `json:"landlock,omitempty"`
	// Traps says that there is seccomp notification, and Borrows that a trap can copy its caller's descriptors.
	Traps   bool `json:"traps,omitempty"`
	Borrows bool `json:"borrows,omitempty"`
	// Networked says that there is an interface beside the loopback, and Tethers that commands can be bound to that for good.
	Networked bool `json:"networked,omitempty"`
	Tethers   bool `json:"tethers,omitempty"`
}

// Contained is the part of a Setup that is only for a contained guest.
type Contained struct {
	// Traps and Borrows are as in Facts.
	Traps, Borrows bool
	// Tether leaves commands no network socket but TCP on the loopback.
	Tether bool
	// HostFolders says that some are mounted, and may have the host's sockets in them.
	HostFolders bool
	// KeepUncovered lets the sandbox go on when the host has replaced a covered file.
	KeepUncovered bool
	// Sources are the host's files that must be what is mounted at their paths.
	Sources []Source
	// Python, if set, is the interpreter to look for, with Path as the PATH.
	Python *view.PythonRequest
	Path   string
	// Memory is the container's limit, for the guest to keep itself where the kernel would kill it along with a command.
	Memory int64
	// Grace is how long a lasting guest that is not kept waits for a new connection.
	Grace time.Duration
}

// Source is the identity of a mounted file.
type Source struct {
	Path          string
	Device, Inode uint64
}
