//go:build box

package docker

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func TestUnderGVisor(t *testing.T) {
	w := newWorld(t, python)
	w.write("conf/.env", "secret")
	w.spec.Policy.Container.Runtime = "runsc"
	w.spec.Policy.Network, w.spec.Policy.Reach.Allow = policy.NetAllow, []string{"example.test"}
	w.refused("proxy variables", "--accept proxy-only")
	w.spec.Policy.Container.Accept = []string{policy.ProxyOnly}
	s := w.start()
	if e := s.Enforced(); e.Runtime != "runsc" || !slices.Contains(e.Downgrades, policy.ProxyOnly) {
		t.Errorf("in force: %+v", e)
	}
	s.prints("cat README conf/.env; ln -s README link", "hello")
	s.fails("echo x > conf/.env", "mv conf c")
	s.sh("sleep 601 &")
	if out := s.within(0.5, "(setsid sleep 602 &); sleep 603"); !out.TimedOut {
		t.Errorf("no timeout: %+v", out)
	}
	s.prints("ps | grep -o 'slee[p] 60.'", "sleep 601")
	out, err := wire.RunCommand.Do(t.Context(), s.Conn(), wire.Command{
		Command: "test -t 0 && echo terminal", Terminal: &wire.Window{Rows: 24, Cols: 80}, Bounds: wire.Bounds{MaxOutput: 100},
	})
	if expect.OK(w, err); strings.TrimSpace(string(out.Stdout)) != "terminal" {
		t.Errorf("with a terminal: %+v", out)
	}
	s.cell("x = 1")
	expect.OK(w, s.redial())
	if got := s.cell("print(x)"); got != "1" {
		t.Errorf("x is %s", got)
	}

	w.write("new", "newer secret")
	expect.OK(w, os.Rename(w.dir+"/new", w.dir+"/conf/.env"))
	expect.Eventually(w, "its end, once the host has replaced a hidden file", func() bool { return len(w.containers()) == 0 })
}

func TestRewindAndTheProxyUnderGVisor(t *testing.T) {
	w, ctx := newWorld(t, python), t.Context()
	listener, err := net.Listen("tcp", boxAddress+":0")
	expect.OK(w, err)
	defer listener.Close()
	serve := func(out http.ResponseWriter, _ *http.Request) { fmt.Fprint(out, "served") }
	go func() { _ = http.Serve(listener, http.HandlerFunc(serve)) }()
	sb, err := redoubt.Open(ctx, redoubt.Options{
		Binary: bin + "/redoubt", Workspace: w.dir, Driver: policy.Docker, Image: python, Runtime: "runsc",
		Allow: []string{listener.Addr().String()}, Accept: []string{policy.ProxyOnly},
	})
	expect.OK(w, err)
	defer sb.Close()
	evaluate := func(code, want string) {
		t.Helper()
		cell, err := sb.Python("").Run(ctx, code, nil)
		if expect.OK(w, err); cell.Value != want || cell.Exception != nil {
			t.Errorf("%s: %+v, %+v; want %s", code, cell, cell.Exception, want)
		}
	}
	evaluate(fmt.Sprintf("import urllib.request; x = urllib.request.urlopen('http://%s').read(); x", listener.Addr()), "b'served'")
	expect.OK(w, sb.Files().Write(ctx, "src/a", []byte("first")))
	before, err := sb.Checkpoint(ctx, "before")
	expect.OK(w, err)
	evaluate("import os; x = open('src/a', 'w').write('later'); os.remove('README'); x", "5")
	_, err = sb.Restore(ctx, before.ID, nil)
	expect.OK(w, err)
	evaluate("x", "b'served'")
	if data, err := sb.Files().Read(ctx, "src/a"); string(data) != "first" || w.read("README") != "hello\n" {
		t.Errorf("restored: %q, %q, %v", data, w.read("README"), err)
	}
}
