package verify

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxMessage bounds the name and the message of a failing test, in bytes.
const maxMessage = 300

// Tally counts tests. The zero one has seen none.
type Tally struct {
	counts wire.TestCounts
	// why says why the numbers are not the whole truth, if they are not.
	why string
}

// Uncounted returns a tally that only says why it has no numbers.
func Uncounted(why string) Tally { return Tally{why: why} }

func (t *Tally) fail(name, message string) {
	if len(t.counts.Failing) < wire.MaxFailing {
		t.counts.Failing = append(t.counts.Failing, wire.FailingTest{Name: short(name), Message: short(message)})
	}
}

// short keeps the start of the first line that is not blank.
func short(text string) string {
	text, _, _ = strings.Cut(strings.TrimSpace(text), "\n")
	if text = strings.TrimSpace(text); len(text) > maxMessage {
		text = text[:maxMessage] + "…"
	}
	return strings.Clone(strings.ToValidUTF8(text, ""))
}

func (t *Tally) add(other Tally) {
	c, o := &t.counts, other.counts
	c.Counted, t.why = c.Counted || o.Counted, cmp.Or(t.why, other.why)
	c.Passes, c.Failures, c.Errors, c.Skipped = c.Passes+o.Passes, c.Failures+o.Failures, c.Errors+o.Errors, c.Skipped+o.Skipped
	for _, f := range o.Failing {
		t.fail(f.Name, f.Message)
	}
}

// Conclude fills in the counts, the verdict and the summary of a run that says how its command ended.
func (t Tally) Conclude(run *wire.TestRun, minTests int) {
	c := t.counts
	if run.TimedOut {
		t.why = "they did not finish"
	}
	if c.Counted = c.Counted && t.why == ""; !c.Counted {
		c = wire.TestCounts{Failing: c.Failing}
	}
	c.Total, c.Failing = c.Passes+c.Failures+c.Errors+c.Skipped, append([]wire.FailingTest{}, c.Failing...)
	failed := len(c.Failing)+c.Failures+c.Errors > 0
	run.TestCounts, run.Passed = c, run.ExitCode == 0 && !run.TimedOut && !failed && c.Passes >= minTests

	parts := []string{"❌ Tests failed."}
	switch {
	case run.Passed:
		parts[0] = "✅ All tests passed."
	case run.TimedOut:
		parts = append(parts, "The command timed out.")
	case run.ExitCode != 0 && !failed:
		parts = append(parts, fmt.Sprintf("The command ended with status %d.", run.ExitCode))
	case !failed:
		parts = append(parts, fmt.Sprintf("At least %d must pass.", minTests))
	}
	if c.Counted {
		parts = append(parts, fmt.Sprintf("Of %d: %d passed, %d failed, %d in error, %d skipped.", c.Total, c.Passes, c.Failures, c.Errors, c.Skipped))
	} else {
		why := cmp.Or(t.why, "neither pytest nor go test was seen; for another runner, name its JUnit XML report")
		parts = append(parts, "They could not be counted: "+why+".")
	}
	run.Summary = strings.Join(parts, " ")
}
