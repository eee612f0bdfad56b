package files

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// input makes a call's input a reader. Only the End frame is its end: input
// that merely stops is not whole, and must not replace anything.
type input struct {
	s    *wire.Stream
	rest []byte
	err  error
}

func (in *input) Read(buf []byte) (int, error) {
	for len(in.rest) == 0 && in.err == nil {
		kind, data, err := in.s.Receive()
		switch cause := context.Cause(in.s.Context()); {
		case cause != nil:
			in.err = cause
		case err != nil:
			in.err = wire.ErrAbandoned
		case kind == wire.Data:
			in.rest = data
		case kind == wire.End:
			in.err = io.EOF
		default:
			in.err = wire.Unexpected(kind)
		}
	}
	if len(in.rest) == 0 {
		return 0, in.err
	}
	n := copy(buf, in.rest)
	in.rest = in.rest[n:]
	return n, nil
}

// Upload serves fs.upload.
func (f *Files) Upload(in wire.UploadParams, s *wire.Stream) (out wire.Transfer, err error) {
	if err := f.KeepWithin(in.Within, in.Path); err != nil {
		return out, err
	}
	defer f.report(&err, "upload to", in.Path)
	if in.Mode > 0o777 || in.Mode != 0 && in.Archive {
		return out, fault.New(fault.Invalid, "the mode %#o cannot be given", in.Mode).WithHint("a mode is for a single file, and at most 0777")
	}
	if in.Archive {
		return f.receiveFolder(in, &input{s: s})
	}
	p, undo, err := f.locateFile(in.Path, in.CreateDirs)
	if err != nil {
		return out, err
	}
	defer p.close()
	adjust := asItIs
	if in.Mode != 0 {
		adjust = func(fd int) error { return unix.Fchmod(fd, in.Mode) }
	}
	size, err := f.store(p, &input{s: s}, 0o666, adjust)
	if err != nil {
		undo()
	}
	return wire.Transfer{Bytes: size, Files: 1}, err
}

func (f *Files) receiveFolder(in wire.UploadParams, source io.Reader) (out wire.Transfer, err error) {
	p, undo, err := f.locateFolder(in.Path, in.CreateDirs, true)
	if err != nil {
		return out, err
	}
	defer p.close()
	root, _, err := f.open(p, unix.S_IFDIR, unix.O_PATH)
	if err != nil {
		return out, err
	}
	defer root.Close()
	u := &unpacker{Files: f, root: int(root.Fd()), path: p.path}
	for archive := tar.NewReader(source); err == nil; {
		var h *tar.Header
		if h, err = archive.Next(); errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, source) // tar pads its end
			return u.sum, err
		} else if err == nil {
			err = u.put(h, archive)
		}
	}
	undo()
	if errors.Is(err, tar.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, tar.ErrFieldTooLong) {
		err = fault.New(fault.Invalid, "the input is not a whole tar archive: %w", err).WithHint("send it uncompressed")
	}
	return out, err
}

// unpacker puts the entries of an archive below a folder, and nowhere else.
type unpacker struct {
	*Files
	root int
	path string
	// faithful keeps times and exact modes, as a move does. Otherwise what is
	// new follows the umask, and what exists keeps its mode.
	faithful bool
	folders  []*tar.Header // those whose time and mode wait for finish
	sum      wire.Transfer
}

func (u *unpacker) put(h *tar.Header, content io.Reader) error {
	name, perm := path.Clean(h.Name), uint32(h.Mode&0o777)
	if name == "." || h.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	p, err := u.below(name)
	if err != nil {
		return err
	}
	defer p.close()
	switch h.Typeflag {
	case tar.TypeDir:
		if st, err := p.stat(); err == nil && format(&st) != unix.S_IFREG && !u.faithful {
			return nil // if it is a link, its entries find out where it leads
		}
		if err = unix.Mkdirat(p.dir, p.name, perm|0o700); err == nil && u.faithful {
			u.folders = append(u.folders, h)
		}
		return at(p.path, err)
	case tar.TypeReg, tar.TypeGNUSparse:
		err = u.putFile(p, h, content)
	case tar.TypeSymlink:
		err = relink(p, func() error { return unix.Symlinkat(h.Linkname, p.dir, p.name) })
	case tar.TypeLink:
		err = u.putHardLink(p, path.Clean(h.Linkname))
	default:
		err = fault.New(fault.Invalid, "the archive has a device or a named pipe").WithHint("send only files, folders and links")
	}
	u.sum.Files++
	return at(p.path, err)
}

func (u *unpacker) putFile(p place, h *tar.Header, content io.Reader) error {
	size, err := u.store(p, content, uint32(h.Mode&0o777), asItIs)
	if u.sum.Bytes += size; err != nil || !u.faithful {
		return err
	}
	return u.stamp(p, h, unix.S_IFREG)
}

func (u *unpacker) putHardLink(p place, source string) error {
	from, err := u.below(source)
	if err != nil {
		return err
	}
	defer from.close()
	if _, err := from.stat(); err != nil || from.path == p.path {
		return err
	}
	return relink(p, func() error { return unix.Linkat(from.dir, from.name, p.dir, p.name, 0) })
}

// relink makes a link in place of what has its name.
func relink(p place, link func() error) error {
	err := link()
	if errors.Is(err, unix.EEXIST) {
		if err = unix.Unlinkat(p.dir, p.name, 0); err == nil {
			err = link()
		}
	}
	return err
}

// below returns the place of an entry, making any folders that the archive has not listed.
func (u *unpacker) below(name string) (place, error) {
	escape := func() error {
		return fault.New(fault.Invalid, "the entry %q leads out of the folder", name).WithHint("use names within it, and no links that leave it")
	}
	if !filepath.IsLocal(name) {
		return place{}, escape()
	}
	open := func() (int, error) {
		return openAt(u.root, path.Dir(name), unix.O_PATH|unix.O_DIRECTORY, 0, unix.RESOLVE_BENEATH)
	}
	dir, err := open()
	if errors.Is(err, unix.ENOENT) && path.Dir(name) != "." {
		if err = u.put(&tar.Header{Typeflag: tar.TypeDir, Name: path.Dir(name), Mode: 0o777}, nil); err == nil {
			dir, err = open()
		}
	}
	if errors.Is(err, unix.EXDEV) {
		return place{}, escape()
	} else if err != nil {
		return place{}, at(path.Join(u.path, name), err)
	}
	return u.placeIn(dir, path.Base(name))
}

// finish gives folders their times and modes, which their contents would have spoilt.
func (u *unpacker) finish() error {
	for _, h := range slices.Backward(u.folders) {
		p, err := u.below(h.Name)
		if err != nil {
			return err
		}
		err = u.stamp(p, h, unix.S_IFDIR)
		if p.close(); err != nil {
			return err
		}
	}
	return nil
}

// stamp sets a time and a mode. Not every file system has them, so, as with mv, it may leave them.
func (u *unpacker) stamp(p place, h *tar.Header, want uint32) error {
	file, _, err := u.open(p, want, unix.O_PATH)
	if err != nil {
		return err
	}
	defer file.Close()
	name, modified := procPath(int(file.Fd())), unix.NsecToTimespec(h.ModTime.UnixNano())
	_ = unix.UtimesNano(name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, modified})
	_ = unix.Chmod(name, uint32(h.Mode&0o777))
	return nil
}
