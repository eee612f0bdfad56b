package verify

import (
	"encoding/json"
	"fmt"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// MaxOutput is how much of its output a check's result keeps.
const MaxOutput = 64 << 10

// JudgeExit judges a command by how it ended.
func JudgeExit(exitCode int, timedOut bool) wire.Judgement {
	j := wire.Judgement{Outcome: wire.Failed, Summary: fmt.Sprintf("the command ended with status %d", exitCode), ExitCode: &exitCode}
	switch {
	case timedOut:
		j.Outcome, j.Summary = wire.CheckTimeout, "the command timed out"
	case exitCode == 0:
		j.Outcome, j.Summary = wire.Passed, "the command passed"
	case exitCode == 126 || exitCode == 127: // as the shell has it
		j.Outcome, j.Summary = wire.CheckError, j.Summary+": a program was not found, or cannot be run"
	}
	return j
}

// JudgeTests judges a run of tests. One that exits with 0 may still have run too few, or none that could be counted.
func JudgeTests(run wire.TestRun) wire.Judgement {
	j := JudgeExit(run.ExitCode, run.TimedOut)
	j.Summary, j.Output, j.Tests = run.Summary, run.Output, &run.TestCounts
	if j.Outcome == wire.Passed && !run.Passed {
		if j.Outcome = wire.Failed; !run.Counted && len(run.Failing) == 0 {
			j.Outcome = wire.CheckError
		}
	}
	return j
}

// JudgeResult reads the result of a primitive that is a check.
func JudgeResult(name string, result json.RawMessage) wire.Judgement {
	j := wire.Judgement{Outcome: wire.Passed, Summary: name + " passed", Output: wire.Text(capture.Clip(string(result), MaxOutput))}
	var said struct{ Passed json.RawMessage }
	_ = json.Unmarshal(result, &said) // an app's result need not be an object
	if string(result) == "false" || said.Passed != nil && string(said.Passed) != "true" {
		j.Outcome, j.Summary = wire.Failed, name+" did not pass"
	}
	return j
}

// JoinOutput makes one text of two streams.
func JoinOutput(stdout, stderr wire.Text) wire.Text {
	if stdout == "" || stderr == "" {
		return stdout + stderr
	}
	return stdout + "\n" + stderr
}
