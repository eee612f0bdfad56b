package shell

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// grace is how long a command that timed out has to remove its lock files.
const grace = 250 * time.Millisecond

type job struct {
	wire.ExecParams
	process *confine.Process
	tree    *tree
	stdio   *stdio
	reaped  chan unix.WaitStatus
}

// Exec implements wire.Exec.
func (s *Shell) Exec(p wire.ExecParams, stream *wire.Stream) (result wire.ExecResult, err error) {
	if len(p.Argv) == 0 {
		return result, fault.New(fault.Invalid, "no command to run")
	}
	if err := s.box.Cover(); err != nil {
		return result, err
	}
	j := &job{ExecParams: p, reaped: make(chan unix.WaitStatus, 1)}
	j.tree = &tree{shell: s, job: j}
	if j.stdio, err = newStdio(p); err != nil {
		return result, err
	}
	defer j.stdio.close()
	if err := s.launch(j); err != nil {
		return result, err
	}
	defer j.process.Tag.Close()
	defer s.finish(j)
	_ = stream.Send(wire.Started, nil) // if the host is gone, so is its input, which ends the job

	abandoned := j.stdio.relay(stream)
	limits := watchLimits(j.tree, s.box.Unenforced)
	status, timedOut := j.await(stream, abandoned)
	result.OutOfMemory, result.OutOfPids, result.NearPids = limits.stop()
	if result.TimedOut = timedOut; timedOut || p.KillRest {
		j.tree.kill()
	}
	result.StdinRead = j.stdio.finish()
	result.Bumped = s.box.Bumped()
	if result.ExitCode = status.ExitStatus(); status.Signaled() {
		result.Signal = int(status.Signal())
		result.ExitCode = 128 + result.Signal
	}
	return result, nil
}

// launch finds and starts the program as a shell would.
func (s *Shell) launch(j *job) error {
	name, dir := j.Argv[0], string(j.Dir)
	cmd := confine.Command{
		Path: lookPath(name, dir, policy.ParseEnviron(j.Env)["PATH"]),
		Argv: j.Argv, Env: j.Env, Dir: dir, Stdio: j.stdio.child, Terminal: j.Terminal != nil,
	}
	if cmd.Path == "" {
		return fault.New(fault.NoCommand, "%s: command not found", name)
	}
	err := s.start(j, cmd)
	if errors.Is(err, unix.ENOEXEC) && isText(cmd.Path) {
		cmd.Path, cmd.Argv = "/bin/sh", slices.Concat([]string{"sh", cmd.Path}, j.Argv[1:])
		err = s.start(j, cmd)
	}
	failure, ok := errors.AsType[*fs.PathError](err)
	if !ok || failure.Op != "run" {
		return err
	}
	info, statErr := os.Stat(cmd.Path)
	switch {
	case statErr != nil:
		return fault.New(fault.NoCommand, "%s: %w", name, failure.Err)
	case info.IsDir():
		return fault.New(fault.NotRunnable, "%s: is a folder", name)
	case errors.Is(err, unix.ENOENT):
		return fault.New(fault.NoCommand, "%s: its interpreter is not in the sandbox", name).
			WithHint("check its #! line, which must not end in a carriage return; add --ro for an interpreter outside the system's folders")
	case errors.Is(err, unix.EACCES):
		return fault.New(fault.NotRunnable, "%s: %w", name, failure.Err).WithHint("make it executable with chmod +x")
	}
	return fault.New(fault.NotRunnable, "%s: %w", name, failure.Err)
}

// lookPath returns the first executable of that name, or failing that the first
// file, or "".
func lookPath(name, cwd, search string) (found string) {
	absolute := func(name string) string {
		if path.IsAbs(name) {
			return name
		}
		return cwd + "/" + name
	}
	if strings.Contains(name, "/") {
		return absolute(name)
	}
	for dir := range strings.SplitSeq(search, ":") {
		candidate := absolute(path.Join(dir, name))
		if info, err := os.Stat(candidate); err != nil || info.IsDir() {
			continue
		} else if info.Mode()&0o111 != 0 {
			return candidate
		} else if found == "" {
			found = candidate
		}
	}
	return found
}

// isText reports whether a file could be a script without a #! line.
func isText(name string) bool {
	f, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer f.Close()
	head := make([]byte, 256)
	n, _ := f.Read(head)
	return !slices.Contains(head[:n], 0)
}

// await returns how the first process ended.
func (j *job) await(stream *wire.Stream, abandoned <-chan struct{}) (status unix.WaitStatus, timedOut bool) {
	ended := j.reaped
	if j.process.Statuses != nil {
		ended = make(chan unix.WaitStatus, 1)
		go func() { ended <- j.follow(stream) }()
	}
	var deadline <-chan time.Time
	if j.Timeout > 0 {
		deadline = time.After(j.Timeout)
	}
	for {
		select {
		case status = <-ended:
			return status, timedOut
		case <-abandoned:
			abandoned = nil
			j.tree.kill()
		case <-deadline:
			if timedOut {
				j.tree.kill()
				continue
			}
			timedOut, deadline = true, time.After(grace)
			j.tree.signal(unix.SIGTERM)
			j.tree.signal(unix.SIGCONT)
		}
	}
}

// follow reports each stop of a command with a terminal, and returns its end.
func (j *job) follow(stream *wire.Stream) (status unix.WaitStatus) {
	defer j.process.Statuses.Close()
	for binary.Read(j.process.Statuses, binary.NativeEndian, &status) == nil {
		if !status.Stopped() {
			return status
		}
		// Only Ctrl-Z and its kin: SIGSTOP is also how we suspend it ourselves.
		if !j.tree.isSuspended() {
			_ = stream.Send(wire.Stopped, nil)
		}
	}
	return <-j.reaped // its leader was killed
}
