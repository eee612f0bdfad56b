package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// systemPath is the PATH of every command. The caller's own would make the
// number of mounts, and so the start, depend on the toolchains in it.
const systemPath = "/usr/local/bin:/usr/bin:/bin"

// lab is the scratch folder of one run, and what has been measured in it.
type lab struct {
	options
	ctx      context.Context
	dir      string
	user     *account // who is measured
	large    *corpus  // made on first use
	versions []string
	report   report
}

func newLab(ctx context.Context, o options) (*lab, error) {
	parent, err := filepath.Abs(o.dir)
	if err == nil {
		parent, err = filepath.EvalSymlinks(parent)
	}
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent, "redoubt-bench-")
	if err != nil {
		return nil, err
	}
	l := &lab{options: o, ctx: ctx, dir: dir}
	var as *syscall.Credential
	if os.Geteuid() == 0 {
		id := spareID()
		as = &syscall.Credential{Uid: id, Gid: id}
	}
	l.user, err = l.newAccount("user", as)
	if err = cmp.Or(err, os.Chmod(dir, 0o755)); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return l, nil
}

// remove deletes the lab. Where the file system discards blocks as it frees them,
// deleting files one at a time takes longer than all the measurements.
func (l *lab) remove() error {
	var group errgroup.Group
	group.SetLimit(32)
	folders, _ := filepath.Glob(filepath.Join(l.user.home, "*", "*", "*"))
	for _, folder := range folders {
		group.Go(func() error { return os.RemoveAll(folder) })
	}
	return errors.Join(group.Wait(), os.RemoveAll(l.dir))
}

// spareID returns an id that is nobody's.
func spareID() uint32 {
	for id := uint32(61000); ; id++ {
		if _, err := user.LookupId(strconv.Itoa(int(id))); err != nil {
			return id
		}
	}
}

// account is a user with a scratch home.
type account struct {
	lab  *lab
	home string
	as   *syscall.Credential // nil for the caller
}

func (l *lab) newAccount(name string, as *syscall.Credential) (*account, error) {
	a := &account{l, filepath.Join(l.dir, name), as}
	return a, a.plant(a.home, map[string]string{
		".gitconfig": "[user]\nname = Bench\nemail = bench@example.com\n" +
			// Housekeeping in the background would be charged to later samples.
			"[gc]\nauto = 0\n[maintenance]\nauto = false\n",
	})
}

// plant writes files, by their paths below dir, and gives dir to the account.
func (a *account) plant(dir string, files map[string]string) error {
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			return err
		}
	}
	return a.own(dir)
}

// own gives the account everything at and below path.
func (a *account) own(path string) error {
	if a.as == nil {
		return nil
	}
	return filepath.WalkDir(path, func(path string, _ fs.DirEntry, err error) error {
		return cmp.Or(err, os.Lchown(path, int(a.as.Uid), int(a.as.Gid)))
	})
}

// shell runs commands as one account, in one workspace, with one state folder.
type shell struct {
	*account
	workspace, state string
	env              []string // beside the usual
	// watch, if set, runs beside each command until that ends.
	watch func(pid int, ended <-chan struct{})
}

// in returns a shell whose state folder is that of the given name.
func (a *account) in(workspace, state string) *shell {
	return &shell{account: a, workspace: workspace, state: filepath.Join(a.home, ".state-"+state)}
}

func (s *shell) command(argv ...string) *exec.Cmd {
	bin := filepath.Join(s.lab.dir, "bin")
	cmd := exec.CommandContext(s.lab.ctx, filepath.Join(bin, argv[0]), argv[1:]...)
	cmd.Dir = s.workspace
	cmd.Env = []string{
		"PATH=" + systemPath + ":" + bin, "HOME=" + s.home, "LANG=C.UTF-8",
		"REDOUBT_HOME=" + s.state, "GIT_CONFIG_NOSYSTEM=1",
	}
	cmd.Env = append(cmd.Env, s.env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.as}
	return cmd
}

// run returns what a command printed and how long it took. Any failure is an error.
func (s *shell) run(argv ...string) (stdout string, took time.Duration, err error) {
	cmd := s.command(argv...)
	// With pipes, the time would include whatever outlives the command and holds them.
	out, outErr := newCapture()
	diagnostics, diagnosticsErr := newCapture()
	defer func() { _, _ = out.Close(), diagnostics.Close() }()
	if err := cmp.Or(outErr, diagnosticsErr); err != nil {
		return "", 0, err
	}
	cmd.Stdout, cmd.Stderr = out, diagnostics

	began := time.Now()
	if err = cmd.Start(); err == nil {
		stop := s.startWatch(cmd.Process.Pid)
		err = cmd.Wait()
		took = time.Since(began)
		stop()
	}
	if err != nil {
		return "", 0, cmp.Or(context.Cause(s.lab.ctx),
			fmt.Errorf("%.200s: %w\n%s", strings.Join(argv, " "), err, captured(diagnostics)))
	}
	return captured(out), took, nil
}

func (s *shell) startWatch(pid int) (stop func()) {
	if s.watch == nil {
		return func() {}
	}
	ended, done := make(chan struct{}), make(chan struct{})
	go func() { s.watch(pid, ended); close(done) }()
	return func() { close(ended); <-done }
}

// runAll runs commands in turn, as && would, and returns their total time.
func (s *shell) runAll(commands ...[]string) (total time.Duration, err error) {
	for _, argv := range commands {
		_, took, err := s.run(argv...)
		if err != nil {
			return 0, err
		}
		total += took
	}
	return total, nil
}

// runJSON decodes what a command prints.
func (s *shell) runJSON(result any, argv ...string) (time.Duration, error) {
	out, took, err := s.run(argv...)
	if err != nil {
		return 0, err
	}
	return took, json.Unmarshal([]byte(out), result)
}

func newCapture() (*os.File, error) {
	fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "output"), nil
}

func captured(f *os.File) string { return readText(fmt.Sprintf("/proc/self/fd/%d", f.Fd())) }

// readText returns a file's text without the space around it, or "" if there is none.
func readText(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}

// flush waits for the disk, so that no sample pays for what was written before it.
func (l *lab) flush() error {
	dir, err := os.Open(l.dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close())
}
