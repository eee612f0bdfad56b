package redoubt

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// unpack stores an archive that may be hostile. The root keeps it from writing
// outside; the checks here keep it from leaving links that lead there.
func unpack(root *os.Root, source io.Reader) (skipped []Skipped, err error) {
	for archive := tar.NewReader(source); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return skipped, nil
		} else if err != nil {
			return skipped, err
		}
		name, why := path.Clean(h.Name), ""
		if !filepath.IsLocal(name) {
			return skipped, failure(ErrInvalid, "the sandbox sent the name %q, which leads out of the folder", h.Name)
		}
		if err := plainFolders(root, path.Dir(name)); err != nil {
			return skipped, local(err)
		}
		perm := fs.FileMode(h.Mode).Perm()
		switch h.Typeflag {
		case tar.TypeDir:
			if err = root.Mkdir(name, perm|0o700); errors.Is(err, fs.ErrExist) {
				err = plainFolders(root, name)
			}
		case tar.TypeReg:
			err = unpackFile(root, name, perm, h.ModTime, archive)
		case tar.TypeSymlink:
			// Once clean, a target goes up only at its start, through plain folders.
			if target := path.Clean(h.Linkname); !path.IsAbs(target) && filepath.IsLocal(path.Join(path.Dir(name), target)) {
				err = root.Symlink(target, name)
			} else {
				why = "it is a link that leads out of the folder"
			}
		default:
			why = "it is not a file, a folder or a symbolic link"
		}
		if err != nil {
			return skipped, local(err)
		}
		if why != "" && len(skipped) < wire.MaxSkipped {
			skipped = append(skipped, Skipped{name, why})
		}
	}
}

// plainFolders makes sure that a path is folders all the way, and so is as deep as it looks.
func plainFolders(root *os.Root, dir string) error {
	for ; dir != "."; dir = path.Dir(dir) {
		if info, err := root.Lstat(dir); err != nil {
			return err
		} else if !info.IsDir() {
			return &fs.PathError{Op: "mkdir", Path: dir, Err: fs.ErrExist}
		}
	}
	return nil
}

func unpackFile(root *os.Root, name string, perm fs.FileMode, modified time.Time, content io.Reader) error {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = root.Remove(name)
		return err
	}
	return root.Chtimes(name, time.Time{}, modified)
}

// local gives a code to a failure of this machine's files.
func local(err error) error {
	code := ErrInternal
	switch _, coded := errors.AsType[*Error](err); {
	case coded:
		return err
	case errors.Is(err, fs.ErrExist):
		code = ErrConflict
	case errors.Is(err, fs.ErrPermission):
		code = ErrDenied
	case errors.Is(err, syscall.ENOSPC):
		code = ErrNoSpace
	}
	failed := failure(code, "cannot store the download: %w", err)
	if code == ErrConflict {
		failed.Hint = "download into a new folder"
	}
	return failed
}
