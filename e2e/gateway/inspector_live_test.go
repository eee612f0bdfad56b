//go:build linux

package gateway

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
)

// embed opens a scratch sandbox as an SDK does.
func (m *machine) embed(t *testing.T, o redoubt.Options) *redoubt.Sandbox {
	o.Binary = m.root + "/embedded"
	script := fmt.Sprintf("#!/bin/sh\nexec env -i '%s' %s/redoubt \"$@\"\n", strings.Join(m.env, "' '"), bin)
	// By another process: a fork of this one could still have it open for writing as it is run.
	expect.OK(t, exec.Command("sh", "-c", `printf %s "$1" >"$0" && chmod +x "$0"`, o.Binary, script).Run())
	sb, err := redoubt.Open(t.Context(), o)
	expect.OK(t, err)
	t.Cleanup(func() { expect.OK(t, sb.Close()) })
	return sb
}

// stateHolds reports whether any file of the log has a text.
func (m *machine) stateHolds(t *testing.T, text string) (found bool) {
	expect.OK(t, filepath.WalkDir(m.state, func(name string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.Type().IsRegular() && (strings.Contains(name, "/attachments/") || strings.Contains(name, "redoubt.db")) {
			data, _ := os.ReadFile(name) // a posting may have just gone
			found = found || strings.Contains(string(data), text)
		}
		return nil
	}))
	return found
}

func TestInspectorShowsWorkAsItRuns(t *testing.T) {
	const token = "dummy-token-0123456789"
	m := newMachine(t)
	c := m.serve(t).create(obj{"name": "agent", "workspace": m.ws, "net": "allow", "env": obj{"API_TOKEN": token}})
	_, link, _ := m.inspect(t)
	b := m.browse(t, link)

	// A model's command, of which half a secret has been written.
	command := `echo "first $API_TOKEN <b id=planted>"; printf 'then %.12s' $API_TOKEN; until [ -e go ]; do sleep 0.05; done; echo second >&2; sleep 600`
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		_, _ = c.try(ctx, http.MethodPost, c.rpcPath(), request("tools.call", obj{"name": "run", "arguments": obj{"command": command}}))
	}()
	b.sees(".live", "first ${API_TOKEN} <b id=planted>\nthen ")
	if m.stateHolds(t, token[:12]) {
		t.Error("a part of the secret was written down")
	}
	expect.OK(t, os.WriteFile(m.ws+"/go", nil, 0o644))
	b.sees(".live", "second")
	cancel()

	// A host that a gateway's sandbox is refused. It is never dialled: the test ends with the rule.
	const fetch = "curl -s http://api.example.com"
	c.call("shell.exec", obj{"command": fetch})
	allow := func() {
		t.Helper()
		b.click(".row", "curl -s")
		b.click(".denial button", "Allow")
		b.confirm("Allow")
		b.click(".tabs a", "Policy")
		b.sees(".tokens code", "api.example.com")
		b.click(".tabs a", "Timeline")
	}
	allow()
	b.sees(".row", "network.allow api.example.com")
	if rules := c.call("network.deny", obj{"hosts": []string{"other.example.com"}}); !strings.Contains(rules.at("allow").String(), "api.example.com") {
		t.Errorf("its rules are %s", rules)
	}

	// An SDK's own sandbox.
	sb := m.embed(t, redoubt.Options{Net: "allow"})
	_, err := sb.Run(t.Context(), redoubt.Command{Line: "echo mine >kept.txt; " + fetch})
	expect.OK(t, err)
	b.click(".subject", "scratch")
	allow()
	ended := make(chan error, 1)
	go func() {
		cell, err := sb.Python("").Run(t.Context(), "import time; n = 1; print('thinking'); time.sleep(600)", nil)
		if cell == nil || !cell.Interrupted {
			ended <- errors.Join(errors.New("the cell was not interrupted"), err)
		}
		close(ended)
	}()
	b.click(".row", "thinking")
	b.sees(".live", "thinking")
	b.click(".heading button", "Stop work")
	b.confirm("Stop")
	expect.OK(t, <-ended)
	b.sees(".variables tr", "n1added")
	b.loses(".live", "")
	b.sees(".detail .hint", `sb.restore("`)
	if value, err := sb.Python("").Run(t.Context(), "n", nil); err != nil || value.Value != "1" {
		t.Errorf("after the stop, n is %v (%v)", value, err)
	}
	b.click(".detail button", "Fork")
	b.until(`document.activeElement.matches("dialog input")`)
	b.press("copy")
	b.confirm("Fork")
	if got := c.on("copy").sh("cat kept.txt"); !strings.Contains(got, "mine") {
		t.Errorf("the fork has %q", got)
	}
	if left, _ := filepath.Glob(m.state + "/attachments/of-/now.*output*"); len(left) > 0 {
		t.Errorf("%q are left", left)
	}
}

