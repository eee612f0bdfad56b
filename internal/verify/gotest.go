package verify

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxOpen bounds what is remembered of the tests and packages that have begun and not ended.
const maxOpen = 100_000

// goTests reads the output of go test -v, or of go test -json. Each test and each subtest counts as one.
type goTests struct {
	done   Tally
	sawRun bool
	// sawQuiet is set by a package that named no test. Beside others that did, its TestMain has run none.
	sawQuiet bool
	// packages has those that have not ended. Without -json they come one by one, and have no name until their end.
	packages map[string]*goPackage
	// building is the package whose compiler's messages are coming, and broken has the first of each.
	building string
	broken   map[string]string
	unbuilt  []int // where those packages are among the failing
	open     int
}

type goPackage struct {
	Tally
	// running has the tests that have begun and not ended, each with the last thing that it logged.
	running map[string]string
	current string
	ran     bool
	crash   string
}

func (g *goTests) read(line string) {
	var event struct{ Action, Package, Output string }
	if !strings.HasPrefix(line, `{"`) || json.Unmarshal([]byte(line), &event) != nil || event.Action == "" {
		g.readText("", line)
	} else if event.Output != "" {
		g.readText(event.Package, strings.TrimSuffix(event.Output, "\n"))
	}
}

func (g *goTests) readText(key, line string) {
	if g.packages == nil {
		g.packages, g.broken = map[string]*goPackage{}, map[string]string{}
	}
	if g.open+len(g.packages)+len(g.broken) > maxOpen {
		g.done.why = "too many of them were running at once"
		return
	}
	p := g.packages[key]
	if p == nil {
		p = &goPackage{running: map[string]string{}}
		g.packages[key] = p
	}
	fields := strings.Split(line, "\t")
	switch verdict := strings.TrimSpace(fields[0]); {
	case (fields[0] == "ok  " || fields[0] == "FAIL" || fields[0] == "?   ") && len(fields) > 1 && endsPackage(line, fields):
		g.endPackage(p, verdict == "FAIL", fields[1], line)
		delete(g.packages, key)
	case strings.HasPrefix(line, "# ") && len(p.running) == 0:
		g.building, _, _ = strings.Cut(line[2:], " ")
		g.building = strings.Trim(g.building, "[]")
	case g.building != "" && (strings.Contains(line, ".go:") || strings.HasPrefix(line, "package ")):
		g.broken[g.building], g.building = short(line), ""
	default:
		before := len(p.running)
		p.read(line)
		g.open, g.sawRun = g.open+len(p.running)-before, g.sawRun || p.ran
	}
}

// endsPackage tells go's line for a package from another program's that starts alike.
func endsPackage(line string, fields []string) bool {
	return strings.HasSuffix(line, " failed]") || len(fields) > 2 && fields[2] != "" && strings.ContainsRune("0123456789([", rune(fields[2][0]))
}

func (p *goPackage) read(line string) {
	// A test's own output may lack a line end, and come before any of these.
	if _, name, ok := strings.Cut(line, "=== RUN   "); ok {
		p.current, p.running[short(name)], p.ran = short(name), "", true
		return
	}
	for _, mark := range []string{"=== CONT  ", "=== NAME  "} {
		if _, name, ok := strings.Cut(line, mark); ok {
			p.current = short(name)
			return
		}
	}
	if at := strings.LastIndex(line, "--- "); at >= 0 && p.end(line[at+len("--- "):]) {
		return
	}
	if _, began := p.running[p.current]; began && strings.HasPrefix(line, "    ") && line[4:] != "" && line[4] != ' ' {
		p.running[p.current] = short(line)
	} else if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") {
		p.crash = cmp.Or(p.crash, short(line))
	}
}

// end reads a line such as "PASS: TestX (0.00s)", and reports whether it ends a test. One may only quote another's.
func (p *goPackage) end(line string) bool {
	outcome, rest, _ := strings.Cut(line, ": ")
	name, _, _ := strings.Cut(rest, " ")
	message, began := p.running[short(name)]
	switch {
	case p.ran && !began && !strings.HasPrefix(name, "Benchmark"): // whose start has no such line
		return false
	case outcome == "PASS":
		p.counts.Passes++
	case outcome == "SKIP":
		p.counts.Skipped++
	case outcome == "FAIL":
		p.counts.Failures++
		p.fail(name, message)
	default:
		return false
	}
	delete(p.running, short(name))
	return true
}

func (g *goTests) endPackage(p *goPackage, failed bool, name, line string) {
	name, unbuilt, _ := strings.Cut(name, " [")
	g.open -= len(p.running)
	failing := slices.Clone(p.counts.Failing)
	for i, f := range failing {
		subtest := slices.ContainsFunc(failing, func(other wire.FailingTest) bool { return strings.HasPrefix(other.Name, f.Name+"/") })
		if f.Message == "" && subtest {
			f.Message = "a subtest failed"
		}
		p.counts.Failing[i] = wire.FailingTest{Name: name + "." + f.Name, Message: cmp.Or(f.Message, p.crash)}
	}
	for _, test := range slices.Sorted(maps.Keys(p.running)) {
		if failed {
			p.counts.Errors++
			p.fail(name+"."+test, cmp.Or(p.crash, "it did not finish"))
		}
	}
	switch {
	case failed && len(p.counts.Failing) == 0:
		p.counts.Errors++
		p.fail(name, cmp.Or(p.crash, strings.TrimSuffix(unbuilt, "]"), "it failed outside any test"))
		if unbuilt != "" && len(g.done.counts.Failing) < wire.MaxFailing {
			g.unbuilt = append(g.unbuilt, len(g.done.counts.Failing))
		}
	case !p.ran && !strings.Contains(line, "[no test"):
		g.sawQuiet = true
	}
	p.counts.Counted = true
	g.done.add(p.Tally)
}

func (g *goTests) tally() Tally {
	tally := g.done
	if g.sawQuiet && !g.sawRun {
		tally.why = "go test was not verbose, as the command sets GOFLAGS or clears it; add -v"
	}
	// The compiler's messages are on the other stream, and may have come after the package's end.
	for _, i := range g.unbuilt {
		f := &tally.counts.Failing[i]
		f.Message = cmp.Or(g.broken[f.Name], g.broken[f.Name+"_test"], f.Message)
	}
	for _, p := range g.packages {
		if p.ran { // a test program that was run by itself, or one that was cut off
			if p.counts.Counted = true; len(p.running) > 0 {
				p.why = "go test did not finish"
			}
			tally.add(p.Tally)
		}
	}
	return tally
}

// isGoChatter reports whether go test prints a line only if it is verbose.
func isGoChatter(line string) bool {
	bare := strings.TrimSpace(line)
	return bare == "PASS" || slices.ContainsFunc([]string{"=== RUN ", "=== PAUSE ", "=== CONT ", "=== NAME", "--- PASS: ", "--- SKIP: "},
		func(mark string) bool { return strings.HasPrefix(bare, mark) })
}
