package view

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
)

// maxLinks is the kernel's own limit on symbolic links in one lookup.
const maxLinks = 40

// Link is a symbolic link.
type Link struct{ Path, Target string }

// place is where a name leads.
type place struct {
	path  string
	mode  fs.FileMode
	links []Link
	// err says why the lookup stopped short. The rest of path is then as it was named.
	err error
}

func (p place) isDir() bool  { return p.err == nil && p.mode.IsDir() }
func (p place) isFile() bool { return p.err == nil && p.mode.IsRegular() }

func (p place) isProgram() bool { return p.isFile() && p.mode&0o111 != 0 }

// missing is false for a path that is merely locked: its owner can unlock it.
func (p place) missing() bool { return p.err != nil && !errors.Is(p.err, fs.ErrPermission) }

// resolver follows symbolic links and, unlike filepath.EvalSymlinks, says which
// it followed. It looks at each path once.
type resolver map[string]node

type node struct {
	mode   fs.FileMode
	target string
	err    error
}

func (r resolver) lstat(name string) node {
	n, ok := r[name]
	if ok {
		return n
	}
	info, err := os.Lstat(name)
	if n.err = err; err == nil {
		if n.mode = info.Mode(); n.mode&fs.ModeSymlink != 0 {
			n.target, n.err = os.Readlink(name)
		}
	}
	r[name] = n
	return n
}

// resolve looks up an absolute name.
func (r resolver) resolve(name string) place {
	p := place{path: "/", mode: fs.ModeDir}
	for rest := name; rest != ""; {
		var element string
		element, rest, _ = strings.Cut(rest, "/")
		if element == "" {
			continue
		}
		next := path.Join(p.path, element)
		n := r.lstat(next)
		if n.target != "" && len(p.links) == maxLinks {
			n.err = &fs.PathError{Op: "resolve", Path: name, Err: syscall.ELOOP}
		}
		switch {
		case n.err != nil:
			p.path, p.err = path.Join(next, rest), n.err
			return p
		case n.target == "":
			p.path, p.mode = next, n.mode
		default:
			p.links, rest = append(p.links, Link{next, n.target}), n.target+"/"+rest
			if path.IsAbs(n.target) {
				p.path = "/"
			}
		}
	}
	return p
}

// from returns name, taken from dir unless it is absolute. It does not clean the
// result: ".." means something else after a symbolic link.
func from(dir, name string) string {
	if path.IsAbs(name) {
		return name
	}
	return dir + "/" + name
}

// readFile reads a regular file of at most limit bytes. A command may have put
// anything in its place, so it never waits and never reads a device.
func readFile(name string, limit int64) ([]byte, error) {
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > limit {
		return nil, fmt.Errorf("%s is not a regular file of at most %d bytes", name, limit)
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(f, data)
	return data, err
}

// readDir returns a folder's entries, sorted, but no more than limit of them.
func readDir(name string, limit int) ([]fs.DirEntry, error) {
	// os.Open would double the system calls, trying to make the folder pollable.
	fd, err := syscall.Open(name, syscall.O_RDONLY|syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	f := os.NewFile(uintptr(fd), name)
	defer f.Close()
	entries, err := f.ReadDir(max(limit, 1))
	if errors.Is(err, io.EOF) {
		err = nil
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}
