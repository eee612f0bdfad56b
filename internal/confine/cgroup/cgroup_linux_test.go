package cgroup

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// mechanismVariable names the mechanism that must enforce every limit, or holds
// "none". Unset, the tests check whatever this machine gives them.
const mechanismVariable = "REDOUBT_TEST_CGROUP"

// roomy leaves room for a copy of the test binary.
var roomy = policy.Limits{Memory: 128 << 20, CPUs: 1, Pids: 512}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func dirsOf(g *Group) (dirs []string) {
	for _, n := range g.nodes {
		dirs = append(dirs, n.dir)
	}
	return dirs
}

// awaitRemoval waits because systemd removes a scope in its own time.
func awaitRemoval(t *testing.T, dirs []string) {
	t.Helper()
	if !poll(time.Now().Add(time.Minute), func() bool { return !slices.ContainsFunc(dirs, exists) }) {
		t.Errorf("left behind: %q", dirs)
	}
}

func allocate(size policy.Size) string {
	return fmt.Sprintf("exec dd if=/dev/zero of=/dev/null count=1 bs=%d", int64(size))
}

// nest holds n more processes at once, and leaves none behind.
func nest(n int) string {
	return fmt.Sprintf(`nest() { [ $1 = 0 ] || (nest $(($1 - 1))) || exit 1; }; nest %d`, n)
}

type sandbox struct {
	*Group
	t     *testing.T
	guest *guest
	// limited is false where the machine withholds a limit that was asked for.
	limited bool
}

// newSandbox also checks the Group's report, and that it leaves nothing behind.
func newSandbox(t *testing.T, limits policy.Limits) *sandbox {
	t.Helper()
	guest, err := startGuest()
	expect.OK(t, err)
	s := &sandbox{Group: New(limits, guest.cmd.Process.Pid), t: t, guest: guest, limited: true}
	dirs := dirsOf(s.Group)
	t.Cleanup(func() {
		expect.OK(t, errors.Join(s.Close(), guest.stop()))
		awaitRemoval(t, dirs)
	})

	for c, got := range map[controller]string{memory: s.Memory, cpu: s.CPU, pids: s.Pids} {
		if !boundsOf(limits).needs(c) {
			if got != "" {
				t.Errorf("%s is reported as %q, but was not asked for", c, got)
			}
			continue
		}
		if want := os.Getenv(mechanismVariable); want != "" && cmp.Or(got, "none") != want {
			t.Fatalf("%s is enforced by %q, want %q; why: %s", c, got, want, s.Why)
		}
		s.limited = s.limited && got != ""
	}
	if s.limited != (s.Why == "") {
		t.Fatalf("limited = %v, but Why = %q", s.limited, s.Why)
	}
	t.Logf("cgroups %q, why %q", dirs, s.Why)
	return s
}

func (s *sandbox) run(script string, status int) string {
	s.t.Helper()
	o, err := s.guest.run(s.Group, script)
	expect.OK(s.t, err)
	if o.Status != status {
		s.t.Fatalf("%s: status %d, want %d\n%s", script, o.Status, status, o.Output)
	}
	return o.Output
}

func (s *sandbox) wantUsage(want Usage) {
	s.t.Helper()
	if got := s.Usage(); got != want {
		s.t.Errorf("usage = %+v, want %+v", got, want)
	}
}

func TestNoLimitsMakeNoGroup(t *testing.T) {
	s := newSandbox(t, policy.Limits{Timeout: time.Second})
	if len(s.Join) != 0 {
		t.Errorf("got %d files to join", len(s.Join))
	}
	s.wantUsage(Usage{})
}

func TestMemoryLimit(t *testing.T) {
	s := newSandbox(t, policy.Limits{Memory: 32 << 20})
	s.run(allocate(4<<20), 0)
	s.wantUsage(Usage{})
	if !s.limited {
		s.run(allocate(64<<20), 0)
		return
	}
	s.run(allocate(64<<20), -1)
	used := s.Usage()
	if used.OOMKills == 0 {
		t.Errorf("usage = %+v after a kill", used)
	}
	s.run(allocate(4<<20), 0) // the guest and the group outlive the kill
	expect.OK(t, s.Close())
	s.wantUsage(used)
}

