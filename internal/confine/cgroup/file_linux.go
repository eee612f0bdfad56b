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

// readCounter returns a key's value in a file of "key value" lines, or zero.
func readCounter(path, key string) int64 {
	if path == "" {
		return 0
	}
	text, _ := readFile(path)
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
