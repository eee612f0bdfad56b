package wire

import "time"

// The guest's primitives for a sandbox that lasts.
var (
	// Configure says once what all of its commands and sessions share.
	Configure = Primitive[Settings, struct{}]{"sandbox.configure", Reads}
	// Pause stops every process and file call. The guest sends Started once they
	// have stopped, and lets them go on when the host sends End or hangs up.
	Pause = Primitive[struct{}, struct{}]{"sandbox.pause", Runs}
)

// Settings is what a lasting sandbox's commands and sessions share.
type Settings struct {
	Env       Texts `json:"env"`
	Workspace Text  `json:"workspace"`
	// Python is the interpreter, or empty if there is none.
	Python Text `json:"python,omitempty"`
}

// The defaults and limits of Bounds.
const (
	DefaultTimeout = 120 * time.Second
	DefaultOutput  = 1 << 20
	MaxOutput      = 8 << 20
)

// Bounds is the part of their parameters that commands and cells share. The
// engine checks it, and fills in the defaults before the guest sees it.
type Bounds struct {
	TimeoutS  *float64 `json:"timeout_s,omitempty" jsonschema:"Seconds that it may take; 0 for no limit. By default 120 or the sandbox's, and for a job none."`
	Stream    bool     `json:"stream,omitempty" jsonschema:"Send stdout and stderr as they come."`
	MaxOutput int      `json:"max_output,omitempty" jsonschema:"How many bytes of each stream the result keeps: 1 MiB by default, and up to 8 MiB."`
}

// Bounded gives the engine the Bounds of whatever embeds them.
func (b *Bounds) Bounded() *Bounds { return b }

// Timeout returns 0 for none.
func (b *Bounds) Timeout() time.Duration { return Seconds(b.TimeoutS) }

// Seconds converts a parameter, which may be missing or beyond any Duration.
func Seconds(s *float64) time.Duration {
	const century = 100 * 365 * 24 * 3600
	if s == nil || *s <= 0 {
		return 0
	}
	return max(1, time.Duration(min(*s, century)*float64(time.Second)))
}

// Report is the part of their results that commands and cells share.
type Report struct {
	Stdout     Text  `json:"stdout,omitempty"`
	Stderr     Text  `json:"stderr,omitempty"`
	StdoutSize int64 `json:"stdout_size,omitempty"`
	StderrSize int64 `json:"stderr_size,omitempty"`
	Truncated  bool  `json:"truncated,omitempty"`

	TimedOut    bool `json:"timed_out,omitempty"`
	Interrupted bool `json:"interrupted,omitempty"`
	// The guest reports the limits that it keeps itself, and the engine adds a cgroup's.
	OutOfMemory bool `json:"out_of_memory,omitempty"`
	OutOfPids   bool `json:"out_of_pids,omitempty"`

	DurationMS float64 `json:"duration_ms"`
	// The guest sends Bumped, as in ExecResult. The engine turns that into Denials.
	Bumped  Texts    `json:"bumped,omitempty"`
	Denials []Denial `json:"denials,omitempty"`
}

// Reported gives the engine the Report of whatever embeds it.
func (r *Report) Reported() *Report { return r }

// Ran is the result of a command or a cell.
type Ran interface {
	Reported() *Report
	// Failure says whether it failed and, if so, where to look for clues to a denial.
	Failure() (failed bool, messages string)
}

// Denial is something that the policy kept from a command or a cell.
type Denial struct {
	Target string `json:"target"`
	Reason string `json:"reason"`
	Remedy string `json:"remedy"`
	// Guess is set if this was read from messages, not observed.
	Guess bool `json:"guess,omitempty"`
}

// Note is what a Notice frame holds.
type Note struct {
	Level   string `json:"level"` // NoteInfo or NoteAlarm
	Message string `json:"message"`
}

// The levels of a Note.
const (
	NoteInfo  = "info"
	NoteAlarm = "alarm"
)
