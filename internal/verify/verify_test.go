package verify

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func concluded(t Tally) (run wire.TestRun, numbers [5]int) {
	t.Conclude(&run, 0)
	return run, [5]int{run.Total, run.Passes, run.Failures, run.Errors, run.Skipped}
}

func TestDecisions(t *testing.T) {
	first, second := wire.Judgement{Summary: "one"}, wire.Judgement{Summary: "two"}
	for name, c := range map[string]struct {
		check      wire.Check
		reversible bool
		try        Try
		want       string
	}{
		"irreversible":       {try: Try{Number: 1}, want: wire.RollBack},
		"reversible":         {reversible: true, try: Try{Number: 2, Found: second, Before: first}, want: wire.Retry},
		"the same again":     {reversible: true, try: Try{Number: 2, Found: first, Before: first}, want: wire.Abort},
		"the third":          {reversible: true, try: Try{Number: 3, Found: first, Before: first}, want: wire.Escalate},
		"asked to retry":     {check: wire.Check{OnFailure: wire.Retry}, try: Try{Number: 2}, want: wire.Retry},
		"retries are spent":  {check: wire.Check{Retries: new(1)}, try: Try{Number: 2}, want: wire.RollBack},
		"cancelled":          {check: wire.Check{Retries: new(1)}, try: Try{Number: 1, Final: true}, want: wire.RollBack},
		"asked to keep them": {check: wire.Check{OnFailure: wire.Escalate}, try: Try{Number: 1, Final: true}, want: wire.Escalate},
	} {
		plan, err := NewPlan(c.check, wire.Intent{Reversible: c.reversible})
		if got := plan.Decide(c.try); got != c.want || err != nil {
			t.Errorf("%s: got %s, %v; want %s", name, got, err, c.want)
		}
	}
}

func TestReports(t *testing.T) {
	const report = `<?xml version="1.0" encoding="ISO-8859-1"?>
<testsuites tests="99"><testsuite><testsuite>
  <testcase classname="a.B" name="flaky"><flakyFailure message="once"/><system-out>` + "\x1b[1m" + `<![CDATA[<failure/>]]></system-out></testcase>
  <testcase classname="a.B" name="both"><error message="teardown"/><failure>
     café
     at line 3</failure></testcase>
  <testcase name="broken"><error message="no &lt;db&gt;"/></testcase>
  <testcase name="off" status="notrun"/>
</testsuite></testsuite></testsuites>`
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(report)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	read := func(text string) (wire.TestRun, [5]int) {
		var r Reports
		_, _ = r.Write([]byte(text))
		r.EndFile("r.xml")
		return concluded(r.Tally())
	}
	want := []wire.FailingTest{{Name: "a.B.both", Message: "café"}, {Name: "broken", Message: "no <db>"}}
	for _, text := range []string{report, "\ufeff" + strings.ReplaceAll(report, "\n", "\r\n"), strings.Replace(report, "é", "\xe9", 1), string(wide)} {
		if run, numbers := read(text); numbers != [5]int{4, 1, 1, 1, 1} || !slices.Equal(run.Failing, want) || run.Passed {
			t.Errorf("%.20q: got %+v", text, run)
		}
	}
	for why, text := range map[string]string{
		"no testsuite": "<html/>", "unexpected EOF": report[:300], "nested": strings.Repeat("<testsuite>", 100), "64 MiB": strings.Repeat(" ", MaxReportBytes+1),
	} {
		if run, numbers := read(text); run.Counted || numbers != [5]int{} || !strings.Contains(run.Summary, why) {
			t.Errorf("%s: got %+v", why, run)
		}
	}
}

func TestReportsOfOtherWriters(t *testing.T) {
	var r Reports
	_, _ = r.Write([]byte(`<?xml version="1.1"?><testsuite name="a.B"><error message="in @BeforeClass"/>
		<testcase name="c"><failure message="&#27;[1mred&#x0;&#32;&#233;&#10;more"/></testcase><testcase name="d"/></testsuite>`))
	r.EndFile("r.xml")
	want := []wire.FailingTest{{Name: "a.B", Message: "in @BeforeClass"}, {Name: "c", Message: "[1mred é"}}
	if run, numbers := concluded(r.Tally()); numbers != [5]int{3, 1, 1, 1, 0} || !slices.Equal(run.Failing, want) {
		t.Errorf("got %+v", run)
	}
}

