//go:build linux

package e2e

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// eventTypes reads the output of redoubt log --json.
func (r *result) eventTypes() (types []string) {
	r.t.Helper()
	for line := range strings.Lines(r.stdout) {
		var event struct{ Type string }
		if err := json.Unmarshal([]byte(line), &event); err != nil || event.Type == "" {
			r.fail("want an event on each line")
		}
		types = append(types, event.Type)
	}
	return types
}

func TestLog(t *testing.T) {
	w := newWorld(t)
	w.redoubt("log").ok().prints("").says("nothing has happened")
	id := w.checkpoint("--label", "start")
	w.sh("touch a; exit 3").exits(3)
	w.redoubt("run", "--no-checkpoint", "--", "true").ok()
	w.redoubt("run", "--", "no-such-program").exits(127)
	w.host("redoubt undo; redoubt redo; redoubt restore start; redoubt fsck; redoubt gc --keep 0").ok()
	w.in(w.beyond).sh("touch elsewhere").ok()

	w.redoubt("log").ok().lacks("elsewhere", `{"`).shows("checkpoint "+id+" (start)", "run 1: sh -ec 'touch a; exit 3'",
		"run 1 ended with status 3", "run 1: 1 added", "run 2: true", "run 3 failed", "undo: done", "redo: done",
		"restore: going back to checkpoint "+id, "forgot checkpoint")
	w.redoubt("log", "--all").ok().lacks(`{"`).shows(w.beyond+": run ", "0 damaged", "freed")
	all := w.redoubt("log", "--json").ok().eventTypes()
	if want := []string{"checkpoint.saved", "checkpoint.saved", "run.started", "run.finished", "checkpoint.saved", "run.changed"}; !slices.Equal(all[:len(want)], want) {
		t.Errorf("got %v", all)
	}
	if last := w.redoubt("log", "--json", "-n", "3").ok().eventTypes(); !slices.Equal(last, all[len(all)-3:]) {
		t.Errorf("the last three are %v", last)
	}
	w.redoubt("log", "-n", "0").ok().prints("")
	w.redoubt("log", "-n", "few").refused("not a count")
}

func TestARunsResultHasItsDuration(t *testing.T) {
	w := newWorld(t)
	w.sh("true").ok()
	log := w.redoubt("log", "--json").ok()
	line := strings.Split(log.stdout, "\n")[slices.Index(log.eventTypes(), "run.finished")]
	var event struct {
		Data struct {
			Nanoseconds int64 `json:"duration_ns"`
			Result      struct {
				Milliseconds float64 `json:"duration_ms"`
			}
		}
	}
	expect.OK(t, json.Unmarshal([]byte(line), &event))
	expect.Equal(t, event.Data.Result.Milliseconds, float64(event.Data.Nanoseconds/1000)/1000)
}

func TestLogFollows(t *testing.T) {
	w := newWorld(t)
	first := w.checkpoint()
	follower := w.start("log", "--follow")
	expect.Eventually(w.t, "the past is shown", func() bool { return strings.Contains(follower.stdout.String(), first) })
	second := w.checkpoint()
	expect.Eventually(w.t, "the news is shown", func() bool { return strings.Contains(follower.stdout.String(), second) })
	expect.OK(t, follower.Process.Signal(os.Interrupt))
	if r := follower.wait().exits(130); strings.Count(r.stdout, "\n") != 2 || r.stderr != "" {
		r.fail("want each event once")
	}
}

func TestNoSecretFromTheEnvironmentIsRecorded(t *testing.T) {
	const passed, unpassed, given, filed = "passed-4f1c9a77", "unpassed-b20e61d3", "given-90aa3c15", "filed-17de02b8"
	w := newWorld(t).with("API_TOKEN="+passed, "DATABASE="+unpassed)
	w.write("~/.config/redoubt/policy.json", `{"env": ["FILED=`+filed+`"]}`)
	flags := []string{"--env", "API_TOKEN", "--env", "GIVEN=" + given}
	w.sh(`echo $API_TOKEN $GIVEN $FILED; touch a`, flags...).ok().shows(passed, given, filed)
	w.sh(`: "Bearer `+passed+`" x`+unpassed+`y `+given+` `+filed+`; touch b`, flags...).ok()
	w.sh(`cat /root/`+passed+`; echo > /usr/`+unpassed, flags...).fails()
	w.redoubt("run", "--", passed).exits(127)
	w.redoubt("run", "--", "./"+unpassed).exits(127)
	w.host("redoubt undo; redoubt redo; redoubt checkpoint").ok()
	w.redoubt("log").ok().shows("Bearer ${API_TOKEN}", "x${DATABASE}y", "${GIVEN}")
	for _, secret := range []string{passed, unpassed, given, filed} {
		if w.stateHolds(secret) {
			t.Errorf("the state folder holds %s", secret)
		}
	}
}

func TestEveryReportHasJSON(t *testing.T) {
	w := newWorld(t)
	w.redoubt("checkpoints", "--json").ok().prints("[]\n")
	w.redoubt("log", "--json").ok().prints("")
	w.sh("touch a").ok()
	for _, report := range [][2]string{
		{"checkpoint --label mine", "id"}, {"diff", "files"}, {"diff mine", "files"}, {"undo --dry-run", "applied"}, {"undo", "saved"},
		{"redo", "summary"}, {"restore mine", "files"}, {"gc", "bytes_freed"}, {"fsck", "problems"},
	} {
		var object map[string]any
		r := w.redoubt(strings.Fields(report[0] + " --json")...).ok()
		if r.decode(&object); object[report[1]] == nil {
			r.fail("want the key %s", report[1])
		}
	}
	w.write("a", "mine")
	var refusal struct {
		Applied   bool
		Conflicts []string
	}
	if w.redoubt("undo", "--json").refused().decode(&refusal); refusal.Applied || !slices.Equal(refusal.Conflicts, []string{"a"}) {
		t.Errorf("got %+v", refusal)
	}
}
