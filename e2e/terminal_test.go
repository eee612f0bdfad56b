//go:build linux

package e2e

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
)

// screen is a user at an interactive shell outside the sandbox.
type screen struct {
	w      *world
	master *os.File
	output testmain.Buffer
	seen   int
}

func (w *world) openTerminal() *screen {
	w.need("bash")
	shell := w.with("PS1=outer$ ").command("/bin/bash", "--norc", "--noediting", "-i")
	master, err := pty.StartWithSize(shell, &pty.Winsize{Rows: 30, Cols: 100})
	expect.OK(w.t, err)
	s := &screen{w: w, master: master}
	go func() { _, _ = io.Copy(&s.output, master) }()
	w.t.Cleanup(func() {
		_ = master.Close()
		_ = shell.Wait()
		if w.t.Failed() {
			w.t.Logf("the screen:\n%s", s.output.String())
		}
	})
	return s.expect("outer$ ")
}

func (s *screen) send(keys string) *screen {
	s.w.t.Helper()
	_, err := s.master.WriteString(keys)
	expect.OK(s.w.t, err)
	return s
}

// expect waits for each text in turn.
func (s *screen) expect(texts ...string) *screen {
	s.w.t.Helper()
	for _, text := range texts {
		expect.Eventually(s.w.t, "the screen shows "+text, func() bool { return strings.Contains(s.output.String()[s.seen:], text) })
		s.seen += strings.Index(s.output.String()[s.seen:], text) + len(text)
	}
	return s
}

func TestInteractiveShell(t *testing.T) {
	w := newWorld(t)
	s := w.openTerminal()
	s.send("stty -g > ../modes; redoubt run --env PS1=inn'er ' -- bash --norc -i\n").expect("inner ")
	s.send("tty; stty size\n").expect("/dev/pts/0", "30 100", "inner ")
	expect.OK(t, pty.Setsize(s.master, &pty.Winsize{Rows: 40, Cols: 120}))
	s.send(`until test "$(stty size)" = "40 120"; do sleep 0.01; done; echo re''sized`+"\n").expect("resized", "inner ")

	// Ctrl-C and Ctrl-Z are for the inner shell's jobs.
	const job = "sh -c 'echo asl\"\"eep; exec sleep 200'\n"
	s.send(job).expect("asleep").send("\x03").expect("inner ").send("echo $?\n").expect("130", "inner ")
	s.send(job).expect("asleep").send("\x1a").expect("Stopped", "inner ").send("kill -9 %1; wait; probe try type\n").expect("type EPERM", "inner ")
	s.send("touch made; exec sh -c 'exit 5'\n").expect("1 added", "outer$ ")
	s.send("echo status $?; stty -g | cmp - ../modes && echo sa''me\n").expect("status 5", "same", "outer$ ")

	// What the user saved meanwhile could be among the changes.
	w.redoubt("undo").refused("D made", "was interactive", "--yes")
	s.send("redoubt undo\n").expect("made", "[y/N]").send("n\n").expect("nothing was touched", "outer$ ")
	w.wantFile("made", "")
	s.send("redoubt undo\n").expect("[y/N]").send("y\n").expect("took back", "outer$ ")
	w.wantAbsent("made")
}

func TestSuspendAndInterrupt(t *testing.T) {
	for name, redirect := range map[string]string{"with a terminal": "", "without": " | cat"} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.write("job", "#!/bin/sh\necho ready; read word; echo got $word; exec sleep 200\n")
			s := w.openTerminal()
			s.send("redoubt run $PWD/job"+redirect+"\n").expect("ready").send("\x1a").expect("Stopped", "outer$ ")
			s.send("echo $((6 * 7))\n").expect("42", "outer$ ")
			s.send("fg\n").expect("job").send("it\n").expect("got it").send("\x03").expect("nothing changed", "outer$ ")
			s.send("redoubt log -n 3\n").expect("status 130")
		})
	}
}

func TestARunThatNobodyTypesIntoIsUndoneWithoutAQuestion(t *testing.T) {
	w := newWorld(t)
	s := w.openTerminal()
	s.send("redoubt run -- sh -c 'test -t 0 && test -t 1 && test -t 2 && touch made'\n").expect("1 added", "outer$ ")
	s.send("redoubt diff --stat\n").expect("\x1b[32mA\x1b[m made", "outer$ ")
	w.redoubt("undo").ok()
	// Nor does a line that was meant for the shell make it an interactive one.
	s.send("redoubt run -- sh -c 'touch made; until test -e go; do sleep 0.01; done'\n")
	w.awaitFile("made")
	s.send("ahead\n").expect("ahead")
	w.write("go", "")
	s.expect("did not read the last 6 keys", "outer$ ")
	w.redoubt("undo").ok()
	// Without a terminal of its own, it cannot reach the user's.
	s.send("redoubt run -- sh -c 'echo x > /dev/tty' | cat\n").expect("No such device", "outer$ ")
}

func TestCtrlCStopsALoopOfRuns(t *testing.T) {
	w := newWorld(t)
	w.write("job", "#!/bin/sh\necho ready; exec sleep 200\n")
	s := w.openTerminal()
	for _, redirect := range []string{"", " </dev/null"} {
		s.send("bash -c 'for i in 1 2; do redoubt run ./job" + redirect + "; touch ../went-on; done'\n").expect("ready").send("\x03").expect("outer$ ")
		w.wantAbsent("~/went-on")
	}
	// A command cannot do that to its caller by itself.
	s.send(`bash -c 'redoubt run -- sh -c "kill -INT \$\$"; echo status $?'` + "\n").expect("status 130")
}
