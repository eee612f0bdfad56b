//go:build box

package docker

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func TestACommandRunsAsTheCallerAndWithNothingMore(t *testing.T) {
	t.Parallel()
	for _, landlock := range []string{"", "4"} { // which guards no sockets, and no signals
		t.Run("Landlock"+landlock, func(t *testing.T) {
			w := newWorld(t, python)
			w.spec.Host.Env["REDOUBT_LANDLOCK_ABI"] = landlock
			checkConfinement(t, w)
		})
	}
}

func checkConfinement(t *testing.T, w *world) {
	w.write("../notes/a", "granted")
	w.write("../private/a", "not granted")
	w.spec.Policy.ReadOnly = []string{"~/notes"}
	listener, err := net.Listen("unix", w.dir+"/s")
	expect.OK(w, err)
	defer listener.Close()
	s := w.start()

	s.prints("cat README ../notes/a; echo new > made", "hello\ngranted")
	var st syscall.Stat_t
	if expect.OK(w, syscall.Stat(w.dir+"/made", &st)); int(st.Uid) != os.Geteuid() || int(st.Gid) != os.Getegid() {
		t.Errorf("a new file belongs to %d:%d", st.Uid, st.Gid)
	}
	s.prints(`awk '/^Cap(Eff|Prm|Bnd)|^NoNewPrivs/ {printf "%d", $2}' /proc/self/status; ls /sys/class/net`, "0001lo")
	s.prints(`echo "$TERM,$TOKEN"; touch ~/x /tmp/x /var/tmp/x /dev/shm/x`, "dumb,")
	s.fails("touch ../notes/b", "cat ../private/a", "touch /etc/x", "cat /proc/1/environ", "mv /.redoubt/programs /.redoubt/p", "rm /.redoubt/programs/redoubt")
	const connect = `python -c "import socket, sys; s = socket.socket(socket.AF_UNIX); %s socket.socket(socket.AF_UNIX).connect('%s')"`
	s.prints(fmt.Sprintf(connect, "s.bind('own'); s.listen();", "own"), "")
	s.fails(fmt.Sprintf(connect, "", "s"))

	// Neither a signal nor a door of a command's own takes the guest from its host.
	s.sh("kill -9 1; kill -STOP 1; /.redoubt/programs/redoubt --contained-door")
	s.prints("echo alive", "alive")

	e := s.Enforced()
	if e.Driver != policy.Docker || !slices.Equal(w.containers(), []string{e.Container}) || e.Image != python || e.Network == "" || len(e.Downgrades) > 0 {
		t.Errorf("in force: %+v", e)
	}
	expect.OK(w, s.Close())
	if left, _ := os.ReadDir(w.dir); len(w.containers()) > 0 || len(left) != 4 {
		t.Errorf("it left %v, and in the workspace %v", w.containers(), left)
	}
	w.start().prints("ls ~", "x")
}

func TestCoversHoldOrTheSandboxEnds(t *testing.T) {
	w := newWorld(t, busybox)
	for _, name := range []string{"app/conf/.env", "keys/a", ".git/config", ".git/HEAD", ".git/hooks/a", ".git/objects/a"} {
		w.write(name, "secret")
	}
	w.spec.Policy.Hide = []string{"keys"}
	s := w.start()
	if out := s.sh("cat app/conf/.env; ls keys"); out.Stdout != "" || !slices.Equal(out.Bumped, wire.Texts{w.dir + "/app/conf/.env", w.dir + "/keys"}) {
		t.Errorf("what is hidden gave %+v", out)
	}
	s.fails("echo x > app/conf/.env", "echo x >> .git/config", "touch .git/hooks/b", "rm .git/config", "mv .git g", "mv app b", "mv app/conf app/c")
	s.prints("cat .git/config; touch .git/objects/b app/conf/b", "secret")

	replace := func() {
		w.write("new", "newer secret")
		expect.OK(w, os.Rename(w.dir+"/new", w.dir+"/app/conf/.env"))
	}
	replace()
	<-s.Conn().Lost()
	if err := s.redial(); !errors.Is(err, driver.ErrEnded) || !strings.Contains(err.Error(), "app/conf/.env") || !strings.Contains(err.Error(), policy.LostCovers) {
		t.Errorf("its end was explained by %v", err)
	}

	w.spec.Policy.Container.Accept = []string{policy.LostCovers}
	s = w.start()
	replace()
	if s.prints("cat app/conf/.env", "newer secret"); !slices.Equal(s.Enforced().Downgrades, []string{policy.LostCovers}) {
		t.Errorf("in force: %+v", s.Enforced())
	}
}

func TestAWorkspaceAroundTheStateFolderDoesNotShowIt(t *testing.T) {
	w := newWorld(t, busybox)
	w.write("../../state/token", "secret")
	w.spec.Policy.Workspace = w.root
	w.start().prints("ls -A state; cat home/project/README", "hello")
}

