//go:build linux

package fleet

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/fleet"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (w *world) listed(filter fleet.Filter) string {
	records, err := w.List(filter)
	expect.OK(w, err)
	var names []string
	for _, r := range records {
		names = append(names, r.Name)
	}
	return strings.Join(names, " ")
}

func TestNamesAndLabels(t *testing.T) {
	w := newGateway(t)
	a := w.create(`{"name": "a", "labels": {"team": "x", "note": "a=b"}, "mount_source": "$DIR"}`)
	w.create(`{"name": "b", "labels": {"team": "y"}}`)
	expect.Equal(w, a.Opened.ID, a.ID)
	expect.Equal(w, w.record(w.Get("a")).ID, a.ID)
	expect.Equal(w, w.sh("a", "echo mine > file; pwd"), w.dir)
	w.record(w.Stop(t.Context(), "b", ""))
	for want, filter := range map[string]fleet.Filter{
		"a b": {Labels: []string{"team"}}, "a": {Labels: []string{"team=x", "note=a=b"}}, "b": {Status: "stopped"}, "": {Labels: []string{"team="}},
	} {
		expect.Equal(w, w.listed(filter), want)
	}
	w.refused(fault.Invalid, "running")(w.List(fleet.Filter{Status: "asleep"}))
	w.refused(fault.Conflict, "already", "sandbox b")(w.tryCreate(`{"name": "b"}`))
	w.refused(fault.NotFound, `no sandbox "c"`)(w.Get("c"))

	w.destroy("a", false)
	for _, ref := range []string{"a", a.ID} {
		w.refused(fault.NotFound, "was destroyed", time.Now().UTC().Format("at 2006-"))(w.Get(ref))
		_, err := w.try(t.Context(), ref, "shell.exec", object{"command": "true"})
		expect.Equal(w, fault.Is(err, fault.Closed) && errors.Is(err, fleet.ErrNoSandbox), true)
	}
	expect.Equal(w, w.story(a.ID), "created started destroyed")
	again := w.create(`{"name": "a", "workspace": "$DIR"}`)
	expect.Equal(w, again.ID != a.ID && w.sh("a", "cat file") == "mine", true)

	w.refused(fault.Invalid, "no such file")(w.tryCreate(`{"name": "failed", "python": "/nowhere/python"}`))
	w.create(`{"name": "failed"}`)
}

func TestOneOfManyCreatorsWins(t *testing.T) {
	w := newGateway(t)
	gateways, ids, won := []*world{w, w.open(fleet.Options{})}, make([]string, 10), make(chan bool, 10)
	var racing sync.WaitGroup
	for i := range ids {
		racing.Go(func() {
			r, err := gateways[i%2].tryCreate(`{"name": "shared"}`)
			if fault.Is(err, fault.Conflict) {
				r, err = gateways[i%2].Get("shared")
			} else {
				won <- true
			}
			ids[i] = fmt.Sprint(r.ID, r.Status, err)
		})
	}
	racing.Wait()
	expect.Equal(w, len(won), 1)
	for _, id := range ids {
		expect.Equal(w, id, w.record(w.Get("shared")).ID+"running<nil>")
	}
}

