package srt

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// control returns what applies the domain lists of each line on a descriptor to a run.
func control(fd int, debug func(string)) (func(*engine.Job), error) {
	name := fmt.Sprintf("control fd %d", fd)
	// One that closes on exec was not inherited, and so is the Go runtime's.
	own, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	if mode, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); err != nil || own&unix.FD_CLOEXEC != 0 || mode&unix.O_ACCMODE == unix.O_WRONLY {
		return nil, fault.New(fault.Invalid, "--control-fd %d is not usable", fd).WithHint("pass the reading end of a pipe under that number")
	}
	syscall.CloseOnExec(fd)
	lines := bufio.NewScanner(os.NewFile(uintptr(fd), name))
	lines.Buffer(nil, policy.MaxFileSize)
	follow := func(job *engine.Job) {
		for lines.Scan() {
			if len(bytes.TrimSpace(lines.Bytes())) == 0 {
				continue
			}
			s, err := parseSettings(name, lines.Bytes())
			if err == nil {
				err = job.SetRules(s.Reach.Allow, s.Reach.Deny)
			}
			if err != nil {
				warn(fmt.Errorf("the earlier settings stay in force: %w", err))
			} else {
				debug("Config updated from " + name)
			}
		}
		if err := lines.Err(); err != nil {
			warn(fmt.Errorf("no more settings are read from %s: %w", name, err))
		}
	}
	return func(job *engine.Job) { go follow(job) }, nil
}