func TestErasingTheLog(t *testing.T) {
	m := newMachine(t)
	c := m.serve(t).create(obj{"name": "agent", "workspace": m.ws})
	c.sh("echo of-the-gateway")
	other := t.TempDir()
	m.redoubt(t, "run", "--workspace", other, "--", "echo", "of-another")
	m.redoubt(t, "run", "--", "sh", "-c", "echo new >made; echo printed-$((6 * 7)); seq 5000; echo attached-$((6 * 7)); seq 5000")
	m.redoubt(t, "replay")
	_, link, _ := m.inspect(t)
	address, key, _ := strings.Cut(link, "/ui/#key=")
	page := (&server{Gateway: &testmain.Gateway{URL: address}, token: key}).client(t)
	page.get("/ui/api/steps?subject="+m.ws).want(http.StatusOK, "seq 5000")
	holds := func(want string) {
		t.Helper()
		var got []string
		for _, text := range []string{"printed-42", "attached-42", "of-another\\n", "of-the-gateway"} {
			if m.stateHolds(t, text) {
				got = append(got, text[:4])
			}
		}
		if strings.Join(got, " ") != want {
			t.Fatalf("the log holds %q, want %q", got, want)
		}
	}
	holds("prin atta of-a of-t")

	live := m.command(t.Context(), "run", "--", "sh", "-c", "echo; exec sleep 600")
	background(t, live)()
	if out, status := m.redoubt(t, "gc", "--log"); status != 125 || !strings.Contains(out, "is live there") {
		t.Errorf("beside a live run, it gave %d: %s", status, out)
	}
	expect.OK(t, live.Process.Kill())
	expect.Eventually(t, "the log is erased", func() bool {
		_, status := m.redoubt(t, "gc", "--log")
		return status == 0
	})
	holds("of-a of-t")
	if rows := page.get("/ui/api/steps?subject="+m.ws).want(http.StatusOK, "of-the-gateway"); strings.Contains(rows.body, "seq 5000") {
		t.Errorf("the inspector still lists %s", rows.body)
	}
	m.redoubt(t, "gc", "--log", "--all")
	holds("of-t")
	if state := page.get("/ui/api/state").want(http.StatusOK, filepath.Base(other)); strings.Contains(state.body, `"embedded"`) {
		t.Errorf("the inspector still lists the replay: %s", state.body)
	}
	if out, status := m.redoubt(t, "undo", "--force"); status != 0 {
		t.Errorf("an undo gave %d: %s", status, out)
	}
	m.holds(t, "made", "")
}

// A run learns from the log that another overlapped with it, and an undo then asks first.
func TestErasingTheLogKeepsAnUndosWarning(t *testing.T) {
	m := newMachine(t)
	inner := m.ws + "/inner"
	expect.OK(t, os.Mkdir(inner, 0o755))
	outer := m.command(t.Context(), "run", "--", "sh", "-c", "echo; until [ -e go ]; do sleep 0.05; done")
	background(t, outer)()
	m.redoubt(t, "run", "--workspace", inner, "--", "sh", "-c", "echo theirs >"+inner+"/kept")
	m.redoubt(t, "gc", "--log", "--all")
	expect.OK(t, os.WriteFile(m.ws+"/go", nil, 0o644))
	expect.OK(t, outer.Wait())
	if out, status := m.redoubt(t, "undo"); status != 125 || !strings.Contains(out, "overlapped with another") {
		t.Errorf("an undo gave %d: %s", status, out)
	}
	m.holds(t, "inner/kept", "theirs\n")
}