func TestStopAndStart(t *testing.T) {
	w := newGateway(t)
	w.write("config/policy.json", `{"env": ["FROM_FILE=1"]}`)
	for _, config := range []string{`{"name": "s", "allow": ["a.example"], "env": {"K": "v"}}`, `{"name": "s", "allow": ["a.example"], "env": ["K=v"], "workspace": "$DIR"}`} {
		r := w.create(config)
		w.sh("s", "echo kept > file; echo home > ~/file; sleep 1000 &")
		w.py("s", "import threading; n = 41; lock = threading.Lock()")
		mark := w.call("s", "state.checkpoint", object{})["id"]
		w.call("s", "network.allow", object{"hosts": []string{"b.example"}})
		w.call("s", "network.deny", object{"hosts": []string{"c.example"}})
		address := w.call("s", "network.publish", object{"port": 1})["address"]

		stopped := w.record(w.Stop(t.Context(), "s", ""))
		expect.Contains(w, strings.Join(stopped.Warnings, "\n"), "jobs were ended", "without lock")
		expect.Equal(w, stopped.Opened == nil && w.record(w.Stop(t.Context(), "s", "")).UpdatedAt == stopped.UpdatedAt, true)
		_, err := w.try(t.Context(), "s", "shell.exec", object{"command": "true"})
		expect.Equal(w, errors.Is(err, fleet.ErrNotRunning), true)
		w.refused(fault.Closed, "was stopped", "sandbox start s")(nil, err)

		w.close()
		w = w.open(fleet.Options{})
		expect.Contains(w, strings.Join(w.record(w.Start(t.Context(), "s")).Warnings, "\n"), "lacks lock")
		w.restart("s")
		expect.Equal(w, w.sh("s", "cat file ~/file; echo $K $FROM_FILE"), "kept\nhome\nv 1")
		expect.Equal(w, w.py("s", "n + 1"), "42")
		expect.Equal(w, fmt.Sprint(w.call("s", "network.deny", object{"hosts": []string{"d.example"}})), "map[allow:[a.example b.example] deny:[c.example d.example]]")
		expect.Equal(w, w.call("s", "network.publish", object{"port": 1})["address"], address)
		expect.Equal(w, w.call("s", "state.restore", object{"checkpoint_id": "latest", "dry_run": true})["restored_to"], mark)
		expect.Equal(w, w.story(r.ID), "created started stopped starting started stopped starting started")
		w.destroy("s", false)
	}
	left, _ := os.ReadDir(w.state + "/sandboxes")
	expect.Equal(w, len(left), 0)
}

func TestStopEndsACallAndKeepsItsSession(t *testing.T) {
	w := newGateway(t)
	w.create(`{"name": "s", "workspace": "$DIR"}`)
	var calling sync.WaitGroup
	calling.Go(func() {
		_, _ = w.try(t.Context(), "s", "python.run", object{"code": "import time; n = 1; open('began', 'w').close(); time.sleep(1000)"})
	})
	expect.Eventually(w, "the cell runs", func() bool { _, err := os.Stat(w.dir + "/began"); return err == nil })
	w.restart("s")
	calling.Wait()
	expect.Equal(w, w.py("s", "n"), "1")
}

func TestAForkStartsAgain(t *testing.T) {
	w := newGateway(t)
	w.write("projects/one/data/big", "borrowed")
	w.write("shared/file", "")
	w.create(`{"name": "parent", "workspace": "$DIR", "exclude": ["data"], "rw": ["$ROOT/shared"], "labels": {"k": "v"}}`)
	w.py("parent", "n = 1")
	fork := w.fork("parent", "child")
	w.py("child", "n += 1; open('own', 'w').write('forked')")
	r := w.record(w.Get("child"))
	expect.Equal(w, r.ID == fork.ID && r.Parent == w.record(w.Get("parent")).ID && r.Labels["k"] == "v", true)
	w.refused(fault.Conflict, "already")(w.Fork(t.Context(), "parent", wire.ForkRequest{Name: "child"}, false))
	w.record(w.Stop(t.Context(), "child", ""))
	expect.Equal(w, w.call("parent", "sandbox.merge", object{"fork": "child", "dry_run": true})["files_changed"], 1.0)

	expect.Equal(w, w.restart("child"), "")
	w.sh("child", "echo ' twice' >> own")
	w.close()
	w = w.open(fleet.Options{})
	w.sh("child", "echo thrice >> own")
	w.restart("child")
	expect.Equal(w, w.sh("child", "pwd; cat own data/big"), w.dir+"\nforked twice\nthrice\nborrowed")
	expect.Equal(w, w.py("child", "n"), "2")
	expect.Contains(w, w.sh("child", "touch $ROOT/shared/file"), "Read-only")
	w.fork("child", "grandchild")
	expect.Equal(w, w.sh("grandchild", "tail -1 own"), "thrice")
	expect.Contains(w, w.sh("parent", "touch $ROOT/shared/file && cat own"), "No such file")

	w.create(`{"name": "scratch"}`)
	w.sh("scratch", "echo inherited > file")
	w.fork("scratch", "orphan")
	w.fork("scratch", "early")
	w.restart("early")
	expect.Equal(w, w.sh("early", "pwd; cat file"), w.sh("scratch", "pwd; cat file"))
	w.destroy("scratch", false)
	expect.Contains(w, w.restart("orphan"), "is gone")
	expect.Equal(w, w.sh("orphan", "echo more >> file; cat file"), "inherited\nmore")
}

