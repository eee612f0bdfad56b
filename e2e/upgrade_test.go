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
