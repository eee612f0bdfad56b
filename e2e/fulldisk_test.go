//go:build linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// smallDisk mounts 8 MiB on a folder, in a mount namespace that ends with the
// test. It returns a way to run scripts there, in which fill takes all free space.
func (w *world) smallDisk(dir string) func(text string) *result {
	w.t.Helper()
	w.need("unshare", "nsenter", "mount")
	expect.OK(w.t, os.MkdirAll(dir, 0o700))
	cmd := w.command("unshare", "-Urm", "sh", "-ec", `mount -t tmpfs -o size=8m none "$0"; echo mounted; cat`, dir)
	_, err := cmd.StdinPipe()
	expect.OK(w.t, err)
	keeper := w.launch(cmd)
	expect.Eventually(w.t, "the disk is mounted", func() bool { return keeper.stdout.String()+keeper.stderr.String() != "" })
	if !strings.Contains(keeper.stdout.String(), "mounted") {
		w.t.Fatal(keeper.stderr.String())
	}
	return func(text string) *result {
		w.t.Helper()
		text = fmt.Sprintf(`fill() { cat /dev/zero >> "$1" 2> /dev/null || true; }; cd %s; %s`, w.ws, text)
		return w.launch(w.command("nsenter", "-t", fmt.Sprint(keeper.Process.Pid), "-U", "-m", "--preserve-credentials", "sh", "-ec", text)).wait()
	}
}

func TestAFullStateDisk(t *testing.T) {
	w := newWorld(t)
	sh := w.smallDisk(w.state)
	w.checkpointPolicy(`"minFree": 0`)
	w.write("a", "0\n")
	sh("redoubt checkpoint --label good").ok()
	w.write("big", noise(1, 9<<20))
	sh("redoubt checkpoint").refused("is full", "redoubt gc")
	sh("redoubt run -- touch ran").refused("is full", "--no-checkpoint")
	sh("redoubt restore good").refused("save the present first", "is full")
	w.wantAbsent("ran")
	w.wantFile("big", noise(1, 9<<20))

	w.write("big", noise(2, 3<<20))
	sh("redoubt run -- sh -c 'rm big; echo 1 > a'").ok()
	sh("fill " + w.state + "/other").ok()
	sh("echo 2 > a; redoubt checkpoint").refused("is full")
	sh("redoubt checkpoints; redoubt log; redoubt diff").ok().shows("good", "run 1", "+1")
	sh("redoubt fsck").ok()
	// Redoubt's own history is all that there is to give up.
	sh("redoubt gc --keep 0").ok().shows("freed 3.0 MiB")
	sh("redoubt restore good; redoubt fsck").ok()
	w.wantFile("a", "0\n")
}

func TestTheFreeSpaceFloor(t *testing.T) {
	w := newWorld(t)
	sh := w.smallDisk(w.state)
	w.write("big", noise(1, 7700<<10))
	sh("redoubt checkpoint").refused("would leave less than", "minFree")
	w.write("big", noise(1, 6<<20))
	sh("redoubt checkpoint; redoubt fsck").ok()
}

func TestAFullWorkspaceDisk(t *testing.T) {
	w := newWorld(t)
	sh := w.smallDisk(w.ws)
	w.write(w.beyond+"/big", noise(1, 5<<20))
	const state = "ls; cat a"
	sh("echo 0 > a; cp " + w.beyond + "/big .; redoubt run -- sh -c 'rm big; echo 1 > a'; head -c 5M /dev/zero > other").ok()
	sh("redoubt undo").refused("the undo is not finished", "no space left", "nothing is lost")
	sh("redoubt run -- touch ran").refused("interrupted undo", "free some space")
	sh("redoubt checkpoints").ok().shows("before the undo")

	sh("redoubt redo --yes; " + state).ok().prints("a\nother\n1\n")
	sh("redoubt run -- true").ok()

	sh("redoubt undo").refused("not finished")
	sh("rm other; redoubt run -- true; cmp big " + w.beyond + "/big; " + state).ok().says("finished an interrupted undo").prints("a\nbig\n0\n")
	sh("redoubt fsck").ok()
}

func TestARunThatFillsTheDiskThatBothAreOn(t *testing.T) {
	w := newWorld(t)
	sh := w.smallDisk(w.home)
	w.ws = w.home
	sh("mkdir project; echo 0 > project/a").ok()
	w.ws += "/project"
	sh("redoubt run -- sh -c 'echo 1 > a; cat /dev/urandom > junk'").refused("the command ended with status 1", "free on the disk")
	sh("redoubt undo --yes").refused("delete files")
	sh("rm junk; redoubt undo --yes; cat a").ok().prints("0\n")
	sh("redoubt fsck").ok()
}

func TestANamedSandboxThatFillsTheStateDiskIsTheWayOut(t *testing.T) {
	w := newWorld(t)
	sh := w.smallDisk(w.state)
	const named = `trap 'rm -f "$state/other"; redoubt sandbox destroy a b 2>/dev/null || true; kill $(cat "$state/gateway/lock")' EXIT
		redoubt sandbox create --name a --scratch --ttl 10m; redoubt sandbox create --name b --scratch --ttl 10m
		redoubt sandbox exec b -- sh -c 'echo 1 > a'; redoubt sandbox exec b -- true; redoubt sandbox stop b
		redoubt sandbox exec a -- sh -c 'cat /dev/zero > junk; exit 0'
		fill "$state/other"
		if redoubt sandbox start b; then exit 1; fi
		redoubt sandbox destroy a
		test -s "$state/store/reserve"
		redoubt sandbox start b; redoubt sandbox exec b -- cat a; redoubt sandbox destroy b
		touch "$state/locks/run-999"; redoubt gc --all; redoubt fsck
		echo "locks: $(ls "$state/locks" | wc -l)"
		echo "unended: $(( $(redoubt log --all --json | grep -c call.started) - $(redoubt log --all --json | grep -c call.finished) ))"`
	// The one lock is that of the folder which gc ran in.
	sh("state="+w.state+"\n"+named).ok().says("once there is room").shows("\n1\n", "locks: 1\n", "unended: 0\n")
}
