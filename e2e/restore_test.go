//go:build linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestEverythingIsCaptured(t *testing.T) {
	w := newWorld(t)
	w.write(".gitignore", "ignored\n")
	w.gitInit()
	w.write("not utf-8 \xff\n", "odd")
	w.host(`echo i > ignored; git init -q nested; echo n > nested/f; git -C nested add f; git -C nested commit -qm n
		echo x > tool; chmod 4751 tool; touch -d '1999-01-01 00:00:00.123456789' old; touch -d 1960-01-01 older
		ln -s nowhere dangling; ln -s nested to-folder; ln -s /etc/hostname out; mkfifo pipe
		mkdir empty locked; echo l > locked/f; ln locked/f twin; chmod 555 locked
		truncate -s 8M sparse; echo end >> sparse; echo f > was-file; mkdir was-folder; echo d > was-folder/f`).ok()
	saved, id := w.picture(), w.checkpoint()
	const wreck = `chmod 755 locked; rm -rf not* ignored nested/.git/objects tool old* dangling to-folder out pipe empty locked sparse was-*
		echo changed >> twin; mkdir was-file; touch was-file/f was-folder; git add -A . ':!nested'; git commit -qm wrecked`

	w.sh(wreck).ok()
	wrecked := w.picture()
	w.redoubt("undo").ok().says("branch main")
	w.wantPicture(saved)
	w.redoubt("redo").ok()
	w.wantPicture(wrecked)

	w.host("find . -mindepth 1 -delete").ok()
	empty := w.picture()
	present := w.redoubt("restore", id).ok().line()
	w.wantPicture(saved)
	w.host("git fsck; git -C nested fsck; test $(stat -c %b sparse) -lt 4096").ok()
	w.redoubt("restore", present).ok()
	w.wantPicture(empty)
}

