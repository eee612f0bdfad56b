//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// newNamedWorld is a world whose gateway and named sandboxes end with the test.
func newNamedWorld(t *testing.T) *world {
	w := newWorld(t)
	t.Cleanup(func() {
		// The world's own commands are killed once the test has ended.
		cmd := exec.Command("/bin/sh", "-c", "redoubt sandbox list | while read -r id _; do test $id = ID || redoubt sandbox destroy $id; done")
		cmd.Env = w.env
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, out)
		}
		w.endGateway(syscall.SIGTERM)
	})
	return w
}

func (w *world) gatewayPID() int {
	w.t.Helper()
	text, err := os.ReadFile(w.state + "/gateway/lock")
	expect.OK(w.t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	expect.OK(w.t, err)
	return pid
}

func (w *world) endGateway(sig syscall.Signal) {
	w.t.Helper()
	pid := w.gatewayPID()
	expect.OK(w.t, syscall.Kill(pid, sig))
	expect.Eventually(w.t, "the gateway has ended", func() bool {
		// Its connections stay open until its last thread has gone.
		status, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
		return err != nil || strings.Contains(string(status), "State:\tZ") && strings.Contains(string(status), "Threads:\t1\n")
	})
}

func (w *world) sandbox(args ...string) *result {
	w.t.Helper()
	return w.redoubt(append([]string{"sandbox"}, args...)...)
}

func TestANamedSandboxFromCreateToDestroy(t *testing.T) {
	w := newNamedWorld(t)
	w.need("python3")
	id := w.sandbox("create", "--name", "dev", "--label", "team=data", "--idle-ttl", "1h").ok().line()
	w.sandbox("create", "--name", "dev").refused("dev")
	w.sandbox("create", "--ttl", "soon").refused("--ttl", "soon")
	w.sandbox("create", "--label", "bare").refused("KEY=VALUE")
	w.sandbox("python", "dev", "-c", "x = 41; open('a', 'w').write('mine'); None").ok().prints("")
	w.sandbox("list").ok().shows(id, "dev", "running", w.ws, "team=data")
	w.sandbox("list", "--label", "team=web", "--json").ok().prints("[]\n")

	var fork struct{ Name, Parent string }
	w.sandbox("fork", "dev", "--name", "try", "--json").ok().decode(&fork)
	if fork.Name != "try" || fork.Parent != id {
		t.Errorf("the fork is %+v", fork)
	}
	w.sandbox("python", "try", "-c", "open('a', 'w').write('its'); x += 1; x").ok().prints("42\n")
	w.wantFile("a", "mine")
	w.sandbox("merge", "try", "--dry-run").ok().prints("a\n")
	w.sandbox("merge", "dev").refused("is not a fork")
	w.wantFile("a", "mine")
	w.write("a", "mine too")
	w.sandbox("merge", "try").refused("both sides changed a")
	var merged struct{ Saved string }
	w.sandbox("merge", "try", "--into", "dev", "--force", "--json").ok().decode(&merged)
	w.wantFile("a", "its")
	w.redoubt("restore", merged.Saved).ok()
	w.wantFile("a", "mine too")
	w.write("a", "mine")
	w.sandbox("create", "--workspace", "missing").refused("make that folder")

	w.endGateway(syscall.SIGKILL)
	w.sandbox("python", "try", "-c", "x").ok().prints("42\n")
	w.sandbox("stop", "nothing", "dev").refused("nothing")
	w.sandbox("inspect", "dev").ok().shows(id, "stopped")
	w.sandbox("exec", "dev", "--", "true").refused("stopped", "start")
	w.redoubt("__complete", "sandbox", "start", "").ok().prints("dev\n:4\n")
	w.redoubt("__complete", "sandbox", "exec", "").ok().prints("try\n:4\n")
	w.sandbox("start", id).ok()
	w.sandbox("python", "dev", "-c", "print('private', x)").ok().prints("private 41\n")

	w.redoubt("log", "--json").ok().shows("private 41")
	w.sandbox("destroy", "--purge", "try", "dev").ok()
	w.redoubt("log", "--json").ok().lacks("private 41")
	w.sandbox("inspect", "dev").refused("dev")
	w.wantFile("a", "mine")
	w.sandbox("lsit").refused("did you mean list")
}

func TestTenCallersStartOneGatewayAndEachKeepsItsOwnPlace(t *testing.T) {
	w := newNamedWorld(t)
	var started []*process
	for i := range 10 {
		n := strconv.Itoa(i)
		w.write("~/tools"+n+"/bin/tool", "#!/bin/sh\necho tool"+n+" $WHO ${PWD##*/}\n")
		w.write("~/project"+n+"/a", "")
		caller := w.in("~/project"+n).with("WHO=caller"+n, w.env[1]+":"+w.path("~/tools"+n+"/bin"))
		started = append(started, caller.start("sandbox", "create", "--name", "n"+n, "--env", "WHO"))
	}
	for i, p := range started {
		n := strconv.Itoa(i)
		p.wait().ok()
		w.sandbox("exec", "n"+n, "--", "tool").ok().prints("tool" + n + " caller" + n + " project" + n + "\n")
	}
	if log, _ := os.ReadFile(w.state + "/gateway/log"); strings.Count(string(log), `"listening"`) != 1 {
		t.Errorf("the gateways' log is\n%s", log)
	}
}

func TestAGatewayOnDemandHoldsNothingOfItsCallersAndEndsWhenIdle(t *testing.T) {
	w := newNamedWorld(t)
	w.write(w.state+"/gateway/log", strings.Repeat("old\n", 1<<18))
	// The pipe would never end if the gateway had it.
	w.host("(trap '' INT HUP; redoubt sandbox create --name dev 7>&1) | cat").ok()
	w.sandbox("exec", "dev", "--", "sh", "-c", "kill -INT $$").exits(130)
	if info, err := os.Stat(w.state + "/gateway/log"); err != nil || info.Size() > 1<<16 {
		t.Errorf("the log was not begun anew: %v", err)
	}
	w.sandbox("stop", "dev").ok()
	w.endGateway(syscall.SIGTERM)
	w.sandbox("gateway", "--linger", "1ms").ok()

	w.write("~/.config/redoubt/ceiling.json", "{")
	w.sandbox("list").refused("cannot start", "ceiling.json")
	expect.OK(t, os.Remove(w.path("~/.config/redoubt/ceiling.json")))
	w.sandbox("list").ok().shows("stopped")
	w.sandbox("list", "--gateway", "unix://"+w.state+"/gateway/socket").ok().shows("stopped")
	w.with("REDOUBT_GATEWAY=unix://"+w.beyond+"/socket").sandbox("list").refused("cannot reach", w.beyond)
}

func TestExecIsLikeRun(t *testing.T) {
	w := newNamedWorld(t)
	w.write("below/plain", "")
	w.write(".env", "KEY=dummy")
	w.sandbox("create", "--name", "dev").ok()
	exec := func(args ...string) *result { return w.sandbox(append([]string{"exec", "dev"}, args...)...) }
	if r := exec("--", "sh", "-c", "echo out; echo err >&2; exit 3").exits(3).prints("out\n"); r.stderr != "err\n" {
		r.fail("want stderr apart")
	}
	exec("--", "absent").exits(127)
	exec("--", "below/plain").exits(126)
	exec("--timeout", "50ms", "--", "sleep", "200").exits(124).says("--timeout")
	exec().refused("two dashes")
	exec("--", "grep", "KEY", ".env").exits(1).says("--unhide")
	exec("--", "printf", "%s|", "--json", "\xff", "").ok().prints("--json|\xff||")
	w.in("below").with("A=1").sandbox("exec", "dev", "--env", "A", "--env", "B=2", "--", "sh", "-c", "echo $A$B $PWD").ok().prints("12 " + w.ws + "/below\n")
	w.in(w.beyond).sandbox("exec", "dev", "pwd").ok().prints(w.ws + "\n")
	w.host("head -c 20000000 /dev/zero | redoubt sandbox exec dev -- cat | wc -c").ok().prints("20000000\n")
	w.host("(redoubt sandbox exec dev -- yes || echo $? >&2) | head -1").ok().prints("y\n").says("141")

	p := w.start("sandbox", "exec", "dev", "--", "sh", "-c", "trap 'echo caught; exit 7' TERM; echo ready; while :; do sleep 0.01; done")
	expect.Eventually(w.t, "it is ready", func() bool { return p.stdout.String() != "" })
	expect.OK(t, p.Process.Signal(syscall.SIGTERM))
	p.wait().exits(7).prints("ready\ncaught\n")

	p = w.start("sandbox", "exec", "dev", "--", "sh", "-c", "echo $$; exec sleep 200")
	expect.Eventually(w.t, "it is ready", func() bool { return p.stdout.String() != "" })
	expect.OK(t, p.Process.Kill())
	expect.Eventually(w.t, "the command has ended too", func() bool {
		return exec("--", "test", "-e", "/proc/"+strings.TrimSpace(p.stdout.String())).status == 1
	})
}

func TestExecAtATerminal(t *testing.T) {
	w := newNamedWorld(t)
	w.write("job", "#!/bin/sh\necho ready; read word; echo got $word; exec sleep 200\n")
	w.sandbox("create", "--name", "dev").ok()
	s := w.openTerminal()
	s.send("stty -g > ../modes; redoubt sandbox exec dev --env PS1=inn'er ' -- bash --norc -i\n").expect("inner ")
	s.send("stty size\n").expect("30 100", "inner ")
	expect.OK(t, pty.Setsize(s.master, &pty.Winsize{Rows: 40, Cols: 120}))
	s.send(`until test "$(stty size)" = "40 120"; do sleep 0.01; done; echo re''sized`+"\n").expect("resized", "inner ")
	s.send("./job\n").expect("ready").send("\x03").expect("inner ").send("exit 5\n").expect("outer$ ")
	s.send("echo status $?; stty -g | cmp - ../modes && echo sa''me\n").expect("status 5", "same", "outer$ ")
	for _, redirect := range []string{"", " 2>errors"} {
		s.send("redoubt sandbox exec dev ./job"+redirect+"\n").expect("ready").send("\x1a").expect("Stopped", "outer$ ")
		s.send("fg\n").expect("job").send("it\n").expect("got it").send("\x03").expect("outer$ ").send("echo status $?\n").expect("status 130", "outer$ ")
	}
}

func TestPipedPython(t *testing.T) {
	w := newNamedWorld(t)
	w.need("python3")
	w.sandbox("create", "--name", "dev", "--scratch").ok()
	w.write("code.py", "\ufeffdef f():\r\n    x = 6\r\n\r\n    return x * 7\r\nprint('hi')\r\nf()")
	w.host("redoubt sandbox python dev < code.py").ok().prints("hi\n42\n")
	w.sandbox("python", "dev", "--session", "other", "-c", "f()").exits(1).says("NameError")
	w.sandbox("python", "dev", "-c", "raise SystemExit(3)").exits(3)
	w.sandbox("python", "dev", "-c", "import sys; sys.exit()").ok()
	w.sandbox("python", "dev", "-c", "raise SystemExit('why')").exits(1).says("why")
	w.sandbox("python", "dev", "--timeout", "50ms", "-c", "while True: pass").exits(124)
	w.sandbox("python", "dev", "-c", `raise ValueError("\x1b[2J")`).exits(1).says(`ValueError: \x1b[2J`)

	r := w.sandbox("python", "dev", "-c", "class Figure:\n def _repr_png_(self): return b'\\x89PNG\\r\\n\\x1a\\n' + bytes(30)\nFigure()").ok()
	saved, _ := filepath.Glob(w.state + "/prompts/sb-*/figure-*.png")
	if len(saved) != 1 {
		r.fail("want one figure, not %q", saved)
	}
	r.says(saved[0])
	w.sandbox("destroy", "dev", "--purge").ok()
	w.wantAbsent(saved[0])
}

func TestThePythonPrompt(t *testing.T) {
	w := newNamedWorld(t)
	w.need("python3")
	w.sandbox("create", "--name", "dev").ok()
	s := w.openTerminal()
	s.send("stty -g > ../modes; redoubt sandbox python dev\n").expect(">>> ")
	s.send("answer = 40\r").expect(">>> ").send("ans\t + 3\x7f2\r").expect("\n", "42\r\n", ">>> ")
	s.send("def half(n):\r").expect("... ").send("\treturn (n //\r").expect("... ").send("2)\r").expect("... ").send("\r").expect(">>> ")
	s.send("half(answer)\r").expect("20\r\n", ">>> ")
	s.send("\x1b[200~def paste():\r\tx = 11\r\r\treturn x * x\rpaste()\x1b[201~\r").expect("121\r\n", ">>> ")
	s.send("if answer:\r").expect("... ").send("answer = 0\x03").expect("KeyboardInterrupt", ">>> ")
	s.send("import time; print('asl' + 'eep', flush=True); time.sleep(200)\r").expect("asleep").send("\x03").expect("KeyboardInterrupt", ">>> ")
	s.send("answer + 3\r").expect("43\r\n", ">>> ").send("\x04").expect("outer$ ")
	s.send("echo status $?; stty -g | cmp - ../modes && echo sa''me\n").expect("status 0", "same", "outer$ ")

	s.send("redoubt sandbox python dev\n").expect(">>> ").send("\x1b[A\r").expect("43\r\n", ">>> ")
	w.endGateway(syscall.SIGKILL)
	s.send("\x1b[A0\r").expect("70\r\n", ">>> ").send("exit()\r").expect("outer$ ")
	if entries, _ := os.ReadDir(w.ws); len(entries) > 0 {
		t.Errorf("the workspace has %v", entries)
	}
}