func TestWhatPytestPrints(t *testing.T) {
	w := NewWatcher("tox", "/nowhere/pipe")
	w.Watch(false, []byte(`=========================== short test summary info ============================
FAILED test_a.py::test_p[a - b] - AssertionError: [1] - 2
FAILED test_a.py::test_q[a - b]
SUBFAILED(i=1) test_a.py::T::test_sub - AssertionError: 1 != 0
SUBFAILED[one (or two) more] test_a.py::test_named - assert 0
3 failed, 2 passed, 1 subtests failed, 2 subtests skipped, 2 subtests passed in 61.03s (0:01:01)
`))
	want := []wire.FailingTest{
		{Name: "test_a.py::test_p[a - b]", Message: "AssertionError: [1] - 2"},
		{Name: "test_a.py::test_q[a - b]"},
		{Name: "test_a.py::T::test_sub", Message: "AssertionError: 1 != 0"},
		{Name: "test_a.py::test_named", Message: "assert 0"},
	}
	if run, numbers := concluded(w.Tally(&Reports{})); numbers != [5]int{6, 2, 4} || !slices.Equal(run.Failing, want) {
		t.Errorf("got %+v", run)
	}
}

func TestGoTest(t *testing.T) {
	dir := t.TempDir()
	const head = "package p\nimport \"testing\"\n"
	for name, source := range map[string]string{
		"go.mod":          "module m\ngo 1.24\n",
		"none/a.go":       "package p\n",
		"good/a_test.go":  head + `func TestA(t *testing.T) { print("no line end"); t.Log("--- FAIL: TestQuoted (0.00s)") }; func BenchmarkB(b *testing.B) { b.Fatal() }`,
		"idle/a_test.go":  head + `func TestMain(m *testing.M) {}`,
		"build/a_test.go": head + `func TestA(t *testing.T) { undeclared() }`,
		"panic/a_test.go": head + `func TestA(t *testing.T) { panic("boom") }`,
		"mixed/a_test.go": head + `func TestA(t *testing.T) {
			t.Run("ok", func(t *testing.T) { t.Parallel() })
			t.Run("bad one", func(t *testing.T) { t.Parallel(); t.Log("aside"); t.Error("wrong\nand more") })
			t.Run("off", func(t *testing.T) { t.SkipNow() })
		}
		func TestCrash(t *testing.T) { go panic("elsewhere"); select {} }`,
	} {
		name = filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil || os.WriteFile(name, []byte(source), 0o644) != nil {
			t.Fatal(name, err)
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	watch := func(command string) (wire.TestRun, [5]int, string) {
		w := NewWatcher(command, "/nowhere/pipe")
		cmd := exec.Command("sh", "-c", command)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOFLAGS="+w.Options()["GOFLAGS"]+" "+os.Getenv("GOFLAGS"))
		var stderr strings.Builder
		cmd.Stderr = &stderr
		stdout, _ := cmd.Output()
		for piece := range slices.Chunk(stdout, 1+random.IntN(50)) {
			w.Watch(false, piece)
		}
		w.Watch(true, []byte(stderr.String()))
		run, numbers := concluded(w.Tally(&Reports{}))
		return run, numbers, w.Tidy(string(stdout))
	}
	want := map[string]string{
		"m/build": "undefined: undeclared", "m/panic.TestA": "panic: boom", "m/mixed.TestA": "a subtest failed",
		"m/mixed.TestA/bad_one": ": wrong", "m/mixed.TestCrash": "panic: elsewhere",
	}
	for _, command := range []string{"go test -vet=off ./...", "go test -vet=off -json ./..."} {
		run, numbers, output := watch(command)
		if numbers != [5]int{8, 2, 3, 2, 1} || len(run.Failing) != len(want) || strings.Contains(output, "\n=== RUN") {
			t.Errorf("%s: got %+v\n%s", command, run, output)
		}
		for _, f := range run.Failing {
			if part := want[f.Name]; part == "" || !strings.Contains(f.Message, part) {
				t.Errorf("%s: got %+v", command, f)
			}
		}
	}
	if run, numbers, output := watch("go build ./none && go test -vet=off ./good"); numbers != [5]int{1, 1} || !run.Passed || !strings.Contains(output, "(cached)") {
		t.Errorf("cached: got %+v\n%s", run, output)
	}
	if run, numbers, _ := watch("go test -vet=off -bench B ./good"); numbers != [5]int{2, 1, 1} || run.Failing[0].Name != "m/good.BenchmarkB" {
		t.Errorf("a benchmark: got %+v", run)
	}
	if run, _, _ := watch("go test -vet=off -v=false ./good"); run.Counted {
		t.Errorf("not verbose: got %+v", run)
	}
}
