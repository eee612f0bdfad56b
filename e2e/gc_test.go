//go:build linux

package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/ncruces/go-sqlite3"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// database runs SQL on the state folder's database.
func (w *world) database(sql string) {
	w.t.Helper()
	conn, err := sqlite3.Open(w.state + "/redoubt.db")
	expect.OK(w.t, err)
	defer conn.Close()
	expect.OK(w.t, conn.Exec(sql))
}

func TestASmallEditOfALargeFileCostsLittle(t *testing.T) {
	w := newWorld(t)
	content := noise(1, 32<<20)
	w.write("big", content)
	id := w.checkpoint()
	_, before := w.packs()
	w.write("big", content[:9<<20]+"inserted"+content[9<<20:])
	w.checkpoint()
	if _, after := w.packs(); after-before > 5<<20 {
		t.Errorf("the store grew by %d bytes", after-before)
	}
	w.redoubt("restore", id).ok()
	w.wantFile("big", content)
}

func TestRetentionByCount(t *testing.T) {
	w := newWorld(t)
	w.checkpointPolicy(`"keepRuns": 2`)
	w.write("mine", "")
	mine := w.checkpoint()
	for i := range 4 {
		w.sh(fmt.Sprintf("echo %d > a", i)).ok()
	}
	// None of these pushes out a run that can be undone.
	w.host("for i in 1 2 3; do redoubt undo; redoubt redo; redoubt run -- true; done; redoubt gc").ok()
	w.host("redoubt undo; redoubt undo; cat a").ok().prints("1\n")
	w.redoubt("undo").refused("left to undo")
	w.redoubt("restore", mine).ok()
	w.wantAbsent("a")
	w.wantSoundStore()
}

func TestRetentionByAge(t *testing.T) {
	w := newWorld(t)
	w.host("redoubt checkpoint --label mine; for i in 0 1; do redoubt run -- sh -c \"echo $i > a\"; done").ok()
	const days = 24 * 3600 * 1_000_000_000
	w.database(fmt.Sprintf("UPDATE changes SET started = started - %d; UPDATE checkpoints SET time = time - %[1]d", 40*days))
	w.redoubt("gc").ok().shows("forgot 2 checkpoints")
	w.redoubt("undo").ok()
	w.wantFile("a", "0\n")
	w.redoubt("undo").refused("left to undo")
	w.redoubt("restore", "mine").ok()
}

func TestCheckpointsThatNoRunNeedsAreThinnedOut(t *testing.T) {
	w := newWorld(t)
	w.checkpointPolicy(`"keepRuns": 2`)
	id := w.checkpoint()
	w.host("for i in 1 2 3 4 5 6; do redoubt diff " + id + "; done; redoubt run -- touch a").ok()
	if list := w.checkpoints(); len(list) > 5 {
		t.Errorf("kept %v", list)
	}
}

func TestQuota(t *testing.T) {
	w := newWorld(t)
	w.checkpointPolicy(`"quota": "1M"`)
	w.write("first", noise(1, 700<<10))
	w.sh("rm first").ok()
	w.write("second", noise(2, 700<<10))
	w.sh("touch ran").refused("quota of 1 MiB", "redoubt gc --keep", "--no-checkpoint")
	w.wantAbsent("ran")
	w.sh("true", "--no-checkpoint").ok()
	w.redoubt("undo", "--exclude", "second").ok()
	w.host("rm first; redoubt gc --keep 0").ok()
	w.sh("touch ran").ok()
}

func TestARunThatOutgrowsTheLimitsCanBeUndone(t *testing.T) {
	w := newWorld(t)
	w.checkpointPolicy(`"maxSize": "1M"`)
	w.write("a", "0\n")
	w.sh("echo 1 > a; mkdir out; yes | head -c 2M > out/huge").refused("ended with status 0", "too large", "out/huge")
	w.redoubt("undo").refused("too large", "--exclude")
	w.redoubt("undo", "--exclude", "out/huge", "--yes").ok()
	w.wantFile("a", "0\n")
}

func TestAHugeWorkspaceIsRefused(t *testing.T) {
	w := newWorld(t)
	w.checkpointPolicy(`"maxFiles": 50`)
	w.host("mkdir -p web/node_modules; touch a; cd web/node_modules; touch $(seq 100)").ok()
	w.sh("touch ran").refused("too large", "web/node_modules", "--exclude", "--no-checkpoint")
	w.wantAbsent("ran")
	w.redoubt("checkpoint").refused("too large").prints("")
	w.sh("touch ran", "--exclude", "web/node_modules").ok()
}

