package driver

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// PrepareHome makes the private home, and seeds it with copies from the real one.
func PrepareHome(v *view.View) error {
	if err := os.MkdirAll(v.PrivateHome, 0o700); err != nil {
		return fmt.Errorf("make the sandbox's home: %w", err)
	}
	if len(v.Copies) == 0 {
		return nil
	}
	// Earlier commands may have left links in it, to make us write elsewhere.
	home, err := os.OpenRoot(v.PrivateHome)
	if err != nil {
		return err
	}
	defer home.Close()
	for _, c := range v.Copies {
		err := filepath.WalkDir(c.Source, func(name string, e fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			if rel, _ := policy.Below(c.Source, name); name == c.Source || !v.Secret(name) {
				return seed(home, name, path.Join(c.Name, rel), e)
			} else if e.IsDir() {
				return filepath.SkipDir
			}
			return nil
		})
		if err != nil {
			return fault.New(fault.Invalid, "--copy-home %s: %w", c.Name, err).
				WithHint("if a command has put something in the way, remove it from %s", v.PrivateHome)
		}
	}
	return nil
}

// seed copies one entry, unless the private home has one at least as new.
func seed(home *os.Root, source, name string, e fs.DirEntry) error {
	info, err := e.Info()
	if err != nil {
		return err
	}
	if e.IsDir() {
		return home.MkdirAll(name, 0o700)
	}
	if have, err := home.Lstat(name); err == nil && !have.ModTime().Before(info.ModTime()) {
		return nil
	} else if err == nil {
		if err := home.Remove(name); err != nil {
			return err
		}
	}
	if err := home.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	if e.Type()&fs.ModeSymlink != 0 {
		target, err := os.Readlink(source)
		return errors.Join(err, home.Symlink(target, name))
	}
	if !e.Type().IsRegular() {
		return nil
	}
	in, err := os.Open(source)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := home.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	if err = errors.Join(err, out.Close()); err != nil {
		_ = home.Remove(name) // or half a file would pass for a newer one
	}
	return err
}
