package wire

import (
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// The guest's primitives.
var (
	// Exec runs a command until its first process exits, and keeps no output. The host
	// sends Stdin and End; the guest sends Started, Stdout, Stderr and Stopped.
	Exec = Primitive[ExecParams, ExecResult]{"shell.attach", Runs}
	// Control signals, suspends, resumes or resizes a running command.
	Control = Primitive[ControlParams, Controlled]{"shell.control", Runs}
	// Measure says what the sandbox's processes take. It is for containers, whose processes the host cannot see.
	Measure = Primitive[struct{}, Use]{"shell.measure", Reads}
	// Scan saves the workspace. The host sends the last Cache and End; the guest
	// sends Progress, each new Object, and a new Cache if that changed. With a
	// Base, the host holds the Cache back, and the guest sends Ask for what it needs.
	Scan = Primitive[ScanParams, ScanResult]{"snapshot.scan", Reads}
	// Apply restores. The host sends each Step, followed by the Objects of a
	// file that it creates, and then End.
	Apply = Primitive[ApplyParams, struct{}]{"snapshot.apply", Writes}
	// Inspect says which of some paths could now make the host run code.
	Inspect = Primitive[InspectParams, InspectResult]{"snapshot.inspect", Reads}
)

// Use is what a sandbox's commands and sessions take of their machine.
type Use struct {
	// Processes counts the parked ones too.
	Processes int `json:"processes"`
	// Memory is their share of all that is no file's cache, in bytes.
	Memory int64 `json:"memory"`
	// CPU includes the processes that have ended.
	CPU time.Duration `json:"cpu_ns"`
}

// ExecParams describes a command.
type ExecParams struct {
	Job     int64         `json:"job"` // chosen by the host, for Control
	Argv    Texts         `json:"argv"`
	Env     Texts         `json:"env"`
	Dir     Text          `json:"dir"`
	Timeout time.Duration `json:"timeout_ns,omitempty"`
	// Terminal, if set, gives the command a terminal of that size as stdin and stdout.
	Terminal *Window `json:"terminal,omitempty"`
	// JoinStderr makes stderr the same pipe or terminal as stdout, keeping their order.
	JoinStderr bool `json:"join_stderr,omitempty"`
	// KillRest ends what the command left running when it exits.
	KillRest bool `json:"kill_rest,omitempty"`
}

// Window is a terminal's size.
type Window struct {
	Rows uint16 `json:"rows" jsonschema:"Its height in lines."`
	Cols uint16 `json:"cols" jsonschema:"Its width in characters."`
}

// ExecResult says how a command ended.
type ExecResult struct {
	ExitCode int  `json:"exit_code"` // 128+N for signal N
	Signal   int  `json:"signal,omitempty"`
	TimedOut bool `json:"timed_out,omitempty"`
	// OutOfMemory and OutOfPids report that the command met those limits.
	OutOfMemory bool `json:"out_of_memory,omitempty"`
	OutOfPids   bool `json:"out_of_pids,omitempty"`
	// NearPids is set if it came close to a process limit whose refusals cannot be seen.
	NearPids bool `json:"near_pids,omitempty"`
	// StdinRead is how much of its input the command consumed.
	StdinRead int64 `json:"stdin_read,omitempty"`
	// Bumped are the hidden paths that it opened, and the protected files that it tried to replace.
	Bumped Texts `json:"bumped,omitempty"`
}

// ControlParams acts on a running command. Each field that is set is applied.
type ControlParams struct {
	Handle  int64   `json:"handle" jsonschema:"The handle that the command was started with."`
	Signal  int     `json:"signal,omitempty" jsonschema:"A signal for its process group, by number."`
	Suspend bool    `json:"suspend,omitempty" jsonschema:"Stop all of its processes."`
	Resume  bool    `json:"resume,omitempty" jsonschema:"Let them go on."`
	Window  *Window `json:"window,omitempty" jsonschema:"A new size for its terminal."`
	// CloseOutput closes the pipe behind Stdout or Stderr, whose reader has gone.
	CloseOutput Kind `json:"close_output,omitempty" jsonschema:"6 closes its stdout, and 7 its stderr."`
}

// Controlled says how far a running command is.
type Controlled struct {
	// StdinRead is at most how much of its input it has consumed.
	StdinRead int64 `json:"stdin_read,omitempty"`
}

// ScanParams says what to save. Paths are relative to the workspace.
type ScanParams struct {
	Hidden   Texts       `json:"hidden"`
	Exclude  Texts       `json:"exclude"`
	Only     Texts       `json:"only"` // if set, just these paths and the folders above them
	MaxFiles int         `json:"max_files"`
	MaxSize  policy.Size `json:"max_size"`

	// The store sets these, from its own options.
	Journal bool      `json:"journal,omitempty"` // note every change from this scan on
	Full    bool      `json:"full,omitempty"`    // use the stat cache only where it cannot miss a mapping
	Base    *Baseline `json:"base,omitempty"`    // the last that was committed of those scans
}

// ScanProgress says how much of what must be read has been.
type ScanProgress struct {
	Files      int64 `json:"files"`
	TotalFiles int64 `json:"total_files"`
	Bytes      int64 `json:"bytes"`
	TotalBytes int64 `json:"total_bytes"`
}

// ScanResult describes the saved tree.
type ScanResult struct {
	Root    tree.Digest `json:"root"`
	Files   int64       `json:"files"`
	Folders int64       `json:"folders"`
	Bytes   int64       `json:"bytes"`
	// Skipped lists the first MaxSkipped paths that were not saved, of SkippedTotal.
	Skipped      []Skipped `json:"skipped,omitempty"`
	SkippedTotal int       `json:"skipped_total,omitempty"`
	// Full is why a scan with a Base looked at every file, if it did.
	Full string `json:"full,omitempty"`
}

// MaxSkipped bounds ScanResult.Skipped.
const MaxSkipped = 1000

// Skipped is a path that a scan did not save.
type Skipped struct {
	Path Text   `json:"path"`
	Why  string `json:"why"`
}

// ApplyParams announces a restore.
type ApplyParams struct {
	Steps int `json:"steps"`
	// Uncovered reaches past the mounts that protect files from this sandbox's commands.
	Uncovered bool `json:"uncovered,omitempty"`
	// Disposable flushes nothing, for a copy that need not survive power loss.
	Disposable bool `json:"disposable,omitempty"`
}

// InspectParams names absolute paths that were created or changed.
type InspectParams struct {
	Paths Texts `json:"paths"`
}

// InspectResult lists those of them that exist and are not harmless.
type InspectResult struct {
	Findings []Finding `json:"findings,omitempty"`
}

// MaxFindings bounds them.
const MaxFindings = 200

// Finding is a file that could make the host run code.
type Finding struct {
	Path Text   `json:"path"`
	Why  string `json:"why"`
}
