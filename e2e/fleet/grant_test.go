//go:build linux

package fleet

import (
	"os"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/fleet"
)

func TestAGrantToARunningSandbox(t *testing.T) {
	w := newGateway(t)
	file, env := w.write("uploads/a.csv", "granted"), w.write("uploads/.env", "KEY=dummy")
	w.write("out/old", "")
	w.create(`{"name": "dev"}`)
	expect.Equal(w, w.sh("dev", "test -e $ROOT/uploads || echo absent"), "absent")

	expect.OK(w, w.Grant(w.Context(), "dev", view.Grant{Path: file, OnlyFile: true}))
	w.refused(fault.Denied, "hidden")(nil, w.Grant(w.Context(), "dev", view.Grant{Path: env}))
	expect.Equal(w, w.sh("dev", "cd $ROOT/uploads; ls -A; cat a.csv"), "a.csv\ngranted")
	expect.Contains(w, w.sh("dev", "echo more >>"+file), "Read-only")

	w.close()
	w = w.open(fleet.Options{})
	expect.Equal(w, w.sh("dev", "cat "+file), "granted")
	expect.OK(w, w.Grant(w.Context(), "dev", view.Grant{Path: w.root + "/out", Writable: true}))
	expect.Equal(w, w.sh("dev", "cd $ROOT/out; rm old; printf made >new"), "")
	expect.Equal(w, string(expect.Value(os.ReadFile(w.root+"/out/new"))), "made")
}
