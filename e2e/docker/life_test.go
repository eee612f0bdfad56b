//go:build box

package docker

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func TestSessionsOutlastAConnectionButNotTheirOwner(t *testing.T) {
	w := newWorld(t, python)
	s := w.start()
	s.cell("x = 41")
	first := s.Conn()
	expect.OK(w, s.redial()) // as when the guest has not noticed that the old one is dead
	<-first.Lost()
	s.cell("x += 1")
	expect.OK(w, s.Conn().Close())
	expect.OK(w, s.redial())
	if got := s.cell("print(x)"); got != "42" {
		t.Errorf("x is %s", got)
	}
	expect.OK(w, s.Conn().Close())
	expect.Eventually(w, "the container to remove itself", func() bool { return len(w.containers()) == 0 })
	if err := s.redial(); !errors.Is(err, driver.ErrEnded) {
		t.Errorf("afterwards: %v", err)
	}
}

func TestAKeptGuestWaitsForAHostUntilItsTime(t *testing.T) {
	w := newWorld(t, busybox)
	w.spec.Kept = t.TempDir()
	s := w.start()
	_, err := wire.Keep.Do(t.Context(), s.Conn(), wire.Keeping{Key: []byte("key")})
	expect.OK(w, err)
	s.sh("(until [ -e go ]; do sleep 0.05; done; echo went > went) >/dev/null 2>&1 &")
	s.Detach()
	w.write("go", "")
	expect.Eventually(w, "a job to work without a host", func() bool { return w.read("went") != "" })

	var keeping wire.Keeping
	g, err := w.driver.Attach(t.Context(), w.spec.Kept, func(conn *wire.Conn) (_ driver.Spec, _ *view.View, err error) {
		keeping, err = wire.Rejoin.Do(t.Context(), conn, struct{}{})
		return w.spec, s.View(), err
	})
	if expect.OK(w, err); string(keeping.Key) != "key" || g.Enforced().Container != s.Enforced().Container || !w.driver.Alive(w.spec.Kept) {
		t.Errorf("attached to %+v, which kept %+v", g.Enforced(), keeping)
	}
	_, err = wire.Keep.Do(t.Context(), g.Conn(), wire.Keeping{Until: time.Now().Add(300 * time.Millisecond)})
	expect.OK(w, err)
	g.Detach()
	expect.Eventually(w, "it to expire", func() bool { return !w.driver.Alive(w.spec.Kept) })
	if _, err := w.driver.Attach(t.Context(), w.spec.Kept, nil); !errors.Is(err, driver.ErrEnded) {
		t.Errorf("afterwards: %v", err)
	}
}

func TestASweepTakesOnlyItsOwnersUnknownContainers(t *testing.T) {
	w := newWorld(t, busybox)
	create := func(owner, name string) string {
		id := w.docker("create", "--label", "redoubt.owner="+owner, "--label", "redoubt.name="+name, busybox, "true")
		t.Cleanup(func() { w.docker("rm", "-f", id) })
		return id
	}
	owner := w.spec.Mark.Owner
	known, _, foreign := create(owner, "known"), create(owner, "orphan"), create(owner+"2", "foreign")
	removed, err := w.driver.Sweep(t.Context(), w.spec.Policy.Container, owner, func(name string) bool { return name == "known" })
	if expect.OK(w, err); !slices.Equal(removed, []string{"orphan"}) || !slices.Equal(w.containers(), []string{known}) {
		t.Errorf("it removed %v, and left %v", removed, w.containers())
	}
	w.docker("inspect", foreign)
}

func TestARestoreLeavesWhatTheHostChangedUnderAProtection(t *testing.T) {
	w, ctx := newWorld(t, busybox), t.Context()
	w.write(".vscode/settings.json", "old")
	sb, err := redoubt.Open(ctx, redoubt.Options{Binary: bin + "/redoubt", Workspace: w.dir, Driver: policy.Docker, Image: busybox})
	expect.OK(w, err)
	defer sb.Close()
	before, err := sb.Checkpoint(ctx, "before")
	expect.OK(w, err)
	w.write(".vscode/settings.json", "the user's")
	expect.OK(w, sb.Files().Write(ctx, "README", []byte("changed")))
	restored, err := sb.Restore(ctx, before.ID, nil)
	if expect.OK(w, err); w.read("README") != "hello\n" || w.read(".vscode/settings.json") != "the user's" || !strings.Contains(strings.Join(restored.Warnings, " "), ".vscode") {
		t.Errorf("restored: %+v", restored)
	}
}
