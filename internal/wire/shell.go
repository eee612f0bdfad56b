package wire

import "time"

// The primitives for commands in a lasting sandbox.
var (
	// RunCommand runs a command until its first process exits. If it has Stdin,
	// the host sends Data and End.
	RunCommand = Primitive[Command, Outcome]{"shell.exec", Runs}
	// StartJob starts a command in the background.
	StartJob = Primitive[Command, Job]{"shell.start", Runs}
	// ListJobs lists the running jobs and the last that ended, oldest first.
	ListJobs = Primitive[struct{}, JobList]{"shell.jobs", Reads}
	// ReadJob returns a job's output from some offsets on.
	ReadJob = Primitive[ReadJobParams, JobOutput]{"shell.read", Reads}
	// WriteJob gives a job what the host sends as Data, until End.
	WriteJob = Primitive[WriteJobParams, struct{}]{"shell.write", Runs}
	// WaitJob waits for a job to end.
	WaitJob = Primitive[WaitJobParams, JobOutcome]{"shell.wait", Reads}
	// SignalJob signals all of a job's processes.
	SignalJob = Primitive[SignalJobParams, struct{}]{"shell.signal", Runs}
	// ResizeJob resizes a job's terminal.
	ResizeJob = Primitive[ResizeJobParams, struct{}]{"shell.resize", Runs}
)

// Command is a line for sh -c, or a program and its arguments.
type Command struct {
	Command  Text            `json:"command,omitempty" jsonschema:"A line for sh -c."`
	Argv     Texts           `json:"argv,omitempty" jsonschema:"In place of command: a program and its arguments."`
	Cwd      Text            `json:"cwd,omitempty" jsonschema:"The folder to start in. By default the workspace."`
	Env      map[string]Text `json:"env,omitempty" jsonschema:"Variables to lay over the sandbox's."`
	Terminal *Window         `json:"terminal,omitempty" jsonschema:"Give it a terminal of this size."`
	Stdin    bool            `json:"stdin,omitempty" jsonschema:"Input follows or, for a job, may. Otherwise stdin is at its end."`
	// Handle is for RunCommand, which then also sends Started and Stopped.
	Handle int64 `json:"handle,omitempty" jsonschema:"A number of the caller's choice, by which shell.control reaches the command while it runs."`
	Bounds
}

// Outcome says how a command ended.
type Outcome struct {
	ExitCode int `json:"exit_code"` // 128+N for signal N
	Signal   int `json:"signal,omitempty"`
	Report
	// Job holds the processes that it left running, if any.
	Job int64 `json:"job,omitempty"`
}

// Failure implements Ran.
func (o *Outcome) Failure() (bool, string) {
	if o.Stderr == "" { // a terminal has one stream, and so has 2>&1
		return o.ExitCode != 0, string(o.Stdout)
	}
	return o.ExitCode != 0, string(o.Stderr)
}

// Job describes a command in the background, or what a command left running.
type Job struct {
	Job      int64     `json:"job"`
	Command  Text      `json:"command"`
	Started  time.Time `json:"started"`
	Running  bool      `json:"running"`
	ExitCode *int      `json:"exit_code,omitempty"` // once it has ended
}

// JobList is the result of ListJobs.
type JobList struct {
	Jobs []Job `json:"jobs"`
}

// ReadJobParams says where a reader has got to.
type ReadJobParams struct {
	Job          int64   `json:"job" jsonschema:"The job's number."`
	StdoutOffset int64   `json:"stdout_offset,omitempty" jsonschema:"Where the last read of stdout ended."`
	StderrOffset int64   `json:"stderr_offset,omitempty" jsonschema:"Where the last read of stderr ended."`
	WaitS        float64 `json:"wait_s,omitempty" jsonschema:"Seconds to wait for more output or the job's end."`
}

// JobOutput is the next of a job's output. If it is not Running, there is no more.
type JobOutput struct {
	Stdout       Text  `json:"stdout,omitempty"`
	Stderr       Text  `json:"stderr,omitempty"`
	StdoutOffset int64 `json:"stdout_offset"`
	StderrOffset int64 `json:"stderr_offset"`
	// Dropped counts the bytes that left the log before they were read.
	Dropped int64 `json:"dropped,omitempty"`
	Running bool  `json:"running"`
}

// WriteJobParams names a job. Close ends its input afterwards.
type WriteJobParams struct {
	Job   int64 `json:"job" jsonschema:"The job's number."`
	Close bool  `json:"close,omitempty" jsonschema:"End its input afterwards."`
}

// WaitJobParams names a job, and how many seconds to wait for it: 0 or none for as long as it takes.
type WaitJobParams struct {
	Job      int64    `json:"job" jsonschema:"The job's number."`
	TimeoutS *float64 `json:"timeout_s,omitempty" jsonschema:"Seconds to wait. By default, and with 0, as long as it takes."`
}

// JobOutcome has an outcome if the job is not running.
type JobOutcome struct {
	Running bool `json:"running"`
	Outcome
}

// SignalJobParams names a job and a signal.
type SignalJobParams struct {
	Job    int64 `json:"job" jsonschema:"The job's number."`
	Signal int   `json:"signal" jsonschema:"The signal's number, such as 15."`
}

// ResizeJobParams names a job and a size.
type ResizeJobParams struct {
	Job int64 `json:"job" jsonschema:"The job's number."`
	Window
}
