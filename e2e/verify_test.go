//go:build linux

package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestARunIsKeptOnlyIfItsCheckPasses(t *testing.T) {
	w := newWorld(t)
	w.sh("echo good > a; echo > /tmp/shared", "--verify", "grep good a && test -e /tmp/shared").ok().prints("").says("good", "the check passed")
	w.write("mine", "between\n")

	w.sh("echo bad > a", "--verify", "touch built; grep good a").exits(123).says("status 1", "rolled back a, built", "HOME")
	w.host("ls; cat a").ok().prints("a\nmine\ngood\n")
	w.redoubt("redo").ok()
	w.host("ls; cat a").ok().prints("a\nbuilt\nmine\nbad\n")
	w.redoubt("undo").ok().says("took back run 2")

	w.sh("touch b; exit 7", "--verify", "echo ran").exits(7).says("the check was not run", "rolled back b").lacks("ran\n")
	w.sh("touch b", "--verify", "sleep 1000", "--timeout", "2s").fails().says("timed out")
	w.wantAbsent("b")
	w.sh("touch b", "--verify", "false", "--on-failure", "escalate").exits(123).says("kept, as asked")
	w.wantFile("b", "")
	w.redoubt("log").ok().lacks(`{"`).shows("check of run, try 1: failed (the command ended with status 1); rolled back", "WARNING: ")

	w.redoubt("run", "--verify", "true", "--", "no-such-program").exits(127)
	w.sh("touch c", "--verify", "true", "--no-checkpoint").refused("--no-checkpoint")
	w.sh("touch c", "--verify", "true", "--on-failure", "shrug").refused("rollback, retry or escalate")
	w.sh("touch c", "--retries", "1").refused("--verify")
	w.wantAbsent("c")
}

func TestARunIsRetriedFromItsCheckpoint(t *testing.T) {
	w := newWorld(t)
	w.sh("echo >> ~/tries; echo x >> a", "--verify", "test $(wc -l < ~/tries) = 2", "--retries", "3").ok().says("try 1 failed").lacks("try 2")
	w.wantFile("a", "x\n")

	cmd := w.command("redoubt", script("cat >> a", []string{"--verify", "false", "--retries", "3"})...)
	cmd.Stdin = strings.NewReader("input")
	w.launch(cmd).wait().exits(123).says("has read its input").lacks("try 1")
	w.wantFile("a", "x\n")

	p := w.start(script("rm a", []string{"--verify", "touch checking; exec sleep 1000", "--retries", "3"})...)
	w.awaitFile("checking")
	expect.OK(t, p.Process.Signal(syscall.SIGTERM))
	p.wait().exits(123).lacks("try 1")
	w.wantFile("a", "x\n")
}

func TestARunThatWasNotAloneIsNotRolledBack(t *testing.T) {
	w := newWorld(t)
	p := w.start(script("touch first; until test -e second; do sleep .01; done", []string{"--verify", "false"})...)
	w.awaitFile("first")
	w.sh("touch second").ok()
	p.wait().exits(123).says("the changes are kept", "overlapped")
	w.wantFile("second", "")
}
