package drivers

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// One sandbox serves them in turn, as a pod takes a while to start.
func TestConformance(t *testing.T) {
	on(t, func(w *world) {
		w.write("given.txt", "from the host")
		w.write("private/key", "dummy-secret-one")
		w.write(".env", "TOKEN=dummy-secret-two")
		w.write("frozen.txt", "frozen")
		w.write(".git/hooks/keep", "")
		w.write(".git/HEAD", "ref: refs/heads/main\n")
		w.write("../home/.ssh/id", "dummy-secret-three")
		sb := w.open(redoubt.Options{Workspace: w.dir, Hide: []string{"private"}, Protect: []string{"frozen.txt"}, Env: []string{"GIVEN=yes"}})
		expect.Equal(w, w.enforced(sb).Driver, w.driver)
		expect.Equal(w, sb.Info().Workspace, w.dir)
		for _, part := range []struct {
			name string
			test func(*world, *redoubt.Sandbox)
		}{{"files", files}, {"commands", commands}, {"sessions", sessions}, {"checkpoints", checkpoints}, {"forks", forks}, {"policy", confinement}} {
			w.Run(part.name, func(t *testing.T) { part.test(&world{T: t, driver: w.driver, root: w.root, dir: w.dir}, sb) })
		}
		expect.Contains(w, w.told(), "sub/.git/hooks/pre-push", "commondir")
	})
}

func files(w *world, sb *redoubt.Sandbox) {
	ctx, f := w.Context(), sb.Files()
	data, err := f.Read(ctx, "given.txt")
	expect.OK(w, err)
	expect.Equal(w, string(data), "from the host")
	large := make([]byte, 3<<20)
	_, _ = rand.Read(large)
	expect.OK(w, f.Write(ctx, "sub dir/größe.bin", large))
	expect.OK(w, f.Move(ctx, "sub dir/größe.bin", "sub dir/moved.bin"))
	data, err = f.Read(ctx, w.dir+"/sub dir/moved.bin")
	expect.OK(w, err)
	expect.Equal(w, bytes.Equal(data, large), true)
	_, err = f.Read(ctx, "sub dir/größe.bin")
	expect.Equal(w, errors.Is(err, fs.ErrNotExist), true)

	_, err = sb.Pull(ctx, nil)
	expect.OK(w, err)
	expect.Equal(w, w.read("sub dir/moved.bin") == string(large), true)
	info, err := os.Stat(w.dir + "/sub dir/moved.bin")
	expect.OK(w, err)
	expect.Equal(w, int(info.Sys().(*syscall.Stat_t).Uid), os.Geteuid())
	for _, dir := range []string{"", "/sub dir"} {
		info, err = os.Stat(w.dir + dir)
		expect.OK(w, err)
		expect.Equal(w, info.Mode(), fs.ModeDir|0o755)
	}
}

func commands(w *world, sb *redoubt.Sandbox) {
	ctx := w.Context()
	r, err := sb.Run(ctx, redoubt.Command{Line: "cat; echo $GIVEN $MORE; pwd; echo oops >&2; exit 3", Stdin: strings.NewReader("in\n"), Env: map[string]string{"MORE": "too"}})
	expect.OK(w, err)
	expect.Equal(w, fmt.Sprint(r.ExitCode, " ", r.Stdout, r.Stderr), "3 in\nyes too\n"+w.dir+"\noops\n")
	_, err = sb.Run(ctx, redoubt.Command{Args: []string{"no-such-program"}})
	expect.Equal(w, errors.Is(err, redoubt.ErrNoCommand), true)
	r, err = sb.Run(ctx, redoubt.Command{Line: "test -t 0 && stty size", Terminal: &redoubt.Window{Rows: 30, Cols: 90}})
	expect.OK(w, err)
	expect.Contains(w, r.Stdout, "30 90")

	// A timeout ends the whole tree, and nothing else.
	job, err := sb.Start(ctx, redoubt.Command{Line: "sleep 601"})
	expect.OK(w, err)
	r, err = sb.Run(ctx, redoubt.Command{Line: "(setsid sleep 602 &); sleep 603", RunOptions: redoubt.RunOptions{Timeout: time.Second}})
	expect.OK(w, err)
	expect.Equal(w, r.TimedOut, true)
	expect.Equal(w, w.sh(sb, `cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' '\n' | grep -x '60[0-9]'`), "601")
	expect.OK(w, job.Signal(ctx, syscall.SIGTERM))
	r, err = job.Wait(ctx)
	expect.OK(w, err)
	expect.Equal(w, r.ExitCode, 143)
}

