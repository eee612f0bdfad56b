//go:build box

package docker

import (
	"slices"
	"strings"
	"testing"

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
	if w.must(err); strings.TrimSpace(string(out.Stdout)) != "terminal" {
		t.Errorf("with a terminal: %+v", out)
	}
	s.cell("x = 1")
	w.must(s.redial())
	if got := s.cell("print(x)"); got != "1" {
		t.Errorf("x is %s", got)
	}
}
