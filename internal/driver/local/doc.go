// Package local runs sandboxes on this machine, without privileges: it starts
// the running program again as a guest, in new namespaces. That program must
// call guest.RunIfGuest first thing.
package local

// Driver is the local driver.
type Driver struct {
	// Program is what to start as the guest, if not the running one.
	Program string
}

// Check is one thing that a machine can or cannot do for a sandbox.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Status is the outcome of a Check.
type Status string

// The outcomes.
const (
	OK     Status = "ok"
	Weaker Status = "weaker" // sandboxes run, and say what they do instead
	Failed Status = "failed" // no sandbox runs
)
