//go:build linux

package gateway

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// watcher reads a stream of events.
type watcher struct {
	t     *testing.T
	lines *bufio.Scanner
	last  string // the id to resume from
	close func()
}

// watch returns once the stream has begun.
func (c *client) watch(path string) *watcher {
	c.t.Helper()
	ctx, cancel := context.WithCancel(c.t.Context())
	response, err := c.open(ctx, http.MethodGet, path, nil)
	expect.OK(c.t, err)
	w := &watcher{t: c.t, lines: bufio.NewScanner(response.Body), close: func() { cancel(); _ = response.Body.Close() }}
	c.t.Cleanup(w.close)
	if w.lines.Buffer(nil, 1<<20); response.Header.Get("Content-Type") != "text/event-stream" || !w.lines.Scan() {
		c.t.Fatalf("got %s", response.Status)
	}
	w.last = strings.TrimPrefix(w.lines.Text(), "id: ")
	return w
}

// until returns the frames' data, up to and with the first of that name.
func (w *watcher) until(name string) (frames []value) {
	w.t.Helper()
	for current := ""; w.lines.Scan(); {
		switch field, text, _ := strings.Cut(w.lines.Text(), ": "); field {
		case "id":
			w.last = text
		case "event":
			current = text
		case "data":
			if frames = append(frames, parse(w.t, text)); current == name {
				return frames
			}
		}
	}
	w.t.Fatalf("the stream ended before %s: %v", name, w.lines.Err())
	return nil
}

// ends waits until the gateway hangs up.
func (w *watcher) ends() {
	w.t.Helper()
	for w.lines.Scan() {
		continue
	}
	expect.OK(w.t, w.lines.Err())
}

func (c *client) events(query string) []value {
	c.t.Helper()
	return c.get("/api/v1/events?" + query).want(http.StatusOK).json().list("events")
}

func column(values []value, path string) (texts []string) {
	for _, v := range values {
		texts = append(texts, strings.Trim(v.at(path).String(), `"`))
	}
	return texts
}

func TestEventsOfASandboxsLife(t *testing.T) {
	c := sharedGateway(t).create(obj{"name": "eventful"})
	c.sh("echo one; echo two >&2; touch a")
	saved := c.call("state.checkpoint", obj{"label": "mine"}).text("checkpoint_id")
	c.call("fs.diff", obj{})
	c.call("state.restore", obj{"checkpoint_id": saved, "dry_run": true})
	c.call("state.restore", obj{"checkpoint_id": saved})
	c.rpc("fs.read", obj{"path": "absent"})
	for typ, want := range map[string][]any{
		"sandbox.created":     {"source", "sandbox"},
		"shell.started":       {"message", "echo one; echo two >&2; touch a", "method", "shell.exec"},
		"shell.completed":     {"data.exit_code", 0},
		"checkpoint.created":  {"data.checkpoint_id", saved, "data.label", "mine"},
		"checkpoint.restored": {"data.restored_to", saved},
		"fs.diff":             {"data.has_changes", false},
		"rpc.error":           {"data.success", false, "method", "fs.read", "data.error.code", "not_found"},
	} {
		if found := c.events("sandbox_id=eventful&type=" + typ); len(found) != 1 {
			t.Errorf("%s: got %v", typ, found)
		} else {
			found[0].want(append(want, "sandbox_id", c.id)...)
		}
	}
	mine := "sandbox_id=" + c.id
	if got := column(c.events(mine+"&type=shell.output"), "data.chunk"); !slices.Equal(got, []string{"two", "one"}) {
		t.Errorf("got %q", got)
	}
	if got := c.events(mine + "&type=checkpoint.saved"); !slices.Contains(column(got, "data.id"), saved) {
		t.Errorf("the store's own events are %v", got)
	}

	all, paged := c.events(mine), []value{}
	for next := ""; next != "null"; {
		page := c.get("/api/v1/events?limit=7&" + mine + "&before=" + next).json()
		paged, next = append(paged, page.list("events")...), page.at("next").String()
	}
	if !slices.Equal(column(paged, "id"), column(all, "id")) {
		t.Errorf("the pages have %v, want %v", column(paged, "id"), column(all, "id"))
	}
	for _, bad := range []string{"?limit=-1", "?limit=many", "?before=1e3", "/stream?after=x", "/stream?after=9223372036854775807"} {
		c.get("/api/v1/events"+bad).want(http.StatusBadRequest, "hint: ")
	}

	c.do(http.MethodPost, "/api/v1/sandboxes/eventful/stop", nil).want(http.StatusOK)
	c.do(http.MethodPost, "/api/v1/sandboxes/eventful/start", nil).want(http.StatusOK)
	c.do(http.MethodDelete, "/sandboxes/eventful", nil).want(http.StatusNoContent)
	for _, typ := range []string{"sandbox.stopped", "sandbox.started", "sandbox.destroyed", "rpc.completed"} {
		if len(c.events(mine+"&type="+typ)) == 0 {
			t.Errorf("there is no %s", typ)
		}
	}
}

func TestExpiryIsAnEvent(t *testing.T) {
	c := sharedGateway(t)
	reaped := c.watch("/api/v1/events/stream?type=sandbox.reaped")
	id := c.create(obj{"lifecycle": obj{"ttl_seconds": 0.2}}).id
	for reaped.until("sandbox.reaped")[0].text("sandbox_id") != id {
		continue // another test's
	}
}

