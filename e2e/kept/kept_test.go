//go:build linux

package kept

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/flat"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func TestANewHostHasAllThatTheKilledOneHad(t *testing.T) {
	w := newWorld(t)
	expect.OK(t, os.WriteFile(w.dir+"/key", []byte("hush"), 0o644))
	var opened, attached wire.Opened
	w.do("a", "open", object{"workspace": w.dir, "hide": []string{"key"}, "env": []string{"COLOUR=red"}, "memory": "150M"}, &opened)
	w.python("a", "x = 1; open('f', 'w').write('one')")
	one := w.checkpoint("a")
	var job, next wire.Job
	w.do("a", "shell.start", object{"command": "while sleep 0.05; do touch /tmp/tick; done"}, &job)
	w.send(order{Sandbox: "a", Method: "python.run"}, object{"code": "x = 2; open('begun', 'w'); __import__('time').sleep(600)"})
	expect.Eventually(w, "the cell runs", w.exists("begun"))
	w.kill()

	// To every other Redoubt it is as live as before.
	for _, args := range [][]string{{"gc", "--all"}, {"run", "--", "true"}} {
		if out, err := w.command(w.guest, args...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %v: %s", args, err, out)
		}
	}
	if out, _ := w.command(w.guest, "restore", "--dry-run", one["checkpoint_id"].(string)).CombinedOutput(); !bytes.Contains(out, []byte("is still running in a live sandbox")) {
		t.Errorf("restore did not warn of it: %s", out)
	}

	w.start()
	w.do("a", "attach", nil, &attached)
	w.want("the sandbox", fmt.Sprint(attached), fmt.Sprint(opened))
	w.want("the interrupted cell's variable", w.python("a", "x"), "2")
	w.want("the policy", w.sh("a", "cat key; echo $COLOUR"), "red")
	if err := w.try("a", "fs.read", object{"path": "key"}, nil); err == nil || !strings.Contains(err.Hint, "--hide") && !strings.Contains(err.Message, "hidden") {
		t.Errorf("the view explains no refusal: %#v", err)
	}
	w.sh("a", "rm -f /tmp/tick; until [ -e /tmp/tick ]; do sleep 0.01; done")
	if w.do("a", "shell.start", object{"command": "true"}, &next); next.Job <= job.Job {
		t.Errorf("job %d came after job %d", next.Job, job.Job)
	}
	var restored wire.Restored
	w.do("a", "state.restore", one, &restored)
	w.want("the memory", fmt.Sprint(restored.Sessions[0].Source, w.python("a", "x"), w.sh("a", "ls")), fmt.Sprint(wire.MemoryLive, "1", "f\nkey"))
	var hog wire.Outcome
	if w.do("a", "shell.exec", object{"command": "head -c 600M /dev/zero | tail"}, &hog); !hog.OutOfMemory {
		t.Errorf("the limit is gone: %+v", hog)
	}
	w.want("the calls cut off", fmt.Sprint(w.cutOff("a")), "[python.run]")
}

