package files

import (
	"archive/tar"
	"bufio"
	"errors"
	"io"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// pieceSize is that of the frames that a download is sent in.
const pieceSize = 256 << 10

// output makes a call's output a writer.
type output struct{ s *wire.Stream }

func (o output) Write(data []byte) (int, error) {
	if err := o.s.Yield(); err != nil {
		return 0, err
	}
	return len(data), o.s.SendPieces(wire.Data, data)
}

// Download serves fs.download.
func (f *Files) Download(in wire.DownloadParams, s *wire.Stream) (out wire.Transfer, err error) {
	if err := f.KeepWithin(in.Within, in.Path); err != nil {
		return out, err
	}
	defer f.report(&err, "download", in.Path)
	send := f.sendFile
	if in.Archive {
		send = f.sendFolder
	}
	w := bufio.NewWriterSize(output{s}, pieceSize)
	if out, err = send(in.Path, w, s.Yield); err != nil {
		return out, err
	}
	return out, w.Flush()
}

func (f *Files) sendFile(name wire.Text, w *bufio.Writer, _ func() error) (wire.Transfer, error) {
	file, st, err := f.openPath(name, unix.S_IFREG)
	if err != nil {
		return wire.Transfer{}, err
	}
	defer file.Close()
	// A log that keeps growing must not keep the call going. Files in /proc have no size.
	limit := st.Size
	if limit == 0 {
		limit = maxEdit
	}
	n, err := w.ReadFrom(io.LimitReader(file, limit))
	return wire.Transfer{Bytes: n, Files: 1, Mode: st.Mode & 0o777}, err
}

func (f *Files) sendFolder(name wire.Text, w *bufio.Writer, yield func() error) (wire.Transfer, error) {
	p, err := f.locate(name, true)
	if err != nil {
		return wire.Transfer{}, err
	}
	defer p.close()
	dir, st, err := f.open(p, unix.S_IFDIR, unix.O_RDONLY)
	if err != nil {
		return wire.Transfer{}, err
	}
	defer dir.Close()
	archive, buf := tar.NewWriter(w), make([]byte, pieceSize)
	out, err := f.pack(place{int(dir.Fd()), ".", p.path}, yield, false, func(h *tar.Header, content io.Reader) error {
		if h.Name == "." {
			return nil
		}
		h.ModTime = h.ModTime.Truncate(time.Second) // or it is rounded, perhaps into the future
		if err := archive.WriteHeader(h); err != nil || content == nil {
			return err
		}
		_, err := io.CopyBuffer(archive, content, buf)
		return err
	})
	if out.Mode = st.Mode & 0o777; err != nil {
		return out, err
	}
	return out, archive.Close()
}

// pack passes each file, folder and link of a tree to emit. What is hidden or of
// another kind is left out and listed or, if the copy must be whole, an error.
func (f *Files) pack(root place, yield func() error, whole bool, emit func(*tar.Header, io.Reader) error) (sum wire.Transfer, err error) {
	skip := func(n *node, why string) error {
		if whole {
			return fault.New(fault.Invalid, "it cannot be copied to another mount: %s", why).WithHint("use mv in a command")
		}
		if len(sum.Skipped) < wire.MaxSkipped {
			sum.Skipped = append(sum.Skipped, wire.Skipped{Path: wire.Text(n.rel), Why: why})
		}
		return fs.SkipDir
	}
	w := walker{Files: f, yield: yield, visit: func(n *node) (err error) {
		if f.hidden(n.path) {
			return skip(n, errHidden.Error())
		}
		// Not by tar.FileInfoHeader, which looks up the names of users.
		h := &tar.Header{Name: n.rel, Mode: int64(n.st.Mode & 0o777), ModTime: time.Unix(n.st.Mtim.Unix())}
		switch format(&n.st) {
		case unix.S_IFDIR:
			h.Typeflag = tar.TypeDir
			return emit(h, nil)
		case unix.S_IFLNK:
			h.Typeflag, sum.Files = tar.TypeSymlink, sum.Files+1
			if h.Linkname, err = readLink(n.dir, n.name); err != nil {
				return err
			}
			return emit(h, nil)
		case unix.S_IFREG:
			file, st, err := f.open(n.place, unix.S_IFREG, unix.O_RDONLY)
			if err != nil {
				return err
			}
			defer file.Close()
			h.Typeflag, h.Size = tar.TypeReg, st.Size
			sum.Files, sum.Bytes = sum.Files+1, sum.Bytes+st.Size
			return emit(h, &exactly{io.LimitedReader{R: yielding{file, yield}, N: st.Size}})
		}
		return skip(n, "it is a "+kindOf(&n.st))
	}}
	err = w.walk(root, ".")
	return sum, err
}

// exactly reads as many bytes as a header has promised, or fails.
type exactly struct{ io.LimitedReader }

func (e *exactly) Read(buf []byte) (int, error) {
	n, err := e.LimitedReader.Read(buf)
	if errors.Is(err, io.EOF) && e.N > 0 {
		err = fault.New(fault.Conflict, "it shrank while it was read").WithHint("stop whatever writes to it, then try again")
	}
	return n, err
}

// yielding keeps a long read from holding up a checkpoint or a cancellation.
type yielding struct {
	r     io.Reader
	yield func() error
}

func (y yielding) Read(buf []byte) (int, error) {
	if err := y.yield(); err != nil {
		return 0, err
	}
	return y.r.Read(buf)
}