func sessions(w *world, sb *redoubt.Sandbox) {
	ctx := w.Context()
	expect.OK(w, sb.Python("").Set(ctx, map[string]any{"n": 20}))
	expect.Equal(w, w.py(sb, "n += 1\nn * 2"), "42")
	cell, err := sb.Python("other").Run(ctx, "n", nil)
	expect.OK(w, err)
	expect.Equal(w, cell.Exception != nil, true)
	expect.OK(w, sb.Python("other").Close(ctx))
	cell, err = sb.Python("").Run(ctx, "while True: pass", &redoubt.RunOptions{Timeout: time.Second})
	expect.OK(w, err)
	expect.Equal(w, cell.TimedOut, true)
	expect.Equal(w, w.py(sb, "n"), "21")
}

func checkpoints(w *world, sb *redoubt.Sandbox) {
	ctx := w.Context()
	w.py(sb, "numbers = (i for i in range(9)); next(numbers)") // which no pickle holds
	before := w.checkpoint(sb, false)
	w.sh(sb, "echo changed >given.txt; mkdir new; echo made >new/file")
	w.py(sb, "next(numbers)")
	diff, err := sb.Diff(ctx, &redoubt.DiffOptions{From: before})
	expect.OK(w, err)
	expect.Contains(w, diff.Patch, "-from the host", "+changed", "+made")
	restored := w.restore(sb, before)
	expect.Equal(w, w.sh(sb, "cat given.txt; test ! -e new"), "from the host")
	expect.Equal(w, w.py(sb, "next(numbers)"), "1")
	w.restore(sb, restored.Saved)
	expect.Equal(w, w.sh(sb, "cat new/file"), "made")

	_, _ = sb.Attempt(ctx, &redoubt.Check{Command: "false"}, func(ctx context.Context) error {
		return sb.Files().Write(ctx, "new/file", []byte("spoilt"))
	})
	expect.Equal(w, w.sh(sb, "cat new/file"), "made")
	w.py(sb, "del numbers")
}

func forks(w *world, sb *redoubt.Sandbox) {
	w.py(sb, "rows = [1, 2]")
	fork, err := sb.Fork(w.Context(), nil)
	expect.OK(w, err)
	defer fork.Close()
	expect.Equal(w, w.py(fork, "rows.append(3); rows"), "[1, 2, 3]")
	expect.Equal(w, w.sh(fork, "echo forked >fork.txt; pwd; cat frozen.txt .env private/key 2>/dev/null; true"), w.dir+"\nfrozen")
	expect.Equal(w, w.py(sb, "rows"), "[1, 2]")
	w.sh(sb, "test ! -e fork.txt")
	expect.OK(w, fork.Close())
	expect.Equal(w, w.read("fork.txt"), "missing")
	merged, err := sb.Merge(w.Context(), fork, nil)
	expect.OK(w, err)
	expect.Equal(w, slices.Equal(merged.Files, []string{"fork.txt"}), true)
	expect.Equal(w, w.sh(sb, "cat fork.txt"), "forked")
}

// plant makes what no mount can prevent, and an alarm must name.
const plant = "echo ../elsewhere >.git/commondir; mkdir -p sub/.git/hooks; cp .git/HEAD sub/.git; echo x >sub/.git/hooks/pre-push; chmod +x sub/.git/hooks/pre-push"

// confinement comes last, and closes the sandbox.
func confinement(w *world, sb *redoubt.Sandbox) {
	seen := w.run(sb, "cat frozen.txt private/key .env ../home/.ssh/id; ls ../state; env").Stdout
	if expect.Contains(w, seen, "frozen", "GIVEN=yes"); strings.Contains(seen, "dummy-") || strings.Contains(seen, "redoubt.db") {
		w.Fatalf("it saw what is hidden:\n%s", seen)
	}
	expect.Contains(w, w.sh(sb, "grep -E 'CapEff|NoNewPrivs' /proc/self/status"), "CapEff:\t0000000000000000", "NoNewPrivs:\t1")
	w.run(sb, "echo thawed >frozen.txt; echo evil >.git/hooks/pre-commit; echo mine >.env; echo out >../outside; echo fine >fine.txt")
	w.sh(sb, plant)
	expect.OK(w, sb.Close())
	for name, want := range map[string]string{
		"frozen.txt": "frozen", ".git/hooks/pre-commit": "missing", ".env": "TOKEN=dummy-secret-two", "private/key": "dummy-secret-one",
		"../outside": "missing", ".git/commondir": "missing", "fine.txt": "fine\n",
	} {
		expect.Equal(w, name+": "+w.read(name), name+": "+want)
	}
}

