package verify

import (
	"cmp"
	"strconv"
	"strings"
)

// pytestLines reads what pytest prints at its end. That gives the names by which tests can be run
// again, and the counts of a pytest that wrote no report to the pipe, as under tox or with a report of its own.
type pytestLines struct {
	// done has the runs that have ended, and open the failures of the next.
	done, open Tally
	runs       int
	listing    bool // in the short summary
	// quoting is set from a failing test's captured output on, where a pytest that it ran has the same lines.
	quoting bool
}

func (p *pytestLines) read(line string) {
	bare := strings.Trim(line, "= ")
	word, rest, _ := strings.Cut(line, " ")
	switch {
	case strings.HasPrefix(line, "-") && strings.Contains(line, "- Captured "):
		p.quoting = true
	case bare == "short test summary info":
		p.open, p.listing, p.quoting = Tally{}, true, false
	case p.listing && (word == "FAILED" || word == "ERROR"):
		name, message, _ := strings.Cut(rest, " - ")
		p.open.fail(name, message)
	case !p.quoting && p.open.readTotals(bare):
		p.done.add(p.open)
		p.open, p.listing = Tally{}, false
		p.runs++
	}
}

// readTotals reads a line such as "1 failed, 2 passed in 0.12s", and reports whether it is one.
func (t *Tally) readTotals(line string) bool {
	totals, took, _ := strings.Cut(line, " in ")
	took, _, _ = strings.Cut(took, " (")
	if seconds, ok := strings.CutSuffix(took, "s"); !ok || !strings.Contains(seconds, ".") || strings.Trim(seconds, "0123456789.") != "" {
		return false
	}
	c := t.counts
	for part := range strings.SplitSeq(totals, ", ") {
		number, kind, _ := strings.Cut(part, " ")
		n, err := strconv.ParseUint(number, 10, 31)
		if err != nil && part != "no tests ran" {
			return false
		}
		switch kind {
		case "passed", "xpassed":
			c.Passes += int(n)
		case "failed":
			c.Failures += int(n)
		case "error", "errors":
			c.Errors += int(n)
		case "skipped", "xfailed":
			c.Skipped += int(n)
		case "tests ran", "deselected", "warning", "warnings", "rerun", "subtests passed":
		default:
			return false
		}
	}
	c.Counted = true
	t.counts = c
	return true
}

func (p *pytestLines) tally(piped *Reports) Tally {
	printed := p.done
	printed.add(p.open)
	reports := strings.Count(string(piped.pending), "<?xml ")
	if piped.Empty() || p.runs > reports && !piped.Full() {
		return printed
	}
	piped.EndFile("what pytest wrote")
	tally := piped.Tally()
	ids := map[string]string{}
	for _, f := range printed.counts.Failing {
		ids[dotted(f.Name)] = f.Name
	}
	for i, f := range tally.counts.Failing {
		tally.counts.Failing[i].Name = cmp.Or(ids[f.Name], f.Name)
	}
	return tally
}

// dotted spells a test's id as pytest's report does.
func dotted(id string) string {
	id, params, found := strings.Cut(id, "[")
	file, rest, _ := strings.Cut(id, "::")
	name := strings.ReplaceAll(strings.TrimSuffix(file, ".py"), "/", ".")
	if rest != "" {
		name += "." + strings.ReplaceAll(rest, "::", ".")
	}
	if found {
		name += "[" + params
	}
	return name
}
