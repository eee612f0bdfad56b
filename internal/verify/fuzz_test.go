package verify

import (
	"encoding/xml"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func wantSane(t *testing.T, run wire.TestRun) {
	if run.Passed && run.Failures+run.Errors+len(run.Failing) > 0 || min(run.Passes, run.Failures, run.Errors, run.Skipped) < 0 || len(run.Failing) > wire.MaxFailing {
		t.Errorf("got %+v", run)
	}
	for _, f := range run.Failing {
		if text := f.Name + f.Message; !utf8.ValidString(text) || strings.Contains(text, "\n") || len(text) > 2*(maxMessage+len("…")) {
			t.Errorf("got %q", f)
		}
	}
}

func FuzzJUnit(f *testing.F) {
	f.Add([]byte(`<?xml version="1.0" encoding="latin1"?><testsuite><testcase name="a"><failure>no</failure></testcase><testcase status="notrun"/></testsuite>`))
	f.Add([]byte("\xff\xfe<\x00a\x00/\x00>\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		count := func(report []byte) (wire.TestRun, [5]int) {
			var r Reports
			_, _ = r.Write(report)
			r.EndFile("report")
			return concluded(r.Tally())
		}
		run, _ := count(data)
		if wantSane(t, run); run.Total > strings.Count(string(legible(data)), "testcase") {
			t.Errorf("got %+v", run)
		}
		// Whatever a test is called or says, it is one failure.
		var escaped strings.Builder
		expect.OK(t, xml.EscapeText(&escaped, data))
		_, numbers := count([]byte(strings.ReplaceAll(`<testsuite><testcase name="%"><failure>%</failure></testcase><testcase/></testsuite>`, "%", escaped.String())))
		expect.Equal(t, numbers, [5]int{2, 1, 1, 0, 0})
	})
}

// The count must not depend on where a pipe cuts the output.
func FuzzWatcher(f *testing.F) {
	f.Add([]byte("=== RUN   TestA\n    a_test.go:1: no\n--- FAIL: TestA (0.00s)\n=== RUN   TestB\npanic: x\nFAIL\tp\t0.1s\n# q\nq.go:1: bad\nFAIL\tq [build failed]\n"), uint8(1))
	f.Add([]byte(`{"Action":"output","Package":"p","Output":"--- PASS: TestA (0.00s)\n"}`+"\nok  \tp\t(cached)\n"), uint8(5))
	f.Add([]byte("== test session starts ==\n-- Captured x --\n= short test summary info =\nFAILED a::b - no\n\x1b[31m1 failed, 2 passed in 0.12s\x1b[0m\n"), uint8(9))
	f.Fuzz(func(t *testing.T, output []byte, size uint8) {
		watch := func(size int) wire.TestRun {
			w := NewWatcher("test", "/dev/shm/report")
			for piece := range slices.Chunk(output, size) {
				w.Watch(false, piece)
			}
			run, _ := concluded(w.Tally(&Reports{}))
			return run
		}
		whole, cut := watch(len(output)+1), watch(1+int(size))
		if wantSane(t, whole); !reflect.DeepEqual(whole, cut) {
			t.Errorf("whole it is %+v, and in pieces %+v", whole, cut)
		}
	})
}