func TestAForkIsMergedWhicheverWasStartedAgain(t *testing.T) {
	w := newGateway(t)
	merge := func(into string) (object, error) {
		return w.try(t.Context(), into, "sandbox.merge", object{"fork": "child"})
	}
	w.create(`{"name": "stranger"}`)
	w.create(`{"name": "parent", "workspace": "$DIR"}`)
	w.sh("parent", "echo old > mine; echo old > theirs")
	fork := w.fork("parent", "child")
	w.sh("parent", "echo new > mine")
	for i, restarted := range []string{"parent", "child", "", "parent"} {
		if restarted != "" {
			w.restart(restarted)
		}
		if w.sh("child", fmt.Sprint("touch file", i)); i == 3 {
			w.record(w.Stop(t.Context(), "child", ""))
		} else if i > 0 {
			w.sh("child", fmt.Sprint("echo ", i, " > theirs"))
		}
		merged, err := merge("parent")
		expect.OK(t, err)
		expect.Equal[any](w, merged["files_changed"], []float64{1, 2, 2, 1}[i])
	}
	expect.Equal(w, w.sh("parent", "cat mine theirs; echo file*"), "new\n2\nfile0 file1 file2 file3")
	w.refused(fault.NotFound, "not a fork")(merge("stranger"))

	w.record(w.Start(t.Context(), "child"))
	w.killGuest(fork.ID)
	w.await("child", "error")
	w.refused(fault.Conflict, "start it")(merge("parent"))
}

func TestExpiry(t *testing.T) {
	w := newGateway(t)
	idle := w.create(`{"name": "idle", "lifecycle": {"idle_ttl_seconds": 2}}`)
	expect.Equal(w, idle.ExpiresAt > 0, true)
	expect.Equal(w, w.py("idle", "import time; n = 1; open('file', 'w').close(); time.sleep(3); n"), "1")
	expect.Equal(w, w.await("idle", "stopped").ExpiresAt, int64(0))
	w.refused(fault.Closed, "expired after 2s without a call")(w.try(t.Context(), "idle", "fs.list", object{"path": "."}))
	w.record(w.Start(t.Context(), "idle"))
	expect.Equal(w, w.py("idle", "import os; n, os.listdir()"), "(1, ['file'])")
	expect.Contains(w, w.story(idle.ID), "created started reaped starting started")
}

func TestALifetimeLetsCallsFinishAndNoneBegin(t *testing.T) {
	w := newGateway(t)
	w.create(`{"name": "s", "workspace": "$DIR", "lifecycle": {"ttl_seconds": 2}}`)
	output := make(chan any)
	go func() {
		result, _ := w.try(t.Context(), "s", "shell.exec", object{"command": "until test -e go; do sleep 0.1; done; echo finished"})
		output <- result["stdout"]
	}()
	var err error
	expect.Eventually(w, "calls are refused", func() bool {
		_, err = w.try(t.Context(), "s", "shell.jobs", object{})
		return err != nil
	})
	w.refused(fault.Closed, "lifetime of 2s")(nil, err)
	w.write("projects/one/go", "")
	expect.Equal(w, <-output, "finished\n")
	w.await("s", "stopped")
}

func TestExpiryWithoutAGateway(t *testing.T) {
	w := newGateway(t)
	r := w.create(`{"name": "s", "lifecycle": {"idle_ttl_seconds": 2}}`)
	w.sh("s", "echo kept > file")
	w.close()
	expect.Eventually(w, "it ends itself", func() bool { return len(w.guests(r.ID)) == 0 })
	w = w.open(fleet.Options{})
	expect.Contains(w, w.await("s", "stopped").Reason, "expired")
	w.record(w.Start(t.Context(), "s"))
	expect.Equal(w, w.sh("s", "cat file"), "kept")
}

func TestADeadGuest(t *testing.T) {
	w := newGateway(t)
	r := w.create(`{"name": "s", "net": "allow"}`)
	for i, unattended := range []bool{false, true} {
		w.py("s", fmt.Sprintf("n = 1; open('file', 'a').write('%d')", i))
		w.call("s", "network.deny", object{"hosts": []string{fmt.Sprint(i, ".example")}})
		if unattended {
			w.close()
		}
		if w.killGuest(r.ID); unattended {
			w = w.open(fleet.Options{Lazy: true})
		}
		expect.Contains(w, strings.Join(w.await("s", "error").Warnings, ""), "variables")
		w.refused(fault.Closed, "sandbox start s")(w.try(t.Context(), "s", "shell.jobs", object{}))
		expect.Contains(w, strings.Join(w.record(w.Start(t.Context(), "s")).Warnings, ""), "variables")
		expect.Equal(w, w.py("s", "n"), "NameError")
	}
	expect.Equal(w, w.sh("s", "cat file"), "01")
	expect.Equal(w, fmt.Sprint(w.call("s", "network.deny", object{"hosts": []string{"2.example"}})["deny"]), "[0.example 1.example 2.example]")
	expect.Equal(w, w.restart("s"), "")
}