func TestEditsThatTimesDoNotShow(t *testing.T) {
	w := newWorld(t)
	w.host("echo 00 > f; touch -d 2020-01-01 f").ok()
	for i := 1; i <= 5; i++ { // each follows the last scan as closely as can be
		w.sh(fmt.Sprintf("echo %02d 1<> f; touch -d 2020-01-01 f", i)).ok().says("1 modified")
	}
	w.sh("echo 99 > g; touch -r f g; mv g f").ok().says("1 modified")

	// Only the first write to a mapped page moves the file's times.
	f, err := os.OpenFile(w.path("f"), os.O_RDWR, 0)
	expect.OK(t, err)
	mapped, err := syscall.Mmap(int(f.Fd()), 0, 2, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	expect.OK(t, err)
	expect.OK(t, f.Close())
	copy(mapped, "aa")
	w.checkpoint()
	first := w.checkpoint()
	copy(mapped, "bb")
	second := w.checkpoint()
	expect.OK(t, syscall.Munmap(mapped))
	w.redoubt("diff", first, second).ok().shows("-aa\n+bb\n")
}

func TestWhatIsSkippedIsListed(t *testing.T) {
	w := newWorld(t)
	w.write("saved", "")
	w.redoubt("checkpoint").ok().lacks("not saved")
	expect.OK(t, syscall.Mknod(w.path("socket"), syscall.S_IFSOCK|0o600, 0))
	w.write(".env", "")
	w.write("cache/f", "")
	want := []string{"not saved: socket (socket)", "not saved: .env (hidden)", "not saved: cache (excluded)"}
	if os.Geteuid() == 0 {
		w.host("echo x > theirs; chmod 600 theirs; chown 1:1 theirs").ok()
		want = append(want, "not saved: theirs (unreadable)")
	}
	w.redoubt("checkpoint", "--exclude", "cache").ok().says(want...)
	var cp struct{ Skipped []struct{ Path, Why string } }
	if w.redoubt("checkpoint", "--exclude", "cache", "--json").ok().decode(&cp); len(cp.Skipped) != len(want) {
		t.Errorf("skipped %v", cp.Skipped)
	}
}

func TestRestoreByNameAndInPart(t *testing.T) {
	w := newWorld(t)
	w.host("mkdir src; echo 0 | tee src/a b").ok()
	id := w.checkpoint("--label", "good")
	w.host("echo 1 | tee src/a src/new b").ok()
	changed := w.picture()
	w.redoubt("restore", "good", "--dry-run").ok().prints("M b\nM src/a\nD src/new\n2 modified, 1 deleted (dry run)\n")
	w.redoubt("restore").refused("usage: redoubt restore CHECKPOINT")
	for _, ref := range []string{"", "nope", id[:3], "%", "../x"} {
		w.redoubt("restore", ref).refused("no checkpoint", "redoubt checkpoints")
	}
	w.in(w.beyond).redoubt("restore", id).refused("belongs to another workspace", w.ws)
	w.redoubt("restore", id, "--path", "nope").refused("nope is neither")
	w.redoubt("restore", id, "--path", "no*pe").refused("no*pe matches nothing")
	w.redoubt("restore", id, "--path", "[").refused("[")
	w.redoubt("restore", id, "--path", w.beyond).refused("not in the workspace")
	w.wantPicture(changed)

	w.redoubt("restore", id[:6], "--path", "src").ok()
	w.host("cat src/* b").ok().prints("0\n1\n")
	w.redoubt("redo").ok().says("the restore of checkpoint " + id)
	w.host("cat src/* b").ok().prints("1\n1\n1\n")
	w.in(w.beyond).redoubt("restore", "good", "--workspace", w.ws, "--exclude", "src/new").ok()
	w.host("cat src/* b").ok().prints("0\n1\n0\n")
}

func TestRestoreWarns(t *testing.T) {
	w := newWorld(t)
	w.gitInit()
	id := w.checkpoint()
	w.sh("touch a").ok()
	w.redoubt("restore", id).ok().lacks("warning")

	w.sh("git commit -q --allow-empty -m second; git branch topic").ok()
	w.redoubt("restore", id).ok().says("warning: this moves git's", "branch main", "branch topic")

	w.sh("touch b "+w.beyond+"/c", "--rw", w.beyond).ok()
	w.redoubt("undo").ok().says("no checkpoint covers", w.beyond)
	w.redoubt("restore", id).ok().says("no checkpoint covers", w.beyond)

	_, finish := w.hold("touch d")
	w.redoubt("restore", id).ok().says("live sandbox")
	finish().ok()
	w.redoubt("restore", id).ok().lacks("live sandbox")
}

func TestRestoreLeavesWhatIsHiddenOrExcludedThenOrNow(t *testing.T) {
	w := newWorld(t)
	w.host("mkdir then now; echo 0 | tee then/hidden then/excluded now/hidden now/excluded plain").ok()
	id := w.checkpoint("--hide", "then/hidden", "--exclude", "then/excluded", "--exclude", "**/*.log")
	w.host("mkdir -p new/deep logs; echo 1 | tee then/* now/* plain new/deep/.env new/plain logs/x.log").ok()
	w.redoubt("restore", id, "--hide", "now/hidden", "--exclude", "now/excluded").ok().says("left alone")
	w.host("cat then/* now/* new/deep/.env logs/x.log plain").ok().prints("1\n1\n1\n1\n1\n1\n0\n")
	w.wantAbsent("new/plain")
}

func TestAScanErrorStopsARestoreBeforeAnyChange(t *testing.T) {
	w := newWorld(t)
	w.write("a", "0\n")
	id := w.checkpoint()
	w.host("echo 1 > a; mkdir many; cd many; touch $(seq 20)").ok()
	present := w.picture()
	w.checkpointPolicy(`"maxFiles": 10`)
	w.redoubt("restore", id).refused("save the present first", "too large", "many")
	w.wantPicture(present)
	w.redoubt("restore", id, "--exclude", "many").ok()
	w.wantFile("a", "0\n")
}

func TestAWorkspaceThatHoldsTheStateFolder(t *testing.T) {
	w := newWorld(t)
	w.write("a", "0\n")
	home := w.in(w.home)
	id := home.checkpoint()
	home.sh("echo 1 > project/a; touch .local/new; rm -rf .local/state || true").ok().says("1 added, 1 modified")
	home.redoubt("diff", "--stat").ok().lacks("redoubt.db", "packs")
	home.redoubt("undo").ok()
	home.redoubt("redo").ok()
	home.redoubt("restore", id).ok()
	w.wantFile("a", "0\n")
	w.wantAbsent("~/.local/new")
	w.wantSoundStore()
	if r := home.redoubt("checkpoint", "--json").ok(); !strings.Contains(r.stdout, `"files": 1,`) {
		r.fail("want only the project's file")
	}
}
