package packages

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// commitShared moves what was fetched into the virtual environment. All of it is on that disk before anything there changes.
func (in *installation) commitShared(ctx context.Context, fetched *contents) error {
	venv := in.View.Python.Venv
	if venv == "" {
		return fault.New(fault.Unsupported, "%s is in no virtual environment", in.View.Python.Executable).WithHint("make one with python -m venv")
	}
	root, err := os.OpenRoot(venv)
	if err != nil {
		return err
	}
	defer root.Close()
	staging, err := os.MkdirTemp(venv, ".installing-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)

	// The environment's own files are no package's to replace: they choose the interpreter and the index.
	maps.DeleteFunc(fetched.files, func(name, _ string) bool {
		return path.Dir(name) == "." || strings.HasPrefix(name, view.PackageScripts+"/python")
	})
	names := slices.Sorted(maps.Keys(fetched.files))
	for i, name := range names {
		if path.Dir(name) == view.PackageScripts {
			err = pointScript(fetched.files[name], in.View.Python.Executable)
		}
		if err = cmp.Or(err, context.Cause(ctx), linkOrCopy(fetched.files[name], filepath.Join(staging, strconv.Itoa(i)))); err != nil {
			return err
		}
	}
	if err := in.removeReplaced(root, fetched); err != nil {
		return err
	}
	made := map[string]bool{}
	for i, name := range names {
		if name = in.inEnvironment(name); !made[path.Dir(name)] {
			err, made[path.Dir(name)] = root.MkdirAll(path.Dir(name), 0o755), true
		}
		if err = cmp.Or(err, root.Rename(path.Join(filepath.Base(staging), strconv.Itoa(i)), name)); err != nil {
			return err
		}
	}
	return nil
}

// inEnvironment returns where a file of the package tree belongs.
func (in *installation) inEnvironment(name string) string {
	if rest, ok := strings.CutPrefix(name, view.PackageSite+"/"); ok {
		return path.Join("lib", in.have.library, "site-packages", rest)
	}
	return name
}

// removeReplaced removes the older versions of what was fetched, and the folders that they leave empty.
func (in *installation) removeReplaced(root *os.Root, fetched *contents) error {
	if !slices.ContainsFunc(slices.Collect(maps.Keys(fetched.dists)), func(name string) bool { return in.have.packages[name].version != "" }) {
		return nil
	}
	venv, err := filepath.EvalSymlinks(root.Name())
	if err != nil {
		return err
	}
	present, err := readContents(venv)
	if err != nil {
		return err
	}
	before := maps.Clone(present.files)
	present.drop(func(d *dist) bool { return fetched.dists[d.Name] != nil })
	for name := range before {
		if present.files[name] != "" || path.Dir(name) == "." {
			continue
		}
		if err := root.Remove(in.inEnvironment(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for dir := path.Dir(name); strings.HasPrefix(dir, view.PackageSite+"/") && root.Remove(in.inEnvironment(dir)) == nil; {
			dir = path.Dir(dir)
		}
	}
	return nil
}

// linkOrCopy keeps the time of the file, by which Python trusts its bytecode.
func linkOrCopy(from, to string) error {
	if os.Link(from, to) == nil {
		return nil
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return cmp.Or(err, target.Close(), os.Chtimes(to, info.ModTime(), info.ModTime()))
}
