//go:build linux

package kept

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/driver/local"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/lease"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

type object = map[string]any

// world is a state folder, and the host that it has at present.
type world struct {
	*testing.T
	root, state, dir string
	guest            string // the program

	inherited []*os.File // by the next host
	host      *exec.Cmd
	orders    *json.Encoder
	heard     *json.Decoder
	notes     string // of the last order
}

func newWorld(t *testing.T, env ...string) *world {
	t.Parallel()
	root, err := os.MkdirTemp("", "redoubt-kept-")
	expect.OK(t, err)
	// The state's path is longer than a socket's can be.
	w := &world{T: t, root: root, state: filepath.Join(root, strings.Repeat("state", 25)), dir: filepath.Join(root, "project"), guest: bin + "/redoubt"}
	expect.OK(t, errors.Join(os.Mkdir(w.dir, 0o755), os.Mkdir(root+"/home", 0o755)))
	t.Cleanup(w.remove)
	w.start(env...)
	return w
}

// remove ends whatever still runs.
func (w *world) remove() {
	w.kill()
	w.guest = bin + "/redoubt"
	w.start()
	ids, _ := os.ReadDir(w.state + "/sandboxes")
	for _, id := range ids {
		if w.try(id.Name(), "attach", nil, nil) == nil {
			w.do(id.Name(), "close", nil, nil)
		}
	}
	w.kill()
	for _, id := range ids {
		if w.alive(id.Name()) {
			w.Errorf("%s was left running", id.Name())
		}
	}
	expect.OK(w, lease.RemoveAll(w.root))
}

func (w *world) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = w.dir, []string{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=" + w.root + "/home", "REDOUBT_HOME=" + w.state}
	return cmd
}

func (w *world) start(env ...string) {
	w.host = w.command("/proc/self/exe")
	w.host.Env, w.host.Stderr = append(append(w.host.Env, env...), guestVariable+"="+w.guest), os.Stderr
	w.host.ExtraFiles, w.inherited = w.inherited, nil
	in, inErr := w.host.StdinPipe()
	out, outErr := w.host.StdoutPipe()
	expect.OK(w, errors.Join(inErr, outErr, w.host.Start()))
	w.orders, w.heard = json.NewEncoder(in), json.NewDecoder(out)
}

func (w *world) kill() {
	_ = w.host.Process.Signal(syscall.SIGKILL) // it may have been
	_ = w.host.Wait()
}

// replace kills the host, and has a new one attach to those sandboxes.
func (w *world) replace(ids ...string) {
	w.Helper()
	w.kill()
	w.start()
	for _, id := range ids {
		w.attach(id)
	}
}

func (w *world) attach(id string) {
	w.Helper()
	var err *fault.Error
	// On a loaded machine, a child that the dead host was starting may still have its locks.
	expect.Eventually(w, "the last host lets go", func() bool {
		err = w.try(id, "attach", nil, nil)
		return err == nil || err.Code != fault.Conflict
	})
	if err != nil || strings.Contains(w.notes, "could not") {
		w.Fatal(err, w.notes)
	}
}

// send does not wait for an answer, so the host must be killed next.
func (w *world) send(o order, params any) {
	o.Params, _ = json.Marshal(params)
	expect.OK(w, w.orders.Encode(o))
}

// dieDuring returns once the host has killed itself, some time after an event.
func (w *world) dieDuring(id, method string, params any, event string, after time.Duration) {
	w.send(order{Sandbox: id, Method: method, DieAt: event, DieAfter: after}, params)
	for w.heard.Decode(new(answer)) == nil {
		continue
	}
}

func (w *world) try(id, method string, params, result any) *fault.Error {
	w.Helper()
	if params == nil {
		params = object{}
	}
	w.send(order{Sandbox: id, Method: method}, params)
	var a answer
	expect.OK(w, w.heard.Decode(&a))
	if w.notes = fmt.Sprint(a.Notes); a.Error == nil && result != nil {
		expect.OK(w, json.Unmarshal(a.Result, result))
	}
	return a.Error
}

func (w *world) do(id, method string, params, result any) {
	w.Helper()
	if err := w.try(id, method, params, result); err != nil {
		w.Fatalf("%s on %s: %v", method, id, err)
	}
}

func (w *world) refuses(id, method string, code fault.Code) {
	w.Helper()
	if err := w.try(id, method, nil, nil); err == nil || err.Code != code {
		w.Fatalf("%s on %s: got %#v, not %s", method, id, err, code)
	}
}

func (w *world) sh(id, command string) string {
	w.Helper()
	var o wire.Outcome
	if w.do(id, "shell.exec", object{"command": command}, &o); o.ExitCode != 0 {
		w.Fatalf("%s: status %d: %s", command, o.ExitCode, o.Stderr)
	}
	return strings.TrimSpace(string(o.Stdout))
}

// python returns the repr of a cell's value.
func (w *world) python(id, code string) string {
	w.Helper()
	var cell struct {
		Value string
		Error *wire.CellError
	}
	if w.do(id, "python.run", object{"code": code}, &cell); cell.Error != nil {
		w.Fatalf("%s: %+v", code, cell.Error)
	}
	return cell.Value
}

func (w *world) checkpoint(id string) object {
	w.Helper()
	var cp wire.Checkpoint
	w.do(id, "state.checkpoint", nil, &cp)
	return object{"checkpoint_id": cp.ID}
}

func (w *world) fork(id string, params object) string {
	w.Helper()
	var f wire.Forked
	if w.do(id, "sandbox.fork", params, &f); len(f.Warnings) > 0 {
		w.Log(f.Warnings)
	}
	return f.ID
}

func (w *world) want(what, got, want string) {
	w.Helper()
	if got != want {
		w.Fatalf("%s: got %q, not %q", what, got, want)
	}
}

func (w *world) exists(name string) func() bool {
	return func() bool {
		_, err := os.Stat(filepath.Join(w.dir, name))
		return err == nil
	}
}

// guestFile returns the path of a file in the folder of a sandbox's guest.
func (w *world) guestFile(id, name string) string {
	found, _ := filepath.Glob(filepath.Join(w.state, "sandboxes", id, "guest-*"))
	if len(found) == 0 {
		return filepath.Join(w.root, "none", name)
	}
	return filepath.Join(found[0], name)
}

func (w *world) alive(id string) bool { return local.Driver{}.Alive(w.guestFile(id, "")) }

// cutOff returns the methods of the calls that were, and checks that each call began and ended once, in order.
func (w *world) cutOff(id string) (methods []string) {
	w.Helper()
	db, err := eventlog.Open(w.state)
	expect.OK(w, err)
	defer db.Close()
	events, err := db.Events(eventlog.Filter{})
	expect.OK(w, err)
	var last int64
	open := map[int64]bool{}
	for _, e := range events {
		var call engine.CallFinished
		if e.Sandbox != id || e.Type != engine.EventCallStarted && e.Type != engine.EventCallFinished {
			continue
		}
		expect.OK(w, json.Unmarshal(e.Data, &call))
		switch {
		case e.Type == engine.EventCallStarted && call.Call == last+1:
			last, open[call.Call] = call.Call, true
		case e.Type == engine.EventCallStarted || !open[call.Call]:
			w.Errorf("%s of call %d, after call %d began", e.Type, call.Call, last)
		default:
			if delete(open, call.Call); call.Error != nil && strings.Contains(call.Error.Message, "cut off") {
				methods = append(methods, call.Method)
			}
		}
	}
	if len(open) > 0 {
		w.Errorf("these calls have no end: %v", open)
	}
	return methods
}