func TestTaskLimit(t *testing.T) {
	s := newSandbox(t, policy.Limits{Pids: 5})
	s.run(nest(4), 0)
	s.wantUsage(Usage{})
	if !s.limited {
		s.run(nest(5), 0)
		return
	}
	s.run(nest(5), 1)
	if used := s.Usage(); used.ForksRefused == 0 || used.OOMKills != 0 {
		t.Errorf("usage = %+v after a refused fork", used)
	}
}

func TestCPULimit(t *testing.T) {
	const spin = `i=0; while [ $i -lt 2000 ]; do i=$((i + 1)); done`
	s := newSandbox(t, policy.Limits{CPUs: 0.05})
	s.run(spin, 0)
	if !s.limited {
		return
	}
	stat := filepath.Join(filepath.Dir(s.Join[0].Name()), "cpu.stat")
	for range 1000 {
		if (&counters{path: stat}).read("nr_throttled") > 0 {
			return
		}
		s.run(spin, 0)
	}
	t.Error("the kernel never throttled the command")
}

func TestKernelAcceptsTheExtremes(t *testing.T) {
	newSandbox(t, policy.Limits{Memory: 1, CPUs: 1e-9, Pids: 1})
	newSandbox(t, policy.Limits{Memory: math.MaxInt64, CPUs: math.MaxFloat64, Pids: math.MaxInt})
}

func TestCommandsJoinAndTheGuestDoesNot(t *testing.T) {
	s := newSandbox(t, roomy)
	command := parseMembership(s.run("cat /proc/self/cgroup", 0))
	guest := parseMembership(s.run("cat /proc/$PPID/cgroup", 0))
	for c, mechanism := range map[controller]string{memory: s.Memory, cpu: s.CPU, pids: s.Pids} {
		if mechanism == "" {
			continue
		}
		if mechanism != V1 {
			c = v2Hierarchy
		}
		if !strings.Contains(command[c].path, s.name) || within(guest[c].path, command[c].path) {
			t.Errorf("the command is in %q and the guest in %q", command[c].path, guest[c].path)
		}
	}
}

func TestOwnLimitsStillBind(t *testing.T) {
	s := newSandbox(t, roomy)
	if !s.limited {
		return
	}
	if got, want := s.run(`exec "$0" nested`, 0), `status -1, kills 1, why ""`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestCloseRemovesEverything(t *testing.T) {
	s := newSandbox(t, roomy)
	s.run("true", 0)
	expect.OK(t, s.Close())
	for _, f := range s.Join {
		if dir := filepath.Dir(f.Name()); exists(dir) {
			t.Errorf("%s is still there", dir)
		}
		if err := f.Close(); !errors.Is(err, os.ErrClosed) {
			t.Errorf("%s was still open", f.Name())
		}
	}
}

func TestGroupOfAKilledOwnerIsSwept(t *testing.T) {
	s := newSandbox(t, roomy)
	owner := exec.Command("/proc/self/exe", "owner")
	_, err := owner.StdinPipe()
	expect.OK(t, err)
	out, err := owner.StdoutPipe()
	expect.OK(t, err)
	expect.OK(t, owner.Start())
	kill := func() { _, _ = owner.Process.Kill(), owner.Wait() }
	defer kill()
	var dirs []string
	expect.OK(t, json.NewDecoder(out).Decode(&dirs))
	if len(dirs) != len(s.nodes) {
		t.Fatalf("the owner made %q, and we made %q", dirs, dirsOf(s.Group))
	}

	newSandbox(t, roomy)
	for _, dir := range dirs {
		if !exists(dir) {
			t.Errorf("%s was swept while its owner lived", dir)
		}
	}
	kill()
	newSandbox(t, roomy)
	awaitRemoval(t, dirs)
}

func BenchmarkNewAndClose(b *testing.B) {
	for b.Loop() {
		expect.OK(b, New(roomy, 0).Close())
	}
}