func TestAnImagesFolderHasItsUserAndVariables(t *testing.T) {
	w := newWorld(t, testbed)
	w.spec.Policy.Container.Workdir, w.spec.Apart = "/testbed", "/testbed"
	s := w.start()
	s.prints(`echo $(id -u) $BED $PWD; ls calc.py; touch new ~/new; git status --short`, "1234 prepared /testbed\ncalc.py\n?? new")
	if got := s.cell("import calc; print(calc.__file__)"); !strings.HasSuffix(got, "calc.py") {
		t.Errorf("the session imported %s", got)
	}
	w.spec.Policy.Protect = []string{"calc.py"}
	w.refused("calc.py", "--accept paths")
	w.spec.Policy.Protect, w.spec.Policy.ReadWrite = nil, []string{w.dir}
	w.refused("image's own user", "--rw")
	w.spec.Policy.ReadWrite, w.spec.Policy.Container.Workdir, w.spec.Apart = nil, "/absent", "/absent"
	w.refused("no folder /absent")
}

func TestACallersForkWritesOnlyItsOwnFolders(t *testing.T) {
	w := newWorld(t, busybox)
	w.write("../out/a", "shared")
	w.spec.Policy.ReadWrite, w.spec.Apart, w.spec.Fork = []string{"~/out"}, w.dir, true
	s := w.start()
	s.prints("ls -A; cat ../out/a; touch mine ~/mine", "shared")
	s.fails("touch ../out/b")
	expect.OK(w, s.Close())
	if _, err := os.Stat(w.dir + "/mine"); err == nil {
		t.Error("the fork wrote to the host's workspace")
	}
	if engines, _ := os.ReadDir(w.root + "/state/containers"); len(engines) != 1 {
		t.Errorf("the containers' folders are %v", engines)
	} else if left, _ := os.ReadDir(w.root + "/state/containers/" + engines[0].Name()); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

func TestATimeoutEndsOneWholeTree(t *testing.T) {
	s := newWorld(t, python).start()
	if out := s.sh("setsid sleep 601 &"); out.Job == 0 {
		t.Errorf("what was left running is no job: %+v", out)
	}
	go s.within(100, `python -c "
import os, resource
resource.setrlimit(resource.RLIMIT_RSS, (1, 1))
if os.fork(): os._exit(0)
os.setsid(); os.execvpe('sleep', ['sleep', '602'], {})"`)
	expect.Eventually(s, "the escapee", func() bool { return s.sh("ps | grep -q 'slee[p] 602'").ExitCode == 0 })
	jobs := func() []wire.Job {
		list, err := wire.ListJobs.Do(t.Context(), s.Conn(), struct{}{})
		expect.OK(s, err)
		return list.Jobs
	}
	expect.Eventually(s, "it to be a job, though it changed its limits", func() bool { return len(jobs()) == 2 })
	if out := s.within(0.5, "(setsid sleep 603 &); sleep 604"); !out.TimedOut {
		t.Errorf("no timeout: %+v", out)
	}
	s.prints("ps | grep -o 'slee[p] 60.' | sort", "sleep 601\nsleep 602")
}

func TestLimitsEndTheCommandAndNotTheGuest(t *testing.T) {
	w := newWorld(t, python)
	w.spec.Policy.Limits = policy.Limits{Memory: 96 << 20, CPUs: 1.5, Pids: 32}
	s := w.start()
	if got := w.docker("inspect", "-f", "{{.HostConfig.Memory}} {{.HostConfig.CpuQuota}}", s.Enforced().Container); got != "100663296 150000" {
		t.Errorf("the container's limits are %s", got)
	}
	if out := s.sh(`python -c "b'x' * (200 << 20)"`); out.ExitCode != 137 || !out.OutOfMemory {
		t.Errorf("past the memory limit: %+v", out)
	}
	if out := s.sh(`python -c "b'x' * (20 << 20)"; false`); out.ExitCode != 1 || out.OutOfMemory {
		t.Errorf("within it: %+v", out)
	}
	if out := s.sh(`python -c "
import os, time
for _ in range(200):
    try: os.fork() or os.execvp('sleep', ['sleep', '100'])
    except OSError: pass
time.sleep(100)"`); !out.OutOfPids || out.TimedOut {
		t.Errorf("past the process limit: %+v", out)
	}
	s.prints("echo alive", "alive")
}

func TestWhatAContainerCannotDoIsRefused(t *testing.T) {
	w := newWorld(t, busybox)
	plain := w.spec.Policy
	for words, change := range map[string]func(p *policy.Policy){
		"--net public":       func(p *policy.Policy) { p.Network = policy.NetHost },
		"--gpu":              func(p *policy.Policy) { p.GPU = true },
		"--memory":           func(p *policy.Policy) { p.Limits.Memory = 1 << 20 },
		"no runtime absent":  func(p *policy.Policy) { p.Container.Runtime = "absent" },
		"make sandbox-image": func(p *policy.Policy) { p.Container.Image = "" },
		"no image":           func(p *policy.Policy) { p.Container.Image = "localhost/absent" },
	} {
		w.spec.Policy = plain
		if change(&w.spec.Policy); words != "make sandbox-image" || w.docker("images", "-q", policy.DefaultImage) == "" {
			w.refused(words)
		}
	}
	w.spec.Policy, w.spec.Host.Python.Named = plain, "python3"
	w.refused("no such program")
	w.spec.Host.Python.Named = ""
	w.write("settings", "secret")
	expect.OK(w, os.Symlink("settings", w.dir+"/.env"))
	if w.refused("the link .env", "--accept paths"); len(w.containers()) > 0 {
		t.Errorf("the refusals left %v", w.containers())
	}
	w.spec.Policy.Container.Accept = []string{policy.BarePaths}
	w.start().prints("cat .env settings README", "hello")
}
