//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// running counts the machine's processes that have this among their arguments.
func running(marker string) (n int) {
	names, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, name := range names {
		if data, _ := os.ReadFile(name); strings.Contains(string(data), marker) {
			n++
		}
	}
	return n
}

// writeSleeper makes ./sleeper, which lingers under a name that is this world's alone.
func (w *world) writeSleeper() (marker string) {
	w.write("sleeper", "#!/bin/sh\ntrap '' TERM HUP\ntouch $1\nsleep 200\n")
	return w.ws + "/sleeper"
}

func TestArgumentsArriveByteForByte(t *testing.T) {
	w := newWorld(t)
	args := []string{"", " two  words ", "--help", "--", "--rw", "$HOME", "*", "a\nb", "\xff\xfe", "é'\"\\", strings.Repeat("x", 100_000)}
	want := strings.Join(args, "|") + "|"
	w.redoubt(append([]string{"run", "--", "printf", "%s|"}, args...)...).ok().prints(want)
	w.redoubt(append([]string{"run", "printf", "%s|"}, args...)...).ok().prints(want)
}

func TestExitStatus(t *testing.T) {
	w := newWorld(t)
	w.write("plain", "echo no interpreter line")
	w.write("dos", "#!/bin/sh\r\necho\r\n")
	w.write(w.beyond+"/tool", "#!/bin/sh\n")
	w.sh("exit 3").exits(3)
	w.sh("kill -SEGV $$").exits(139)
	w.redoubt("run", "no-such-program").exits(127).says("command not found")
	w.redoubt("run", "ls -l").exits(127).says("sh -c")
	w.redoubt("run", "./dos").exits(127).says("interpreter", "carriage return")
	w.redoubt("run", w.beyond+"/tool").exits(127).says("not in the sandbox", "--ro")
	w.redoubt("run", "./plain").exits(126).says("chmod +x")
	w.redoubt("run", "/usr").exits(126).says("is a folder")
	w.host("chmod +x plain; redoubt run ./plain").ok().prints("no interpreter line\n")
	w.redoubt("run").refused("no command")
	w.redoubt("run", "--memroy", "1G", "true").refused("did you mean --memory?")
	w.redoubt("frob").refused("unknown command")
}

func TestStreams(t *testing.T) {
	w := newWorld(t)
	r := w.sh("echo out; echo err >&2; echo dev > /dev/stdout; cat", "--no-checkpoint").ok().prints("out\ndev\n")
	if r.stderr != "err\n" {
		r.fail("want only the command's own stderr")
	}
	w.host(`redoubt run --no-checkpoint -- sh -c 'for i in $(seq 200); do echo $i; echo $i >&2; done' 2>&1 | uniq | wc -l`).ok().prints("200\n")
	w.host(`head -c 20000000 /dev/urandom > ../big; redoubt run cat < ../big | cmp - ../big; cat ../big | redoubt run cat | cmp - ../big`).ok()
	w.host("redoubt run echo hi > /dev/full").refused("some of its output is lost", "no space left")
	// A reader that goes away ends the writer, and a writer that never ends does not hold up the run.
	w.host(`{ redoubt run yes || echo $? > ../status; } | head -1; cat ../status; yes | redoubt run head -1`).ok().prints("y\n141\ny\n")
	w.host(`seq 3 > ../list; while read n; do redoubt run echo $n; done < ../list`).ok().prints("1\n2\n3\n")
}

func TestEnvironment(t *testing.T) {
	w := newWorld(t).with("API_KEY="+secret, "APP_A=a", "APP_B=b", "SSH_AUTH_SOCK=/s", "LD_PRELOAD=")
	w.sh("env; cat /proc/*/environ 2>/dev/null || true").ok().shows("LANG=C.UTF-8", "HOME="+w.home).lacks(secret, "APP_", "SSH_AUTH", "LD_PRELOAD")
	w.sh(`echo $API_KEY $APP_A $APP_B "$NEW"`, "--env", "API_KEY", "--env", "APP_*", "--env", "NEW=x=y, z").ok().prints(secret + " a b x=y, z\n")
	w.redoubt("policy", "--json", "--env", "API_KEY", "--env", "NEW="+secret).ok().shows("API_KEY", "NEW").lacks(secret)
	w.host("ulimit -Sn 500; redoubt run -- sh -c 'ulimit -Sn'").ok().prints("500\n")
}

func TestARunEndsWithItsFirstProcess(t *testing.T) {
	w := newWorld(t)
	sleeper := w.writeSleeper()
	w.sh("$PWD/sleeper a & until test -e a; do sleep 0.01; done; echo done").ok().prints("done\n")
	if n := running(sleeper); n != 0 {
		t.Errorf("%d processes outlived the run", n)
	}
}

func TestTimeoutEndsTheWholeTree(t *testing.T) {
	w := newWorld(t)
	w.need("setsid")
	sleeper := w.writeSleeper()
	w.sh("echo so far; setsid $PWD/sleeper a & ($PWD/sleeper b &); exec $PWD/sleeper c", "--timeout", "3s").
		exits(124).prints("so far\n").says("timed out after 3s", "3 added")
	if n := running(sleeper); n != 0 {
		t.Errorf("%d processes outlived the timeout", n)
	}
	w.sh("true", "--timeout", "1m").ok()
}

func TestSignalsPassThrough(t *testing.T) {
	w := newWorld(t)
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1} {
		p := w.start(script(fmt.Sprintf("trap 'echo caught; exit 7' %d; touch %[1]d; while :; do sleep 0.01 || true; done", sig), nil)...)
		w.awaitFile(fmt.Sprint(int(sig)))
		expect.OK(t, p.Process.Signal(sig))
		p.wait().exits(7).prints("caught\n").says("added")
	}
	p := w.start(script("touch plain; exec sleep 200", nil)...)
	w.awaitFile("plain")
	expect.OK(t, p.Process.Signal(syscall.SIGTERM))
	p.wait().exits(143)
}

func TestNoOrphans(t *testing.T) {
	w := newWorld(t)
	w.need("setsid")
	sleeper := w.writeSleeper()
	p := w.start(script("setsid $PWD/sleeper a & wait", nil)...)
	w.awaitFile("a")
	if running(sleeper) == 0 {
		t.Fatal("the sleeper cannot be seen")
	}
	expect.OK(t, p.Process.Kill())
	expect.Eventually(w.t, "the sandbox has died with its owner", func() bool { return running(sleeper) == 0 })
}

func TestARunOutlivesTheThreadThatStartedIt(t *testing.T) {
	w := newWorld(t)
	started := make(chan *process)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		defer close(started)
		p := w.start(script("touch a; until test -e b; do sleep 0.01; done", nil)...)
		w.awaitFile("a")
		started <- p
	}()
	p := <-started
	<-started
	w.sh("touch b").ok()
	p.wait().ok()
}
