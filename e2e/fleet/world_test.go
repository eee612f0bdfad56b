//go:build linux

// Package fleet tests a gateway's sandboxes without the gateway: real guests, under fleets in this process.
package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver/local"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/fleet"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

var bin string

func TestMain(m *testing.M) {
	testmain.Run(func(dir string) int { bin = dir; return m.Run() }, testmain.Redoubt)
}

type object = map[string]any

// world is a machine of a test's own, and one gateway on it.
type world struct {
	*testing.T
	*fleet.Fleet
	root, state, dir string
	env              policy.Environ
	engine           *engine.Engine
}

// newWorld has no gateway yet.
func newWorld(t *testing.T) *world {
	t.Parallel()
	root, err := os.MkdirTemp("", "redoubt-fleet-")
	expect.OK(t, err)
	w := &world{T: t, root: root, state: root + "/state", dir: root + "/projects/one"}
	w.env = policy.Environ{"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": root + "/home"}
	expect.OK(t, errors.Join(os.MkdirAll(w.dir, 0o755), os.Mkdir(root+"/home", 0o755), os.Mkdir(root+"/config", 0o755)))
	t.Cleanup(func() {
		last := w.open(fleet.Options{ConfigDir: root + "/none"})
		records, err := last.List(fleet.Filter{})
		for _, r := range records {
			_, failed := last.Destroy(context.Background(), r.ID, false)
			err = errors.Join(err, failed)
		}
		last.close()
		expect.Eventually(w, "no guest is left", func() bool { return len(w.guests("")) == 0 })
		expect.OK(t, errors.Join(err, lease.RemoveAll(root)))
	})
	return w
}

func newGateway(t *testing.T) *world { return newWorld(t).open(fleet.Options{}) }

func (w *world) tryOpen(o fleet.Options) (g *world, err error) {
	g = new(*w)
	g.engine = engine.New(engine.Config{
		StateDir: w.state, Driver: local.Driver{Program: bin + "/redoubt"},
		Host: view.Host{Env: w.env, Cwd: w.root, Root: os.Geteuid() == 0, Own: []string{w.root + "/config"}},
	})
	if o.ConfigDir == "" {
		o.ConfigDir = w.root + "/config"
	}
	if g.Fleet, err = fleet.Open(context.Background(), g.engine, o); err != nil {
		return nil, errors.Join(err, g.engine.Close())
	}
	w.Cleanup(g.close)
	return g, nil
}

// open starts another gateway on the same machine.
func (w *world) open(o fleet.Options) *world {
	w.Helper()
	g, err := w.tryOpen(o)
	expect.OK(w, err)
	return g
}

func (w *world) close() { expect.OK(w, errors.Join(w.Close(), w.engine.Close())) }

func (w *world) write(name, text string) string {
	w.Helper()
	name = filepath.Join(w.root, name)
	expect.OK(w, errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(strings.ReplaceAll(text, "$ROOT", w.root)), 0o644)))
	return name
}

func (w *world) config(text string) (wire.SandboxConfig, error) {
	return wire.DecodeSandboxConfig([]byte(strings.NewReplacer("$ROOT", w.root, "$DIR", w.dir).Replace(text)))
}

func (w *world) tryCreate(config string) (wire.SandboxRecord, error) {
	c, err := w.config(config)
	if err != nil {
		return wire.SandboxRecord{}, err
	}
	return w.Create(w.Context(), c)
}

func (w *world) create(config string) wire.SandboxRecord {
	w.Helper()
	return w.record(w.tryCreate(config))
}

func (w *world) record(r wire.SandboxRecord, err error) wire.SandboxRecord {
	w.Helper()
	expect.OK(w, err)
	return r
}

func (w *world) try(ctx context.Context, ref, method string, params any) (result object, err error) {
	encoded, _ := json.Marshal(params)
	answer, err := w.Call(ctx, ref, method, encoded, engine.Streams{})
	if err == nil {
		err = json.Unmarshal(answer, &result)
	}
	return result, err
}

func (w *world) call(ref, method string, params any) object {
	w.Helper()
	result, err := w.try(w.Context(), ref, method, params)
	expect.OK(w, err)
	return result
}

// sh returns all that a command printed.
func (w *world) sh(ref, command string) string {
	w.Helper()
	result := w.call(ref, "shell.exec", object{"command": "exec 2>&1; " + strings.ReplaceAll(command, "$ROOT", w.root)})
	text, _ := result["stdout"].(string)
	return strings.TrimSpace(text)
}

