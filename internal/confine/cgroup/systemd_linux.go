package cgroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// systemdTimeout bounds the whole exchange with systemd. It is generous because
// giving up on a machine that is only busy would cost the sandbox its cgroup.
// It is what systemd's own tools allow.
const systemdTimeout = 25 * time.Second

var errNoSystemd = errors.New("no systemd user manager is reachable")

// addScope enforces asked in a scope that the user's systemd delegates to us.
// The guest moves there too: a command can only move between cgroups whose
// common ancestor we may write.
func (g *Group) addScope(home place, asked bounds, guestPID int) error {
	if guestPID <= 0 { // systemd would take 0 to mean busctl itself
		return errors.New("there is no guest to put in a systemd scope")
	}
	runtimeDir := cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), "/run/user/"+strconv.Itoa(os.Getuid()))
	manager, ok := findManager(home, runtimeDir)
	if !ok {
		return errNoSystemd
	}

	// Check first: the guest cannot be moved back.
	carried, err := leftBehind(home, manager.path)
	if err != nil {
		return err
	}
	delegated := listed(manager.dir()+"/cgroup.controllers", []controller{memory, cpu, pids})
	if !slices.ContainsFunc(delegated, asked.needs) {
		return fmt.Errorf("systemd does not delegate the %s controller to users", asked.controllers()[0])
	}
	if carried.only(delegated) != carried {
		return errors.New("a systemd scope would escape a limit on our own cgroup")
	}

	guest := strconv.Itoa(guestPID)
	scope, err := startScope(home, runtimeDir, g.name+".scope", guest)
	if err != nil {
		return err
	}
	// The scope may hold no process of its own once it has controllers.
	if err := os.Mkdir(scope+"/guest", 0o755); err != nil {
		return err
	}
	if err := writeFile(scope+"/guest/cgroup.procs", guest); err != nil {
		return err
	}
	return g.limitV2(&node{dir: scope, scope: true}, []string{scope}, asked, carried, V2Systemd)
}

// findManager returns the cgroup that the user's systemd manages. It is systemd
// that listens on the user's bus, on behalf of the bus daemon.
func findManager(home place, runtimeDir string) (place, bool) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return place{}, false
	}
	defer func() { _ = unix.Close(fd) }()
	if unix.Connect(fd, &unix.SockaddrUnix{Name: runtimeDir + "/bus"}) != nil {
		return place{}, false
	}
	// A peer outside our PID namespace shows as 0. It would take the guest's
	// number for some other process, and move that.
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil || peer.Pid == 0 || int(peer.Uid) != os.Getuid() {
		return place{}, false
	}
	m, _ := readMembership(strconv.Itoa(int(peer.Pid)))
	root, isSystemd := strings.CutSuffix(m[v2Hierarchy].path, "/init.scope")
	manager, visible := home.at(root)
	return manager, isSystemd && visible
}

// startScope has systemd put the guest in a new scope, and returns its directory.
func startScope(home place, runtimeDir, unit, guest string) (string, error) {
	busctl, ok := findBusctl()
	if !ok {
		return "", errors.New("busctl is not installed")
	}
	deadline := time.Now().Add(systemdTimeout)
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	cmd := exec.CommandContext(ctx, busctl, scopeRequest(unit, guest)...)
	// DBUS_SESSION_BUS_ADDRESS could name another bus than the one we checked.
	cmd.Env = []string{"XDG_RUNTIME_DIR=" + runtimeDir}
	if out, err := cmd.CombinedOutput(); err != nil {
		if ctx.Err() != nil {
			return "", fmt.Errorf("systemd did not answer within %v", systemdTimeout)
		}
		reason, _, _ := strings.Cut(string(out), "\n")
		return "", fmt.Errorf("systemd refused a scope: %s", cmp.Or(reason, err.Error()))
	}

	// The reply only says that a job is queued.
	var scope place
	arrived := poll(deadline, func() bool {
		m, _ := readMembership(guest)
		scope, ok = home.at(m[v2Hierarchy].path)
		return ok && path.Base(scope.path) == unit
	})
	if !arrived {
		return "", fmt.Errorf("systemd did not start a scope within %v", systemdTimeout)
	}
	return scope.dir(), nil
}

// findBusctl ignores PATH, which may name a folder that a sandbox can write.
func findBusctl() (string, bool) {
	for _, dir := range []string{"/usr/bin", "/bin", "/run/current-system/sw/bin"} {
		if unix.Access(dir+"/busctl", unix.X_OK) == nil {
			return dir + "/busctl", true
		}
	}
	return "", false
}

func scopeRequest(unit, guest string) []string {
	properties := [][]string{
		{"Description", "s", "Redoubt sandbox"},
		{"PIDs", "au", "1", guest},
		// This also stops systemd from ending the scope after an OOM kill.
		{"Delegate", "b", "true"},
		// Infinity. The default would bind the guest along with the commands.
		{"TasksMax", "t", "18446744073709551615"},
		{"CollectMode", "s", "inactive-or-failed"},
	}
	call := []string{
		"--user", "--quiet", "call",
		"org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager",
		"StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", strconv.Itoa(len(properties)),
	}
	const noAuxiliaryUnits = "0"
	return append(append(call, slices.Concat(properties...)...), noAuxiliaryUnits)
}