func TestOnlyAKeptSandboxOutlivesItsHostAndOnlyUntilItsTime(t *testing.T) {
	w := newWorld(t)
	held := func(name string) bool {
		f, err := os.Open(filepath.Join(w.dir, name))
		expect.OK(t, err)
		defer f.Close()
		return syscall.Flock(int(f.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil
	}
	for id, method := range map[string]string{"owned": "open owned", "brief": "open", "long": "open"} {
		w.do(id, method, object{"workspace": w.dir}, nil)
		w.sh(id, "exec 9>"+id+"; flock 9; sleep 600 &")
	}
	w.do("long", "expire", time.Now().Add(time.Hour), nil)
	w.do("brief", "expire", time.Now().Add(-time.Second), nil)
	w.want("with a host, past its time", w.sh("brief", "echo here"), "here")
	w.do("brief", "expire", time.Now().Add(300*time.Millisecond), nil)
	w.send(order{Sandbox: "brief", Method: "shell.exec"}, object{"command": "touch begun; sleep 600"})
	expect.Eventually(w, "the command runs", w.exists("begun"))
	w.replace()
	expect.Eventually(w, "they end", func() bool { return !held("owned") && !held("brief") && !w.alive("brief") })
	w.refuses("brief", "attach", fault.NotFound)
	w.refuses("owned", "attach", fault.NotFound)
	w.refuses("../long", "attach", fault.Invalid)
	w.want("the calls cut off", fmt.Sprint(w.cutOff("brief")), "[shell.exec]")
	if !held("long") {
		t.Error("the one with time left has ended")
	}
}

func TestOneHostAtATimeAndFilesOutlastTheGuest(t *testing.T) {
	w := newWorld(t)
	w.do("a", "open", nil, nil)
	w.sh("a", "echo work >f; echo home >~/f; echo tmp >/tmp/f")
	saved := w.checkpoint("a")
	second := *w
	second.start()
	defer second.kill()
	second.refuses("a", "attach", fault.Conflict)
	w.do("a", "detach", nil, nil)
	w.do("a", "close", nil, nil) // which now does nothing
	w.refuses("a", "shell.jobs", fault.Closed)
	second.do("", "sweep", nil, nil)
	second.refuses("a", "open", fault.Conflict)
	second.attach("a")
	w.want("after a detach", second.sh("a", "cat f ~/f /tmp/f"), "work\nhome\ntmp")
	if seen := second.sh("a", "find "+w.state+" -name socket -o -name origin; ls -l /proc/self/fd/ | grep -c socket || true"); seen != "0" {
		t.Errorf("a command sees %q", seen)
	}

	second.do("a", "close", nil, nil)
	w.refuses("a", "attach", fault.NotFound)
	w.do("a", "open", nil, nil)
	w.want("in a new guest", w.sh("a", "cat f ~/f; ls /tmp/f || rm f"), "work\nhome")
	w.do("a", "state.restore", saved, nil)
	w.want("restored", w.sh("a", "cat f"), "work")
}

func TestAGuestKeepsNothingOpenThatItsHostInherited(t *testing.T) {
	w := newWorld(t)
	ours, theirs, err := os.Pipe()
	expect.OK(t, err)
	defer ours.Close()
	w.kill()
	w.inherited = []*os.File{theirs, theirs, theirs, theirs}
	w.start()
	expect.OK(t, theirs.Close())
	w.do("a", "open", nil, nil)
	w.replace("a")
	expect.OK(t, ours.SetDeadline(time.Now().Add(time.Minute)))
	if _, err := io.ReadAll(ours); err != nil {
		t.Errorf("whoever started the host still waits for it: %v", err)
	}
}

func TestTheNetworkComesBackAndNoSecretIsOnDisk(t *testing.T) {
	const key, token = "dummy-key-0123456789abcdef", "dummy-token-fedcba9876543210"
	api := httptest.NewTLSServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) { fmt.Fprint(out, r.Header.Get("X-Key") == key) }))
	site := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { fmt.Fprint(out, "site") }))
	t.Cleanup(func() { api.Close(); site.Close() })
	w := newWorld(t)
	expect.OK(t, os.WriteFile(w.root+"/ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw}), 0o644))
	w.kill()
	w.start("API_KEY="+key, "SSL_CERT_FILE="+w.root+"/ca.pem") // no later host has these
	w.do("a", "open", object{"net": "allow", "secret": []string{"API_KEY@" + api.Listener.Addr().String()}}, nil)
	get := func(url string) string {
		return w.sh("a", `curl -sf --noproxy '' -H "X-Key: $API_KEY" `+url+" || echo refused")
	}
	w.want("before it is allowed", get(site.URL), "refused")
	w.do("a", "network.allow", object{"hosts": []string{site.Listener.Addr().String()}}, nil)
	w.do("a", "shell.exec", object{"command": `echo "$MY_TOKEN" >/tmp/token; echo inside >f`, "env": object{"MY_TOKEN": token}}, nil)
	w.do("a", "shell.start", object{"command": "exec python3 -m http.server --bind 127.0.0.1 8123"}, nil)
	var published wire.Published
	w.do("a", "network.publish", object{"port": 8123}, &published)

	for range 2 {
		w.replace("a")
		if _, moved, ok := strings.Cut(w.notes, "now published at "); ok { // another test has taken the port
			published.Address = strings.Trim(moved, "}]")
		}
		w.want("the later rule", get(site.URL), "site")
		w.want("the secret", get(api.URL), "true")
		expect.Eventually(w, "the server answers", func() bool {
			reply, err := http.Get("http://" + published.Address + "/f")
			if err != nil {
				return false
			}
			defer reply.Body.Close()
			text, _ := io.ReadAll(reply.Body)
			return string(text) == "inside\n"
		})
	}
	w.want("an earlier call's variable", w.sh("a", "cat /tmp/token"), token)
	expect.OK(t, filepath.WalkDir(w.state, func(name string, _ fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(name); bytes.Contains(data, []byte(key)) || bytes.Contains(data, []byte(token)) {
			t.Errorf("%s holds a secret", name)
		}
		return err
	}))
}

func TestAGuestOfAnotherBuildLosesNothing(t *testing.T) {
	w := newWorld(t)
	w.do("a", "open", nil, nil)
	w.python("a", "x = 1")
	w.replace("a")
	w.want("with the same build", w.notes, "[]")

	program, err := os.ReadFile(w.guest)
	expect.OK(t, err)
	program[bytes.Index(program, []byte("Go\x00\x00"))+8] ^= 1 // in its build id
	w.guest = w.root + "/redoubt"
	syscall.ForkLock.RLock() // or another test's child could have it open for writing
	expect.OK(t, os.WriteFile(w.guest, program, 0o755))
	syscall.ForkLock.RUnlock()
	if w.replace("a"); !strings.Contains(w.notes, "another build") {
		t.Errorf("nothing was said: %s", w.notes)
	}
	w.want("in a fork", w.python(w.fork("a", nil), "x"), "1")

	w.replace()
	name := w.guestFile("a", "ticket")
	ticket, err := os.ReadFile(name)
	expect.OK(t, errors.Join(err, os.WriteFile(name, flat.Encode(&struct{ Version int }{wire.GuestVersion + 1}), 0o600)))
	refusal := w.try("a", "attach", nil, nil)
	expect.OK(t, os.WriteFile(name, ticket, 0o600))
	if refusal == nil || refusal.Code != fault.Unsupported {
		t.Errorf("a later version of the protocol: %#v", refusal)
	}
	w.attach("a")
	w.want("after that", w.python("a", "x"), "1")
}

func TestAnIdleGuestHoldsNoInotifyInstanceAndMissesNothing(t *testing.T) {
	w := newWorld(t)
	expect.OK(t, os.WriteFile(w.dir+"/.env", []byte("KEY=old"), 0o644))
	w.do("a", "open", object{"workspace": w.dir}, nil)
	children, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", w.host.Process.Pid))
	var guest []byte
	for _, name := range children {
		list, _ := os.ReadFile(name)
		guest = append(guest, bytes.TrimSpace(list)...)
	}
	w.sh("a", "echo one >f")
	if os.Geteuid() == 0 { // nobody else may look at a guest
		expect.Eventually(w, "it rests", func() bool {
			open, _ := filepath.Glob(fmt.Sprintf("/proc/%s/fd/*", guest))
			for _, fd := range open {
				if target, _ := os.Readlink(fd); strings.Contains(target, "inotify") {
					return false
				}
			}
			return len(open) > 0
		})
	}
	expect.OK(t, errors.Join(os.WriteFile(w.dir+"/new", []byte("KEY=new"), 0o644), os.Rename(w.dir+"/new", w.dir+"/.env"), os.WriteFile(w.dir+"/g", nil, 0o644)))
	w.want("a file that was replaced meanwhile", w.sh("a", "cat .env"), "")
	saved := w.checkpoint("a")
	w.sh("a", "rm f g")
	w.do("a", "state.restore", saved, nil)
	w.want("the files", w.sh("a", "ls"), "f\ng")
}