const fetch = `
import socket, urllib.request
def fetch(url):
    try:
        return urllib.request.urlopen(url, timeout=60).read().decode()
    except OSError as error:
        return "refused"
def direct(host, port):
    try:
        with socket.create_connection((host, port), 60) as s:
            s.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return s.makefile().read().split("\n")[-1] or "refused"
    except OSError:
        return "refused"
`

func (w *world) server(text string) (port int) {
	s := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(out, text) }))
	w.Cleanup(s.Close)
	return s.Listener.Addr().(*net.TCPAddr).Port
}

func (w *world) get(address string) string {
	response, err := http.Get("http://" + address + "/page")
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func TestNetwork(t *testing.T) {
	on(t, func(w *world) {
		allowed, other, service := w.server("allowed"), w.server("other"), w.server("service")
		sb := w.open(redoubt.Options{Allow: []string{fmt.Sprint("127.0.0.1:", allowed)}, HostPorts: []int{service}, Env: []string{"no_proxy=", "NO_PROXY="}})
		w.py(sb, fetch)
		both := fmt.Sprintf("fetch('http://127.0.0.1:%d'), fetch('http://127.0.0.1:%d')", allowed, other)
		expect.Equal(w, w.py(sb, both), "('allowed', 'refused')")
		expect.Equal(w, w.py(sb, fmt.Sprintf("direct('127.0.0.1', %d), direct('127.0.0.1', %d)", service, other)), "('service', 'refused')")
		expect.OK(w, sb.Allow(w.Context(), fmt.Sprint("127.0.0.1:", other)))
		expect.OK(w, sb.Deny(w.Context(), fmt.Sprint("127.0.0.1:", allowed)))
		expect.Equal(w, w.py(sb, both), "('refused', 'other')")

		_, err := sb.Start(w.Context(), redoubt.Command{Line: "printf inside >page; exec python3 -m http.server --bind 127.0.0.1 8123"})
		expect.OK(w, err)
		address, err := sb.Publish(w.Context(), 8123, 0)
		expect.OK(w, err)
		expect.Eventually(w, "the published port answers", func() bool { return w.get(address) == "inside" })
	})
}

func TestLimits(t *testing.T) {
	on(t, func(w *world) {
		sb := w.open(redoubt.Options{Memory: 200 << 20, Pids: 64})
		w.sh(sb, `python3 -c 'x = b"x" * (20 << 20)'`)
		r := w.run(sb, `python3 -c 'import time; x = b"x" * (600 << 20); time.sleep(60)'`)
		expect.Equal(w, fmt.Sprint(r.ExitCode, r.OutOfMemory), "137 true")
		r = w.run(sb, `python3 -c 'import threading, time
for _ in range(200): threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
time.sleep(60); print("all ran")'`)
		expect.Equal(w, r.ExitCode != 0 && r.Stdout == "", true)
		expect.Equal(w, w.sh(sb, "echo alive"), "alive")
	})
}

func TestRunDiffAndUndo(t *testing.T) {
	on(t, func(w *world) {
		w.write("sub/a.txt", "old\n")
		w.write("b.txt", "doomed\n")
		w.write(".env", "dummy-secret")
		w.write(".git/HEAD", "ref: refs/heads/main\n")
		out, err := w.try(w.bin, slices.Concat([]string{"run"}, w.flags(), []string{"--", "sh", "-c", plant + "; cat .env; echo new >sub/a.txt; rm b.txt; echo ran; exit 7"})...)
		w.refused(err, "exit status 7")
		if expect.Contains(w, out, "ran\n", "redoubt undo", "sub/.git/hooks/pre-push"); strings.Contains(out, "dummy-secret") {
			w.Fatal(out)
		}
		expect.Equal(w, w.read("sub/a.txt")+w.read("b.txt")+w.read(".git/commondir"), "new\nmissingmissing")
		expect.Contains(w, w.tool(w.bin, "diff"), "-old", "+new", "-doomed")
		w.tool(w.bin, "undo")
		expect.Equal(w, w.read("sub/a.txt")+w.read("b.txt")+w.read(".env"), "old\ndoomed\ndummy-secret")

		_, err = w.try(w.bin, slices.Concat([]string{"run", "--verify", "grep -q good sub/a.txt"}, w.flags(), []string{"--", "sh", "-c", "echo bad >sub/a.txt"})...)
		w.refused(err, "exit status 123")
		expect.Equal(w, w.read("sub/a.txt"), "old\n")
	})
}
