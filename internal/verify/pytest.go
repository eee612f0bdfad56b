package verify

import (
	"bytes"
	"cmp"
	"strconv"
	"strings"
)

// pytestLines reads what pytest prints at its end. That gives the names by which tests can be run
// again, and the counts of a pytest that wrote no report to the pipe, as under tox or with a report of its own.
type pytestLines struct {
	// done has the runs that are over, last the latest totals, and open the failures that have been listed since.
	done, last, open Tally
	runs             int
	listing          bool // in the short summary
	// quoting is set in a failing test's captured output. A pytest that the test ran has
	// the same lines there, so after that, totals stand only if they are their run's last.
	quoting, quoted bool
}

func (p *pytestLines) read(line string) {
	bare := strings.Trim(line, "= ")
	word, rest, _ := strings.Cut(line, " ")
	switch {
	case strings.HasPrefix(line, "-") && strings.Contains(line, "- Captured "):
		p.quoting, p.quoted = true, true
	case !p.quoting && (bare == "test session starts" || strings.HasSuffix(line, "%]")):
		p.endRun()
	case bare == "short test summary info":
		p.open, p.listing = Tally{}, true
	case p.listing && (word == "FAILED" || word == "ERROR"):
		p.open.fail(cutID(rest))
	case p.listing && strings.HasPrefix(word, "SUBFAIL"):
		p.open.fail(cutID(afterSubtest(line)))
	case p.open.readTotals(bare):
		p.last, p.open, p.listing, p.quoting = p.open, Tally{}, false, false
		if !p.quoted {
			p.endRun()
		}
	}
}

// cutID parts a test's id from its message. Its parameters, in brackets, may hold the same separator.
func cutID(text string) (id, message string) {
	id, message, _ = strings.Cut(text, " - ")
	if strings.Contains(id, "[") && !strings.HasSuffix(id, "]") {
		if id, message, found := strings.Cut(text, "] - "); found {
			return id + "]", message
		} else if strings.HasSuffix(text, "]") {
			return text, ""
		}
	}
	return id, message
}

// afterSubtest skips the start of a line such as "SUBFAILED[name] (i=1) a.py::test - why".
func afterSubtest(line string) string {
	head, _, _ := strings.Cut(line, "::")
	return strings.TrimSpace(line[max(strings.LastIndex(head, ") "), strings.LastIndex(head, "] "))+1:])
}

func (p *pytestLines) endRun() {
	if p.last.counts.Counted {
		p.runs++
	}
	p.done.add(p.last)
	p.done.add(p.open) // with -qq there are no totals
	p.last, p.open, p.listing, p.quoted = Tally{}, Tally{}, false, false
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
		case "failed", "subtests failed":
			c.Failures += int(n)
		case "error", "errors":
			c.Errors += int(n)
		case "skipped", "xfailed":
			c.Skipped += int(n)
		case "tests ran", "deselected", "warning", "warnings", "rerun", "subtests passed", "subtests skipped", "subtests xfailed":
		default:
			return false
		}
	}
	c.Counted = true
	t.counts = c
	return true
}

func (p *pytestLines) tally(piped *Reports) Tally {
	if len(p.open.counts.Failing) > 0 && p.quoted { // the outer one was too quiet for totals
		p.last = Tally{}
	}
	p.endRun()
	printed, reports := p.done, bytes.Count(piped.pending, []byte("<?xml "))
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
