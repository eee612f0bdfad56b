//go:build linux && vm

package e2e

// These tests change the machine itself: its settings, its programs, and its user's services.
// So they run one at a time, as root, and only in the virtual machine of make test-vm.

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

const testersHome = "/home/tester"

// newMachine is a world in the real home of the machine's ordinary user, whose systemd is running.
func newMachine(t *testing.T) *world {
	if _, err := os.Stat("/etc/vm/run"); err != nil || os.Geteuid() != 0 {
		t.Fatal("this test is for make test-vm alone")
	}
	w := &world{t: t, home: testersHome, ws: testersHome + "/" + t.Name(), state: testersHome + "/.local/state/redoubt", dir: "/"}
	w.env = []string{"HOME=" + w.home, "PATH=/usr/local/bin:" + bin + ":/usr/bin:/bin:/usr/sbin", "XDG_RUNTIME_DIR=/run/user/4242", "PACKAGING=" + os.Getenv("PACKAGING")}
	w.user("rm -rf " + w.state + " " + w.ws + "; mkdir " + w.ws).ok()
	w.dir = w.ws
	return w
}

// user runs a script as that user, from a cgroup that is not theirs, as a login session's is not.
func (w *world) user(text string) *result {
	w.t.Helper()
	return w.launch(w.command("/usr/bin/setpriv", "--reuid=tester", "--regid=tester", "--clear-groups", "sh", "-ec", text)).wait()
}

// set changes a setting of the kernel until the test ends.
func (w *world) set(name, value string) {
	w.t.Helper()
	file := "/proc/sys/" + strings.ReplaceAll(name, ".", "/")
	before := expect.Value(os.ReadFile(file))
	expect.OK(w.t, os.WriteFile(file, []byte(value), 0))
	w.t.Cleanup(func() { expect.OK(w.t, os.WriteFile(file, before, 0)) })
}

// createLimited makes the named sandbox dev, and returns the folder of its commands' cgroup.
func (w *world) createLimited() string {
	w.t.Helper()
	cgroup := w.user(`redoubt sandbox create --name dev --memory 100M --cpus 0.9 --pids 40 >/dev/null
		redoubt sandbox exec dev -- sh -c 'echo alive > /tmp/mark; cut -d: -f3 /proc/self/cgroup'`).ok().shows("/redoubt-", "/work")
	return "/sys/fs/cgroup" + cgroup.line()
}

// wantLimited checks that dev is the same guest as it was, and that the kernel still limits it.
func (w *world) wantLimited(cgroup string) {
	w.t.Helper()
	w.user("redoubt sandbox exec dev -- cat /tmp/mark /proc/self/cgroup").ok().shows("alive", strings.TrimPrefix(cgroup, "/sys/fs/cgroup"))
	w.wantFile(cgroup+"/cpu.max", "90000 100000\n")
	w.wantFile(cgroup+"/pids.max", "40\n")
	w.user("redoubt sandbox exec dev -- dd if=/dev/zero of=/dev/null count=1 bs=200M").exits(137).says("memory limit")
}

func (w *world) destroyLimited(cgroup string) {
	w.t.Helper()
	w.user("redoubt sandbox destroy dev").ok()
	expect.Eventually(w.t, "its cgroups have gone", func() bool { return !w.exists(strings.TrimSuffix(cgroup, "/work")) })
}

func TestMachineIsTheOneThatItShouldBe(t *testing.T) {
	w := newMachine(t)
	w.user("redoubt doctor").ok().shows("Linux 6.1.", "version 2", "seccomp notification", "cgroup v2 (systemd)").lacks("weaker", "failed")
}

func TestMachineKeepsLimitsWithoutAGateway(t *testing.T) {
	w := newMachine(t)
	cgroup := w.createLimited()
	w.endGateway(syscall.SIGKILL)
	// Both could take an empty cgroup away: the first rewrites them all, and the second sweeps.
	w.user("systemctl --user daemon-reload; redoubt run --memory 100M --no-checkpoint -- true").ok()
	w.wantLimited(cgroup)
	w.destroyLimited(cgroup)
	w.endGateway(syscall.SIGTERM)
}

