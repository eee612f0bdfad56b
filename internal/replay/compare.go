package replay

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/patch"
	"github.com/redoubt-sandbox/redoubt/internal/timeline"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// facet is one thing about a result that is compared, as text.
type facet struct{ name, text string }

// statusFacets is how many come first and are no output.
const statusFacets = 2

// masker hides what differs between any two runs, and what the user said may.
type masker struct {
	addresses, checkpoints *regexp.Regexp
	asked                  []*regexp.Regexp
}

func newMasker(asked []*regexp.Regexp) masker {
	return masker{regexp.MustCompile(` at 0x[0-9a-f]{6,}`), regexp.MustCompile(`\b[0-9a-f]{12}\b`), asked}
}

// facets returns the same names, in the same order, for any result.
func (m masker) facets(result json.RawMessage, failure *fault.Error, tool bool) []facet {
	var r struct {
		ExitCode   int   `json:"exit_code"`
		TimedOut   bool  `json:"timed_out"`
		IsError    bool  `json:"is_error"`
		Passed     *bool `json:"passed"`
		RolledBack bool  `json:"rolled_back"`
		Check      *wire.StepCheck
	}
	_ = json.Unmarshal(result, &r) // an app's may have any shape, and what fits is read
	o := timeline.OutputOf(result)
	status, check := fmt.Sprint(r.ExitCode), ""
	switch {
	case failure != nil:
		status = "the call failed: " + string(failure.Code)
	case r.TimedOut:
		status = "timed out"
	case r.IsError:
		status = "the tool failed"
	case o.Error != nil:
		status = o.Error.Type + ": " + o.Error.Message
	}
	if r.Check != nil {
		check = fmt.Sprintf("%s, rolled back: %t", r.Check.Outcome, r.Check.RolledBack)
	} else if r.Passed != nil {
		check = fmt.Sprintf("passed: %t, rolled back: %t", *r.Passed, r.RolledBack)
	}
	var value, images, tables, displays strings.Builder
	if o.Value != nil {
		fmt.Fprintln(&value, *o.Value)
	}
	for _, image := range o.Images {
		fmt.Fprintf(&images, "%s, %d by %d, sha256 %x\n", image.MIME, image.Width, image.Height, sha256.Sum256(image.Data))
	}
	for _, table := range o.Tables {
		fmt.Fprintln(&tables, table.Columns, table.DTypes, table.TotalRows, "rows")
		for _, row := range table.Rows {
			fmt.Fprintln(&tables, row)
		}
	}
	for _, display := range o.Displays {
		fmt.Fprintln(&displays, display["text/plain"]+display["text/markdown"])
	}
	if tool {
		o.Stdout = wire.Text(m.toolText(string(o.Stdout)))
	}
	all := []facet{
		{"exit status", status + "\n"}, {"check", check + "\n"}, {"stdout", string(o.Stdout)}, {"stderr", string(o.Stderr)},
		{"value", value.String()}, {"images", images.String()}, {"tables", tables.String()}, {"displays", displays.String()},
	}
	for i := range all {
		all[i].text = m.addresses.ReplaceAllLiteralString(all[i].text, " at 0x…")
		for _, pattern := range m.asked {
			all[i].text = pattern.ReplaceAllLiteralString(all[i].text, "…")
		}
	}
	return all
}

// toolText drops what a tool says of files, which are compared themselves, and of the sandbox, which is another.
func (m masker) toolText(text string) string {
	var kept strings.Builder
	for line := range strings.SplitSeq(text, "\n") {
		if slices.ContainsFunc([]string{"[Note: ", "[Alarm, ", "[Changed: ", "[No file of ", "[Saved checkpoint "}, func(start string) bool { return strings.HasPrefix(line, start) }) {
			continue
		} else if strings.HasPrefix(line, "[") && strings.Contains(line, "checkpoint") {
			line = m.checkpoints.ReplaceAllLiteralString(line, "ID")
		}
		kept.WriteString(line + "\n")
	}
	return kept.String()
}

// contrast notes which facets differ, and how.
func (r *Result) contrast(recorded, replayed []facet) {
	side := func(f facet) patch.Side { return patch.Side{Mode: 0o100644, Data: []byte(f.text)} }
	for i, f := range recorded {
		if f.text == replayed[i].text {
			continue
		}
		var text clipped
		diff, _ := text.finish(patch.Write(&text, patch.File{Path: "output", Old: side(f), New: side(replayed[i])}, patch.Options{})) // it fails only when full
		if _, hunks, found := strings.Cut(diff, "\n@@"); found {
			diff = "@@" + hunks
		}
		r.diverge(f.name, fmt.Sprintf("--- %s, as recorded\n+++ %[1]s, as replayed\n%s", f.name, diff))
	}
}