// py returns a cell's value, or the type of its error.
func (w *world) py(ref, code string) string {
	w.Helper()
	result := w.call(ref, "python.run", object{"code": code})
	if failure, ok := result["error"].(object); ok {
		return failure["type"].(string)
	}
	value, _ := result["value"].(string)
	return value
}

func (w *world) fork(ref, name string) wire.Forked {
	w.Helper()
	forked, err := w.Fork(w.Context(), ref, wire.ForkRequest{Name: name}, false)
	expect.OK(w, err)
	return forked
}

func (w *world) restart(ref string) (warnings string) {
	w.Helper()
	stopped := w.record(w.Stop(w.Context(), ref, ""))
	return strings.Join(append(stopped.Warnings, w.record(w.Start(w.Context(), ref)).Warnings...), "\n")
}

func (w *world) destroy(ref string, purge bool) {
	w.Helper()
	_, err := w.Destroy(w.Context(), ref, purge)
	expect.OK(w, err)
}

// refused returns a check of what a function returned.
func (w *world) refused(code fault.Code, parts ...string) func(any, error) {
	return func(_ any, err error) {
		w.Helper()
		if !fault.Is(err, code) {
			w.Errorf("got %v, want an error that is %s and says %q", err, code, parts)
		} else {
			expect.Contains(w, err.Error()+"; "+fault.From(err).Hint, parts...)
		}
	}
}

func (w *world) await(ref, status string) (r wire.SandboxRecord) {
	w.Helper()
	expect.Eventually(w, ref+" is "+status, func() bool {
		r = w.record(w.Get(ref))
		return r.Status == status
	})
	return r
}

// story returns the types of the fleet's events about a sandbox.
func (w *world) story(id string) string {
	db, err := w.engine.Log()
	expect.OK(w, err)
	var types []string
	_, err = db.Find(w.Context(), eventlog.Search{Sandbox: id, OldestFirst: true}, func(e eventlog.Event) bool {
		if name, ok := strings.CutPrefix(e.Type, "sandbox."); ok && name != "opened" && name != "closed" {
			types = append(types, name)
		}
		return true
	})
	expect.OK(w, err)
	return strings.Join(types, " ")
}

// unmarked returns the events about checkpoints, other than that one, that no purge would find.
func (w *world) unmarked(checkpoint string) (found string) {
	db, err := w.engine.Log()
	expect.OK(w, err)
	events, err := db.Events(eventlog.Filter{})
	expect.OK(w, err)
	for _, e := range events {
		// A family's layers and copies are all of its members'.
		if e.Sandbox == "" && strings.HasPrefix(e.Type, "checkpoint.") && !strings.Contains(e.Workspace, "/scratch/") && !bytes.Contains(e.Data, []byte(checkpoint)) {
			found += e.Type + " " + string(e.Data) + "\n"
		}
	}
	return found
}

// guests returns this process's children that have mounted that sandbox's folder, or any of this world's.
func (w *world) guests(id string) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		status, _ := os.ReadFile("/proc/" + entry.Name() + "/status")
		if bytes.Contains(status, []byte("\nPPid:\t"+strconv.Itoa(os.Getpid())+"\n")) {
			if mounts, _ := os.ReadFile("/proc/" + entry.Name() + "/mountinfo"); bytes.Contains(mounts, []byte(filepath.Base(w.root)+"/state/sandboxes/"+id)) {
				pid, _ := strconv.Atoi(entry.Name())
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

func (w *world) killGuest(id string) {
	w.Helper()
	pids := w.guests(id + "/packages")
	if len(pids) != 1 {
		w.Fatalf("%s has the guests %v", id, pids)
	}
	expect.OK(w, syscall.Kill(pids[0], syscall.SIGKILL))
	expect.Eventually(w, "it has died", func() bool { return len(w.guests(id+"/packages")) == 0 })
}

// holding returns the files of the state folder that have a text in them. Another process reads
// them: to close one of the database's here would drop this one's locks on it.
func (w *world) holding(text string) (names []string) {
	w.Helper()
	out, _ := exec.Command("grep", "-rlaF", "-D", "skip", "--", text, w.state).Output() // it fails if there is none
	return strings.Fields(strings.ReplaceAll(string(out), w.state+"/", ""))
}
