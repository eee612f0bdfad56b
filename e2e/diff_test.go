//go:build linux

package e2e

import (
	"strings"
	"testing"
)

func TestGitAppliesTheDiff(t *testing.T) {
	w := newWorld(t)
	w.write("not utf-8 \xff", "0\n")
	w.write("quote\" tab\t line\n", "0\n")
	w.host(`seq 50 > long; printf 'no end' > unended; printf 'a\r\nb\r\n' > dos; printf '\0old' > binary; : > empty; : > filled
		echo 0 | tee gone tool 'with space' to-link to-folder; mkdir to-file; echo 0 > to-file/f; ln -s long link; ln -s long from-link`).ok()
	w.gitInit()
	const state = `find . -name .git -prune -o \( -type f -perm /100 -print -o -type l -printf '%p %l\n' \) , -type f -exec cksum {} + | sort`
	before := w.host(state).ok().stdout
	w.sh(`sed -i '3d; 40s/$/x/' long; printf ' still' >> unended; printf 'a\r\nc\r\n' > dos; printf '\0new' > binary; rm empty gone
		for f in not* quote* with* filled; do echo '-- a/fake' >> "$f"; done; chmod +x tool; touch new-empty; mkdir -p new/deep hollow
		echo 1 > new/deep/é; ln -sf dos link; rm to-link from-link to-folder; ln -s dos to-link; echo 1 > from-link
		mkdir to-folder; echo 1 > to-folder/f; rm -r to-file; echo 1 > to-file; git tag v1`).ok()
	after := w.host(state).ok().stdout
	w.write(w.beyond+"/patch", w.redoubt("diff", "--binary").ok().shows("# hollow: folder added", "# .git: ").stdout)
	w.redoubt("undo").ok()
	w.host("git apply ../../beyond/patch; " + state).ok().prints(after)
	w.host("git apply -R ../../beyond/patch; " + state).ok().prints(before)

	w.host("redoubt diff | git apply; cat binary unended").ok().prints("\x00oldno end still")
}

func TestDiffNamesWhatLinesCannotShow(t *testing.T) {
	w := newWorld(t)
	w.host(`printf '\0' > binary; echo 0 | tee text private tool`).ok()
	w.sh(`printf '\0\0' > binary; printf '1\n2\n' > text; chmod 600 private; chmod +x tool; mkfifo pipe; truncate -s 1G sparse`).ok()
	w.redoubt("diff").ok().says("run 1").lacks("\x1b").shows("Binary files a/binary and b/binary differ", "# private: mode 0644 -> 0600",
		"old mode 100644\nnew mode 100755", "# pipe: named pipe added", "# sparse: added, and too large", "-0\n+1\n+2\n")
	w.redoubt("diff", "--color", "always").ok().shows("\x1b[31m-0\x1b[m\n\x1b[32m+1\x1b[m\n")
	w.redoubt("diff", "--color", "pink").refused("auto, always or never")
	w.redoubt("diff", "--stat").ok().prints(`M binary   (binary, 1 -> 2 bytes)
A pipe     (named pipe added)
M private  (mode 0644 -> 0600)
A sparse   (added, and too large to show: 0 -> 1073741824 bytes)
M text     +2 -1
M tool     (mode 0644 -> 0755)
2 added, 4 modified; +2 -1 lines
`)
	var report struct {
		From, To string
		Summary  struct{ Added, Modified int }
		Files    []struct {
			Path, Status string
			Added        int `json:"lines_added"`
		}
	}
	w.redoubt("diff", "--json").ok().decode(&report)
	if len(report.Files) != 6 || report.Summary.Modified != 4 || report.Files[4].Path != "text" || report.Files[4].Added != 2 {
		t.Errorf("got %+v", report)
	}
	w.redoubt("diff", report.To, report.From).ok().shows("-1\n-2\n+0\n")
}

func TestWhatADiffCompares(t *testing.T) {
	w := newWorld(t)
	w.redoubt("diff").refused("no run has changed anything")
	w.write("a", "0\n")
	first := w.checkpoint("--label", "first")
	w.sh("echo 1 > a; touch b").ok()
	w.sh("true").ok()
	second := w.checkpoint()
	w.write("a", "2\n")
	w.redoubt("diff").ok().shows("-0\n+1\n")
	w.redoubt("diff", "first").ok().shows("-0\n+2\n")
	w.redoubt("diff", first, second).ok().shows("-0\n+1\n")
	w.redoubt("diff", first, first).ok().prints("").says("nothing changed")
	w.redoubt("diff", "--stat", "--exclude", "a").ok().prints("A b\n1 added\n")
	w.redoubt("diff", "--hide", "a").ok().shows("hidden").lacks("+1")
	w.redoubt("diff", first, "nope").refused(`no checkpoint "nope"`)
	w.redoubt("diff", first, first, first).refused("unexpected argument")
	w.redoubt("undo", "--force").ok()
	w.redoubt("diff").ok().says("since undone")
}

func TestADiffOfAFileThatWasHiddenLater(t *testing.T) {
	w := newWorld(t)
	w.write("key", "secret\n")
	w.write(".env", "secret\n")
	w.sh("rm key .env", "--unhide", ".env").ok()
	w.sh("touch key", "--no-checkpoint").ok()
	w.checkpoint("--hide", "key")
	w.redoubt("diff").ok().shows("key: deleted, and hidden", ".env: deleted, and hidden").lacks("secret")
	w.redoubt("diff", "--unhide", "key").ok().shows("-secret", ".env: deleted, and hidden")
	w.redoubt("diff", "--unhide", ".env").ok().shows("-secret", "key: deleted, and hidden")
}

func TestHostileTextIsEscaped(t *testing.T) {
	w := newWorld(t)
	const hostile = "\x1b]0;owned\a\r\u009b\u202e\x7f\nredoubt: forged"
	harmless := func(r *result) {
		t.Helper()
		r.lacks("\x1b]", "\a", "\r", "\u009b", "\u202e", "\x7f", "\nredoubt: forged")
	}
	id := w.checkpoint("--label", hostile)
	harmless(w.redoubt("run", "sh", "-ec", `mkdir "d$1"; printf %s "$1" > "d$1/f$1"; ln -s "$1" link; mkfifo "p$1"`, "-", hostile).ok())
	for _, args := range []string{
		"diff --color always", "diff --stat", "diff --json", "log", "log --json", "checkpoints", "checkpoints --json",
		"undo --dry-run", "undo --dry-run --json", "restore --dry-run " + id, "checkpoint --exclude p*",
	} {
		harmless(w.redoubt(strings.Fields(args)...).ok())
	}
	w.write("d"+hostile+"/f"+hostile, "mine")
	harmless(w.redoubt("undo").refused("changed again"))
	harmless(w.redoubt("undo", "--force").ok())

	screen := w.openTerminal()
	screen.send("redoubt diff\n").expect("\x1b[32m+", `\x1b]0;owned`, "outer$ ")
	if strings.Contains(screen.output.String(), "\x1b]") {
		t.Error("the terminal was sent a file's escape sequence")
	}
}
