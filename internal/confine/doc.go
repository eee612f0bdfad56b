// Package confine turns a fresh process into a sandbox, and starts commands in it.
//
//	// The host starts the guest with confine.Start, and sends a Setup.
//	box, err := confine.Enter(setup, cgroups)
//	p, err := box.Spawn(confine.Command{Path: "/bin/sh", Argv: argv, Stdio: fds})
//
// The guest stays privileged within its own namespaces, so that it can cover a
// file again. Commands are forked from one thread that has given everything up.
//
// Mounts enforce the file policy. Landlock keeps commands from mounting and from
// tracing or signalling the guest. Seccomp narrows the kernel's surface. The
// host's Unix sockets are guarded by Landlock where it can, and by trapping
// connect where it cannot. The same trap leads TCP connections to the guest's relay.
//
// In a container the runtime has made the namespaces and mounts: see EnterContainer.
//
// Not covered: flaws in the kernel, and the instant between the host replacing
// a covered file and the guest covering it again.
package confine

import (
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// Setup is all that the guest needs to know.
type Setup struct {
	Plan    view.Plan
	Network policy.Network
	// HostPorts and LocalBinding are as in policy.Reach.
	HostPorts    []int
	LocalBinding bool
	// FilesOnly means that no command will run.
	FilesOnly bool
	// Lasting means that it may restore its own files, and be forked.
	Lasting bool
	// Nested means that it is a live fork, with its parent's guest as descriptor parentFD.
	Nested bool
	// Kept means that it gets a Door, and may outlive its host.
	Kept bool
	// Unenforced holds the limits that no cgroup enforces, for the guest to do its best.
	Unenforced policy.Limits
	// LandlockABI is the version of Landlock to use, or 0 for none.
	LandlockABI int
	// Contained is nil unless the guest is in a container.
	Contained *Contained
}

// The versions of Landlock that matter.
const (
	abiRefer       = 2 // before it, any ruleset forbids renames across folders
	abiScopes      = 6
	abiResolveUnix = 9
)

// UsableABI returns the version of Landlock to use where the kernel has abi, but no more than limit.
func UsableABI(abi, limit int) int {
	if min(abi, limit) < abiRefer {
		return 0
	}
	return min(abi, limit)
}

// GuardsSockets reports whether the guest must guard the host's Unix sockets itself.
func (s Setup) GuardsSockets() bool {
	c := s.Contained
	return s.LandlockABI < abiResolveUnix && (c == nil || c.HostFolders && c.Traps && c.Borrows)
}

// LandlockGuardsSockets reports whether that keeps commands from the host's Unix sockets.
func (s Setup) LandlockGuardsSockets() bool { return s.LandlockABI >= abiResolveUnix }

// relaysTCP reports whether the trap leads some connections to the guest's relay.
func (s Setup) relaysTCP() bool {
	return (s.Network.Proxied() || s.LocalBinding) && (s.Contained == nil || s.Contained.Traps)
}

func (s Setup) tethers() bool { return s.Contained != nil && s.Contained.Tether }

// nurses reports whether the trap needs a nursery.
func (s Setup) nurses() bool { return s.relaysTCP() && s.Contained != nil && !s.Contained.Borrows }

func (s Setup) trapsConnect() bool { return s.GuardsSockets() || s.relaysTCP() || s.tethers() }
