package cgroup

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// TestMain lets the test binary play the other processes that a test needs.
func TestMain(m *testing.M) {
	roles := map[string]func() error{"guest": playGuest, "owner": playOwner, "nested": playNested}
	if len(os.Args) != 2 || roles[os.Args[1]] == nil {
		os.Exit(m.Run())
	}
	if err := roles[os.Args[1]](); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// guest starts commands for a test. They have to be its children rather than
// the test's, because only the guest is moved into a systemd scope.
type guest struct {
	cmd  *exec.Cmd
	conn *os.File
}

type outcome struct {
	Status int // -1 if a signal ended the command
	Output string
}

func startGuest() (*guest, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(fds[1]), "guest")
	defer func() { _ = theirs.Close() }()
	g := &guest{cmd: exec.Command("/proc/self/exe", "guest"), conn: os.NewFile(uintptr(fds[0]), "guest")}
	g.cmd.Stdin, g.cmd.Stderr = theirs, os.Stderr
	return g, g.cmd.Start()
}

func (g *guest) stop() error {
	return errors.Join(g.conn.Close(), g.cmd.Wait())
}

// run has the guest run a shell script in the group. $0 is the test binary.
func (g *guest) run(group *Group, script string) (outcome, error) {
	var fds []int
	for _, f := range group.Join {
		fds = append(fds, int(f.Fd()))
	}
	var o outcome
	if err := unix.Sendmsg(int(g.conn.Fd()), []byte(script), unix.UnixRights(fds...), nil, 0); err != nil {
		return o, err
	}
	err := json.NewDecoder(g.conn).Decode(&o)
	return o, err
}

func playGuest() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	for {
		script, join, err := receive()
		if err != nil || script == "" {
			return err
		}
		var enter strings.Builder
		for i := range join {
			fmt.Fprintf(&enter, "echo 0 >&%d || exit 99\n", 3+i)
		}
		cmd := exec.Command("/bin/sh", "-c", enter.String()+script, self)
		cmd.ExtraFiles = join
		out, _ := cmd.CombinedOutput()
		for _, f := range join {
			_ = f.Close()
		}
		if err := json.NewEncoder(os.Stdin).Encode(outcome{cmd.ProcessState.ExitCode(), string(out)}); err != nil {
			return err
		}
	}
}

func receive() (script string, join []*os.File, err error) {
	text, control := make([]byte, 4096), make([]byte, 256)
	n, controlLen, _, _, err := unix.Recvmsg(0, text, control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return "", nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlLen])
	for _, m := range messages {
		fds, _ := unix.ParseUnixRights(&m)
		for _, fd := range fds {
			join = append(join, os.NewFile(uintptr(fd), "join"))
		}
	}
	return string(text[:n]), join, err
}

// playOwner makes a group, prints its cgroups, and waits to be killed.
func playOwner() error {
	guest, err := startGuest()
	if err != nil {
		return err
	}
	g := New(roomy, guest.cmd.Process.Pid)
	if err := json.NewEncoder(os.Stdout).Encode(dirsOf(g)); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, g.Close(), guest.stop())
}

// playNested asks for more than it has itself, and prints how a command fares.
func playNested() error {
	guest, err := startGuest()
	if err != nil {
		return err
	}
	g := New(policy.Limits{Memory: 4 * roomy.Memory, CPUs: 4 * roomy.CPUs}, guest.cmd.Process.Pid)
	o, err := guest.run(g, allocate(2*roomy.Memory))
	fmt.Printf("status %d, kills %d, why %q", o.Status, g.Usage().OOMKills, g.Why)
	return errors.Join(err, g.Close(), guest.stop())
}
