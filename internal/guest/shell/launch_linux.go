package shell

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// launch finds and starts the program as a shell would.
func (s *Shell) launch(p *Process, cmd confine.Command) error {
	name := cmd.Argv[0]
	if cmd.Path = lookPath(name, cmd.Dir, variable(cmd.Env, "PATH")); cmd.Path == "" {
		return fault.New(fault.NoCommand, "%s: command not found", name)
	}
	err := s.spawn(p, cmd)
	if errors.Is(err, unix.ENOEXEC) && isText(cmd.Path) {
		cmd.Path, cmd.Argv = "/bin/sh", slices.Concat([]string{"sh", cmd.Path}, cmd.Argv[1:])
		err = s.spawn(p, cmd)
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
	case errors.Is(err, unix.E2BIG):
		return fault.New(fault.TooLarge, "%s: %w", name, failure.Err).WithHint("an argument holds at most 128 KiB: pass more in a file, or on stdin")
	case errors.Is(err, unix.EACCES):
		return fault.New(fault.NotRunnable, "%s: %w", name, failure.Err).WithHint("make it executable with chmod +x")
	}
	return fault.New(fault.NotRunnable, "%s: %w", name, failure.Err)
}

func variable(env []string, name string) string {
	for _, pair := range slices.Backward(env) {
		if key, value, _ := strings.Cut(pair, "="); key == name {
			return value
		}
	}
	return ""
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