func TestMachineRunsTheService(t *testing.T) {
	w := newMachine(t)
	w.user("mkdir -p ~/.local/bin; ln -sf " + bin + "/redoubt " + bin + "/redoubtd ~/.local/bin").ok()
	w.user("cd $PACKAGING; install -D -m 644 redoubt.service ~/.config/systemd/user/redoubt.service").ok()
	service := func(property string) string {
		return w.user("systemctl --user show --value -p " + property + " redoubt").ok().line()
	}

	// It must not seem to have started while a gateway that a command started has the socket.
	w.user("redoubt sandbox list").ok()
	w.user("systemctl --user start redoubt").fails()
	w.user("systemctl --user stop redoubt; systemctl --user reset-failed").ok()
	w.endGateway(syscall.SIGTERM)

	w.user("systemctl --user enable --now redoubt").ok()
	w.wantFile(w.state+"/gateway/address", "http://127.0.0.1:8080\n")
	expect.Equal(t, service("MainPID"), strconv.Itoa(w.gatewayPID()))
	cgroup := w.createLimited()
	// With the default limit on processes there is no cgroup, so this one shares the service's.
	w.user("redoubt sandbox create --name plain --scratch; redoubt sandbox exec plain -- touch /tmp/mark").ok()
	expect.Equal(t, service("TasksMax"), "infinity")

	killed := w.gatewayPID()
	w.endGateway(syscall.SIGKILL)
	expect.Eventually(t, "systemd has started it again", func() bool { return service("MainPID") != strconv.Itoa(killed) && service("SubState") == "running" })
	w.user("systemctl --user daemon-reload; systemctl --user restart redoubt").ok()
	w.wantLimited(cgroup)
	w.user("redoubt sandbox exec plain -- test -e /tmp/mark; redoubt sandbox destroy plain").ok()
	w.destroyLimited(cgroup)
	expect.Equal(t, service("MainPID"), strconv.Itoa(w.gatewayPID()))
	w.user("systemctl --user disable --now redoubt; rm ~/.local/bin/*").ok()
	expect.Equal(t, service("Result"), "success")
}

func TestMachineRefusesWithoutUserNamespaces(t *testing.T) {
	w := newMachine(t)
	for setting, cause := range map[string]string{"kernel.unprivileged_userns_clone": "for root only", "user.max_user_namespaces": "turned off"} {
		w.set(setting, "0")
		w.user("redoubt doctor").exits(1).shows("failed", cause)
		w.user("redoubt checkpoint").refused(cause)
		w.user("redoubt sandbox create").refused(cause, setting)
		refusal := w.user("redoubt run -- touch ran").refused(cause)
		w.wantAbsent("ran")

		_, fix, _ := strings.Cut(refusal.stderr, "hint: sudo ")
		w.host(fix).ok()
		w.user("redoubt run -- touch ran; redoubt undo").ok()
	}
	w.endGateway(syscall.SIGTERM)
}

// Ubuntu sets 1, and hardened machines 2. The guest needs a tracer's rights to connect for a command.
func TestMachineMayRestrictTracing(t *testing.T) {
	w := newMachine(t)
	w.set("kernel.yama.ptrace_scope", "2")
	w.user("redoubt run -- sh -c 'probe echo unix /tmp/s; probe echo tcp 127.0.0.1:0'").ok().prints("ok\nok\n")
}

// This kernel lacks Ubuntu's restriction, so it shows only that a profile loads, attaches, and breaks nothing.
func TestMachineLoadsTheAppArmorProfile(t *testing.T) {
	w := newMachine(t)
	parser := os.Getenv("APPARMOR_PARSER")
	w.host("install " + bin + "/redoubt /usr/local/bin; install /usr/bin/cat /usr/local/bin/redoubtd; " + parser + " -r $PACKAGING/redoubt.apparmor").ok()
	const label = "redoubt (unconfined)\n"
	w.user("redoubtd /proc/self/attr/current").ok().prints(label)
	w.user("redoubt run -- sh -c 'cat /proc/self/attr/current; probe try userns'").ok().prints(label + "userns EPERM\n")
	w.host(parser + " -R $PACKAGING/redoubt.apparmor; rm /usr/local/bin/redoubt /usr/local/bin/redoubtd").ok()
}
