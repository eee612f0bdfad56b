//go:build linux

package e2e

import (
	_ "embed"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ncruces/go-sqlite3"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// adoptVersion1 gives the world the state folder that testdata/version1/make.sh packed, and the
// workspace that went with it. Only the workspace's path is changed, with SQLite alone.
func (w *world) adoptVersion1() {
	expect.OK(w.t, os.MkdirAll(w.state, 0o700))
	w.write(w.root+"/state.tar.gz", version1State)
	w.host("tar -xzf " + w.root + "/state.tar.gz --no-same-owner -C " + w.state + "; echo third >notes; mkdir sub; ln -s ../notes sub/link").ok()
	conn, err := sqlite3.Open(filepath.Join(w.state, "redoubt.db"))
	expect.OK(w.t, err)
	_, err = conn.Config(sqlite3.DBCONFIG_NO_CKPT_ON_CLOSE, true) // as Redoubt leaves it
	expect.OK(w.t, err)
	for _, column := range []string{"events SET workspace", "changes SET workspace", "checkpoints SET workspace", "workspaces SET path"} {
		expect.OK(w.t, conn.Exec("UPDATE "+column+" = "+sqlite3.Quote(w.ws)))
	}
	expect.OK(w.t, conn.Close())
}

//go:embed testdata/version1/state.tar.gz
var version1State string

func TestStateOfVersion1OpensWhole(t *testing.T) {
	w := newWorld(t)
	w.adoptVersion1()
	// Several find the old version at once.
	for _, p := range []*process{w.start("log"), w.start("log"), w.start("log")} {
		p.wait().ok().shows("(start)", "run 1: 1 added, 1 modified, 2 deleted", "undo: done", "echo third")
	}
	w.redoubt("fsck").ok()
	w.redoubt("checkpoints").ok().shows("start")
	w.redoubt("diff").ok().shows("-second", "+third")
	w.redoubt("undo").ok()
	w.wantFile("notes", "second\n")

	w.redoubt("restore", "start").ok()
	w.wantFile("notes", "first\n")
	w.wantFile("large", strings.Repeat("a line of a file that is too large to be kept in the database\n", 50_000)[:3_000_000])
	w.wantAbsent("sub")
	w.sh("echo new >notes").ok()
	w.redoubt("log").ok().shows("echo mistake", "restore: done", "echo new")
	w.host("redoubt gc; redoubt fsck").ok()
}

//go:embed testdata/version2/state.tar.gz
var version2State string

// What testdata/version2/make.sh packed is opened as it is, at the paths that it had.
func TestStateOfVersion2OpensWhole(t *testing.T) {
	w := newWorld(t)
	w.need("python3", "curl")
	w.write(w.root+"/state.tar.gz", version2State)
	onDisk := w.with("HOME=/mnt/home", "REDOUBT_HOME=/mnt/state").smallDisk("/mnt")
	onDisk("tar -xzmf " + w.root + "/state.tar.gz --no-same-owner -C /mnt").ok()
	sh := func(text string) *result { t.Helper(); return onDisk("cd /mnt/project; " + text).ok() }

	sh("redoubt log").shows("(start)", "run 1: 1 added, 1 modified, 2 deleted", "undo: done", "echo third")
	sh("redoubt fsck; redoubt diff").shows("-second", "+third")
	// Only an attachment has all of that output.
	sh("redoubt replay --from 3 --to 3 2>&1").shows("1 the same").lacks("compared")
	sh("redoubt undo; cat sub/link").prints("second\n")
	sh("redoubt restore start; cksum * | cmp - ../start.sums")

	// One gateway serves all of this, and must end within the namespaces.
	sh(`trap 'redoubt sandbox destroy try dev; kill $(cat /mnt/state/gateway/lock)' EXIT
		redoubt sandbox list --label team=data | grep -c stopped
		redoubt sandbox start dev try >/dev/null
		redoubt sandbox exec dev -- sh -c 'echo $COLOUR; cat work ~/cache'
		redoubt sandbox python dev -c answer
		redoubt sandbox python try -c 'answer, open("work").read()'
		ask() { curl -s -o /dev/null -w '%{http_code}\n' --unix-socket /mnt/state/gateway/socket -H "Authorization: Bearer $(cat /mnt/token)" "$@"; }
		ask http://localhost/sandboxes/try
		ask http://localhost/sandboxes/dev/rpc --json '{"jsonrpc": "2.0", "id": 1, "method": "state.restore", "params": {"checkpoint_id": "early"}}'
		redoubt sandbox python dev -c 'answer, open("work").read()'`).
		prints("2\ngreen\nlate\ncached\n{'late': [42]}\n('forked', 'forked\\n')\n403\n200\n({'early': [41]}, 'early\\n')\n")
	sh("redoubt gc --all; redoubt fsck")
}
