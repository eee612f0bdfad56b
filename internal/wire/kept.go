package wire

import "time"

// GuestVersion covers all that a host and a kept guest say to each other, which after an
// upgrade are different builds. It must rise with any change but a new primitive, or a new
// field that an older guest can safely ignore.
const GuestVersion = 1

// The primitives of a guest that outlives its host.
var (
	// Keep has the guest wait for another host whenever its connection ends. Until the first, it exits then.
	Keep = Primitive[Keeping, struct{}]{"sandbox.keep", Reads}
	// Rejoin is a new host's first call, and returns the last Keeping. By then
	// the calls of the one before have been abandoned, and nothing is paused.
	Rejoin = Primitive[struct{}, Keeping]{"sandbox.rejoin", Reads}
	// RetainStates ends every state but those named, and unpins those. It returns the ones that there are.
	RetainStates = Primitive[DropParams, DropParams]{"memory.retain", Reads}
)

// Keeping is what a guest holds for its next host.
type Keeping struct {
	// Key opens what the host has written down. It is in no file.
	Key []byte `json:"key"`
	// Until is when the guest ends itself, if it has no host then. The zero time is never.
	Until time.Time `json:"until,omitzero"`
}

// WithItsHost is the Until of a guest that is to end with its host, as one that is not kept does.
func WithItsHost() time.Time { return time.Unix(1, 0) }
