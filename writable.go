package redoubt

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
)

const maxLinks = 40

// writable holds the folders that any sandbox of this process could write.
// None is ever forgotten, since what a sandbox wrote outlasts it.
var writable sync.Map

func inWritable(path string) bool {
	for ; ; path = filepath.Dir(path) {
		if _, found := writable.Load(path); found || path == filepath.Dir(path) {
			return found
		}
	}
}

func within(path, folder string) bool {
	rel, err := filepath.Rel(folder, path)
	return err == nil && filepath.IsLocal(rel)
}

// realPath is for a path that is only to be compared.
func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return filepath.Clean(path)
}

func plantedLink(path string) error {
	failed := failure(ErrDenied, "%s is a link, in a folder that a sandbox can write", path)
	failed.Hint = "remove the link; or, if it is yours, name the place that it leads to"
	return failed
}

// resolve returns an absolute path with no links in it, and refuses those that a sandbox could have made.
func resolve(path string) (string, error) {
	if path == "" {
		return "", failure(ErrInvalid, "the local folder is an empty path")
	}
	if !filepath.IsAbs(path) {
		cwd, err := syscall.Getwd()
		if err != nil {
			return "", err
		}
		path = cwd + "/" + path
	}
	here, links := "/", 0
	for steps := strings.Split(path, "/"); len(steps) > 0; {
		there := filepath.Join(here, steps[0])
		steps = steps[1:]
		target, err := os.Readlink(there)
		switch {
		case err != nil:
			here = there
			continue
		case inWritable(here):
			return "", plantedLink(there)
		case links == maxLinks:
			return "", &fs.PathError{Op: "open", Path: path, Err: syscall.ELOOP}
		case filepath.IsAbs(target):
			here = "/"
		}
		links, steps = links+1, slices.Concat(strings.Split(target, "/"), steps)
	}
	return here, nil
}

// makeRoot makes and opens a folder that resolve returned, even if a sandbox has changed the path since.
func makeRoot(dir string, perm fs.FileMode) (*os.Root, error) {
	above, name := filepath.Dir(dir), filepath.Base(dir)
	if above == dir || !inWritable(above) {
		if err := os.MkdirAll(above, 0o777); err != nil {
			return nil, err
		}
		if err := os.MkdirAll(dir, perm); err != nil {
			return nil, err
		}
		return os.OpenRoot(dir)
	}
	parent, err := makeRoot(above, 0o777)
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	if err := parent.Mkdir(name, perm); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	// The dot makes a pipe of this name fail, where opening it would wait.
	root, err := parent.OpenRoot(name + "/.")
	if err != nil {
		return nil, err
	}
	// A root follows links that stay inside it, so see that this is the very folder of that name.
	opened, err := root.Stat(".")
	if named, namedErr := parent.Lstat(name); err != nil || namedErr != nil || !os.SameFile(opened, named) {
		_ = root.Close()
		return nil, plantedLink(dir)
	}
	return root, nil
}
