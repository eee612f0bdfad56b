package cgroup

import (
	"errors"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// open is os.OpenFile without the poller, which accepts cgroup files and so
// costs several system calls for each.
func open(path string, flags int) (*os.File, error) {
	for {
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0)
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, &os.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

// readFile returns a file's text without the final newline.
func readFile(path string) (string, error) {
	f, err := open(path, unix.O_RDONLY)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	text, err := io.ReadAll(f)
	return strings.TrimSuffix(string(text), "\n"), err
}

func writeFile(path, value string) error {
	f, err := open(path, unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	_, err = f.WriteString(value)
	return err
}

func apply(dir string, settings []setting) error {
	for _, s := range settings {
		if err := writeFile(dir+"/"+s.file, s.value); err != nil && !errors.Is(err, s.harmless) {
			return err
		}
	}
	return nil
}

// counters is a file of "key value" lines. It stays open, as every call reads it.
type counters struct {
	path string
	file *os.File
}

func (c *counters) close() {
	_ = c.file.Close() // it may be nil
	*c = counters{}
}

// read returns a key's value, or zero.
func (c *counters) read(key string) int64 {
	if c.path != "" && c.file == nil {
		c.file, _ = open(c.path, unix.O_RDONLY)
	}
	if c.file == nil {
		return 0
	}
	var data [512]byte
	size, _ := unix.Pread(int(c.file.Fd()), data[:], 0)
	text := string(data[:max(size, 0)])
	for line := range strings.SplitSeq(text, "\n") {
		if value, ok := strings.CutPrefix(line, key+" "); ok {
			n, _ := strconv.ParseInt(value, 10, 64)
			return n
		}
	}
	return 0
}

// listed returns those of want that a file such as cgroup.controllers names.
func listed(path string, want []controller) []controller {
	text, _ := readFile(path)
	var found []controller
	for _, c := range want {
		if strings.Contains(" "+text+" ", " "+string(c)+" ") {
			found = append(found, c)
		}
	}
	return found
}