func TestGatewaysShareAStateFolder(t *testing.T) {
	first := newGateway(t)
	second := first.open(fleet.Options{})
	first.create(`{"name": "s"}`)
	first.py("s", "n = 0")
	first.fork("s", "child")
	for i, w := range []*world{second, first, second} {
		expect.Equal(w, w.py("s", "n += 1; n"), fmt.Sprint(i+1))
		expect.Equal(w, w.py("child", "n"), "0")
	}

	owned := first.record(first.CreateOwned(t.Context(), wire.SandboxConfig{}))
	var fork wire.Forked
	encoded, _ := json.Marshal(first.call(owned.ID, "sandbox.fork", object{}))
	expect.OK(t, json.Unmarshal(encoded, &fork))
	expect.Equal(second, second.record(second.Get(fork.ID)).Owned, true)
	second.refused(fault.Conflict, "another gateway")(second.try(t.Context(), owned.ID, "shell.jobs", object{}))
	first.close()
	second.refused(fault.NotFound, "as its gateway ended")(second.Get(fork.ID))
	expect.Equal(second, second.listed(fleet.Filter{}), "s child")
}

func TestPurge(t *testing.T) {
	w := newGateway(t)
	// Random, so that the store does not compress it out of sight.
	marker := rand.Text
	others := marker()
	w.write("projects/one/theirs", others)
	workspace := policy.Default()
	workspace.Workspace = w.dir
	before, err := w.engine.Checkpoint(t.Context(), workspace, "theirs")
	expect.OK(t, err)
	w.create(`{"name": "neighbour", "workspace": "$DIR"}`)
	neighbours := w.call("neighbour", "state.checkpoint", object{})["id"]

	for _, c := range []struct {
		config          string
		fork, belatedly bool
	}{{`"workspace": "$DIR"`, false, false}, {`"net": "none"`, false, true}, {`"workspace": "$DIR"`, true, false}} {
		secrets := []string{marker(), marker(), marker(), marker()}
		r := w.create(fmt.Sprintf(`{"name": "s", "env": {"VALUE": %q}, %s}`, secrets[0], c.config))
		if c.fork {
			r.ID = w.fork("s", "").ID
			secrets = secrets[1:] // its parent has the variable too
		}
		for _, secret := range secrets[len(secrets)-3:] {
			// The file that stays shares a pack with the one that must go.
			w.sh(r.ID, "echo "+secret+" | tee secret; head -c 100000 /dev/urandom > stays")
			w.py(r.ID, fmt.Sprintf("v = %q", secret))
			w.call(r.ID, "state.checkpoint", object{"durable": true})
			w.sh(r.ID, "rm secret")
			w.call("neighbour", "state.checkpoint", object{})
		}
		if w.restart(r.ID); c.belatedly {
			w.destroy(r.ID, false)
		}
		expect.Equal(w, len(w.holding(secrets[1])) > 0, true)
		w.destroy(r.ID, true)
		for _, secret := range secrets {
			expect.Equal(w, fmt.Sprint(w.holding(secret)), "[]")
		}
		expect.Equal(w, w.story(r.ID), "purged destroyed")
		expect.Equal(w, w.unmarked(before.ID), "")
		w.refused(fault.NotFound, "purged")(w.Get(r.ID))
		if c.fork {
			w.destroy("s", false)
		}
	}

	report, err := w.engine.Check(context.Background())
	expect.OK(t, err)
	expect.Equal(w, len(report.Problems), 0)
	for _, id := range []any{before.ID, neighbours} {
		w.sh("neighbour", "rm theirs")
		w.call("neighbour", "state.restore", object{"checkpoint_id": id})
		expect.Equal(w, w.sh("neighbour", "cat theirs"), others)
	}
}
