package reports

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// folder is the sandbox's own under every policy. /tmp may be the workspace.
const folder = "/dev/shm"

// Collect implements wire.CollectReports. asCommand runs a function with only a command's rights to files.
func Collect(p wire.CollectParams, stream *wire.Stream, asCommand func(func() error) error) error {
	var dir string
	var pipe *os.File
	defer func() { _ = asCommand(func() error { return os.RemoveAll(dir) }) }() // it goes with the sandbox anyway
	if err := asCommand(func() (err error) {
		if dir, err = os.MkdirTemp(folder, "redoubt-tests-"); err == nil {
			pipe, err = makePipe(filepath.Join(dir, p.Name))
		}
		return err
	}); err != nil {
		return fmt.Errorf("make a pipe for test reports: %w", err)
	}
	defer pipe.Close()
	if err := stream.Send(wire.Data, []byte(pipe.Name())); err != nil {
		return err
	}
	relayed := make(chan error, 1)
	go func() { relayed <- relay(pipe, stream) }()
	_, _, err := stream.Receive()
	return errors.Join(err, pipe.SetReadDeadline(time.Now()), <-relayed)
}

// makePipe opens it for writing too, so that no writer waits, and none's close is its end.
func makePipe(name string) (*os.File, error) {
	if err := unix.Mkfifo(name, 0o600); err != nil {
		return nil, err
	}
	pipe, err := os.OpenFile(name, os.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := pipe.Stat(); err != nil || info.Mode().Type() != fs.ModeNamedPipe {
		return nil, errors.Join(errors.New("it was replaced"), err, pipe.Close())
	}
	return pipe, nil
}

// relay sends what comes until the deadline, and then what the pipe still holds.
func relay(pipe *os.File, stream *wire.Stream) error {
	buffer := make([]byte, 64<<10) // as much as a pipe holds
	for {
		n, err := pipe.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		} else if err != nil {
			return err
		} else if err := stream.Send(wire.Data, buffer[:n]); err != nil {
			return err
		}
	}
	raw, err := pipe.SyscallConn()
	if err != nil {
		return err
	}
	n := 0
	if err := raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), buffer) }); err != nil || n <= 0 {
		return err
	}
	return stream.Send(wire.Data, buffer[:n])
}