func TestTrace(t *testing.T) {
	c := sharedGateway(t).create(obj{})
	trace := "/api/v1/sandboxes/" + c.id + "/trace"
	live := c.watch(trace + "/stream")
	c.call("fs.write", obj{"path": "a", "content": "good"})
	c.call("fs.write", obj{"path": "a", "content": "bad", "verify": obj{"command": "grep good a"}})

	steps := c.get(trace + "?method=fs.write").want(http.StatusOK).json().list("events")
	if len(steps) != 2 {
		t.Fatalf("got %v", steps)
	}
	steps[0].want("strategy_outcome", "failed", "recovery_path", "rollback", "sandbox_id", c.id, "manifest.sandbox_id", c.id)
	steps[1].want("strategy_outcome", "skipped", "layer_a_outcome", "checkpoint_created")
	live.until("trace.step")[0].want("", steps[1].v)
	for _, route := range []string{trace, "/api/v1/trace"} {
		c.get(route+"/"+steps[0].text("id")).want(http.StatusOK).json().want("", steps[0].v)
		c.get(route+"/step-999999999").want(http.StatusNotFound, "no step")
	}
	first := c.get(trace + "?method=fs.write&limit=1").json()
	c.get(trace+"?method=fs.write&before="+first.at("next").String()).json().want("events", []any{steps[1].v})

	c.get("/api/v1/sandboxes/sb-00000000/trace").want(http.StatusNotFound)
	c.do(http.MethodDelete, "/sandboxes/"+c.id, nil).want(http.StatusNoContent)
	c.get(trace).want(http.StatusOK, steps[0].text("id"))
}

func TestALimitedTokenSeesOnlyItsSandboxsEvents(t *testing.T) {
	owner := sharedGateway(t)
	mine, other := owner.create(obj{"name": "watched"}), owner.create(obj{})
	token := owner.do(http.MethodPost, "/api/v1/tokens", obj{"sandbox_id": mine.id}).want(http.StatusOK).json()
	limited := mine.as(token.text("token"))
	events, steps := limited.watch("/api/v1/events/stream"), limited.watch("/api/v1/trace/stream")
	other.sh("echo theirs")
	mine.sh("echo mine")

	for _, seen := range [][]value{
		events.until("rpc.completed"), steps.until("trace.step"),
		limited.events(""), limited.events("sandbox_id=watched"), limited.get("/api/v1/trace").json().list("events"),
	} {
		if ids := slices.Compact(column(seen, "sandbox_id")); !slices.Equal(ids, []string{mine.id}) {
			t.Errorf("got %v", seen)
		}
	}
	theirs := owner.get("/api/v1/sandboxes/" + other.id + "/trace").json().text("events.0.id")
	owner.get("/api/v1/trace/" + theirs).want(http.StatusOK)
	limited.get("/api/v1/trace/" + theirs).want(http.StatusNotFound)
	for _, route := range []string{"/events?sandbox_id=%s", "/events/stream?sandbox_id=%s", "/trace?sandbox_id=%s", "/sandboxes/%s/trace"} {
		limited.get("/api/v1" + fmt.Sprintf(route, other.id)).want(http.StatusForbidden)
	}
	owner.do(http.MethodDelete, "/api/v1/tokens/"+token.text("id"), nil).want(http.StatusNoContent)
	events.ends()
}

func TestAStreamResumesAcrossGatewaysAndShowsOtherProcesses(t *testing.T) {
	m := newMachine(t)
	c := m.serve(t)
	first := c.watch("/api/v1/events/stream")
	start := first.last
	c.sh("seq 3")
	seen := first.until("shell.output")
	first.close()
	idle := c.watch("/api/v1/events/stream")
	expect.OK(t, c.End(syscall.SIGTERM))
	idle.ends()

	c = m.serve(t)
	// The header wins, as a browser sends it with its first URL.
	second := c.with("Last-Event-ID", first.last).watch("/api/v1/events/stream?after=" + start)
	seen = append(seen, second.until("sandbox.closed")...)
	if out, status := m.redoubt(t, "run", "--no-checkpoint", "--", "true"); status != 0 {
		t.Fatal(out)
	}
	seen = append(seen, second.until("run.finished")...)
	want := column(c.events("limit=1000"), "id")
	if slices.Reverse(want); !slices.Equal(column(seen, "id"), want) {
		t.Errorf("got %v, want %v", column(seen, "id"), want)
	}
}

func TestAReaderThatHasStoppedHoldsUpNobody(t *testing.T) {
	m := newMachine(t)
	c := m.serve(t, "--grace", "1h")
	const calls = 25 // of 250 kB of frames each, which is more than a connection holds
	slow, stuck := c.watch("/api/v1/events/stream"), c.watch("/api/v1/events/stream")
	quick := c.watch("/api/v1/events/stream?type=rpc.completed")
	for range calls {
		c.sh("yes | head -400 | tee /dev/stderr")
		quick.until("rpc.completed")
	}
	var seen []value
	for range calls {
		seen = append(seen, slow.until("rpc.completed")...)
	}
	if lines := len(slices.DeleteFunc(seen, func(e value) bool { return e.text("type") != "shell.output" })); lines != calls*800 {
		t.Errorf("the slow reader got %d lines", lines)
	}
	expect.OK(t, c.End(syscall.SIGTERM))
	stuck.close()
}