func TestGC(t *testing.T) {
	w := newWorld(t)
	other := w.in(w.beyond)
	for i, place := range []*world{w, other} {
		w.write(place.dir+"/big", noise(byte(i), 1<<20))
		place.checkpoint("--label", "mine")
		place.host("redoubt run -- rm big; redoubt run -- touch a").ok()
	}
	w.redoubt("gc").ok().shows("forgot 0 checkpoints")
	w.redoubt("gc", "--keep", "-1").refused("--keep", "not a count")
	w.redoubt("gc", "--drop", "nope").refused("no checkpoint")
	w.redoubt("gc", "--keep", "1").ok().shows("forgot 2 checkpoints")
	w.redoubt("gc", "--drop", "mine").ok().shows("forgot 1 checkpoint and freed 1.0 MiB")
	w.redoubt("undo").ok()
	w.redoubt("undo").refused("left to undo")

	theirs := other.checkpoints()
	if len(theirs) != 5 {
		t.Fatalf("the other workspace has %v", theirs)
	}
	expect.OK(t, os.RemoveAll(w.beyond))
	w.redoubt("gc", "--drop", theirs[0].ID).refused("another workspace", "--all")
	var result struct {
		Kept *int64 `json:"bytes_kept"`
	}
	w.redoubt("gc", "--all", "--keep", "0", "--drop", theirs[0].ID[:8], "--json").ok().decode(&result)
	if _, size := w.packs(); size != 0 || result.Kept == nil || *result.Kept != 0 || len(w.checkpoints("--all")) != 0 {
		t.Errorf("%d bytes are left", size)
	}
	w.sh("touch b").ok()
	w.wantSoundStore()
}

func TestGCSparesALiveRun(t *testing.T) {
	w := newWorld(t)
	w.write("a", "0\n")
	_, finish := w.hold("rm a; touch ~/cache")
	w.redoubt("gc", "--keep", "0").ok()
	w.redoubt("gc", "--drop", w.checkpoints()[0].ID).refused("run 1", "not finished")
	w.redoubt("gc", "--home").refused("run 1", "is using it")
	finish().ok()
	w.redoubt("undo").ok()
	w.wantFile("a", "0\n")

	w.sh("test -e ~/cache; mkdir -p ~/locked/in; chmod 0 ~/locked; ln -s " + w.ws + " ~/link").ok()
	w.redoubt("gc", "--home").ok().shows("erased the private home")
	w.sh("test ! -e ~/cache; test ! -e ~/locked; test -e a").ok()
}

func TestGCWaitsForAReaderAndHoldsUpNobody(t *testing.T) {
	w := newWorld(t)
	w.sh("seq 100000 > long").ok()
	cmd := w.command("redoubt", "diff")
	pager, err := cmd.StdoutPipe()
	expect.OK(t, err)
	w.launch(cmd)
	_, err = pager.Read(make([]byte, 1))
	expect.OK(t, err)
	gc := w.start("gc")
	expect.Eventually(w.t, "gc says that it waits", func() bool { return gc.stderr.String() != "" })
	w.sh("touch a").ok()
	expect.OK(t, pager.Close())
	gc.wait().ok().says("waits for")
}

func TestLeftoversOfACrashAreSwept(t *testing.T) {
	w := newWorld(t)
	w.write("a", "0\n")
	w.checkpoint()
	_, size := w.packs()
	w.write(w.state+"/store/packs/0123456789abcdef", noise(1, 1<<20))
	w.wantSoundStore()
	w.redoubt("gc").ok().shows("freed 1.0 MiB")
	if _, now := w.packs(); now != size {
		t.Errorf("the packs take %d bytes, and took %d", now, size)
	}
}

func TestNewerFormatsAreRefused(t *testing.T) {
	w := newWorld(t)
	id := w.checkpoint()
	refusesAll := func(what string) {
		for _, args := range [][]string{{"run", "touch", "ran"}, {"checkpoint"}, {"restore", id}, {"gc"}, {"fsck"}} {
			w.redoubt(args...).refused("a newer Redoubt wrote this "+what, "upgrade")
		}
		w.wantAbsent("ran")
	}
	w.write(w.state+"/store/version", "99\n")
	refusesAll("store")
	w.write(w.state+"/store/version", "1\n")
	w.redoubt("restore", id).ok()
	w.database("PRAGMA user_version = 99")
	refusesAll("database")
}
