package redoubt

import (
	"archive/tar"
	"bufio"
	"context"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Transfer sums up an upload or a download.
type Transfer struct {
	Bytes, Files int64
	// Skipped lists the first thousand paths that a folder's download left out.
	Skipped []Skipped
}

// Skipped is a path that was left out.
type Skipped struct{ Path, Why string }

func newSkipped(s wire.Skipped) Skipped { return Skipped{string(s.Path), s.Why} }

func (f Files) transfer(ctx context.Context, req call) (Transfer, error) {
	var out wire.Transfer
	err := f.sb.do(ctx, req, &out)
	return Transfer{out.Bytes, out.Files, convert(out.Skipped, newSkipped)}, err
}

// Upload streams content of any size into a file, and makes the folders that it
// needs. The file changes only once all has arrived. If perm is zero, a file
// keeps its mode, and a new one follows the umask.
func (f Files) Upload(ctx context.Context, path string, content io.Reader, perm fs.FileMode) (Transfer, error) {
	in := wire.UploadParams{Path: wire.Text(path), Mode: uint32(perm.Perm()), CreateDirs: true}
	return f.transfer(ctx, call{Method: wire.Upload.Name, Params: in, input: orEmpty(content)})
}

// Download streams a file of any size to w.
func (f Files) Download(ctx context.Context, path string, w io.Writer) (Transfer, error) {
	return f.transfer(ctx, call{Method: wire.Download.Name, Params: wire.DownloadParams{Path: wire.Text(path)}, output: w})
}

// UploadTar unpacks an uncompressed tar archive into a folder, over what is
// there. Each file is all or nothing, and the whole is not.
func (f Files) UploadTar(ctx context.Context, path string, archive io.Reader) (Transfer, error) {
	in := wire.UploadParams{Path: wire.Text(path), Archive: true, CreateDirs: true}
	return f.transfer(ctx, call{Method: wire.Upload.Name, Params: in, input: orEmpty(archive)})
}

// DownloadTar streams a folder's contents to w as a tar archive. It comes from
// the sandbox: to unpack it, use [Files.DownloadDir] or take as much care.
func (f Files) DownloadTar(ctx context.Context, path string, w io.Writer) (Transfer, error) {
	return f.transfer(ctx, call{Method: wire.Download.Name, Params: wire.DownloadParams{Path: wire.Text(path), Archive: true}, output: w})
}

// UploadDir is UploadTar for the files, folders and links of source, such as [os.DirFS] gives.
func (f Files) UploadDir(ctx context.Context, path string, source fs.FS) (Transfer, error) {
	r, w := io.Pipe()
	packed := make(chan struct{})
	go func() { defer close(packed); w.CloseWithError(pack(w, source)) }()
	defer func() { _ = r.Close(); <-packed }()
	return f.UploadTar(ctx, path, r)
}

func pack(w io.Writer, source fs.FS) error {
	buffered := bufio.NewWriterSize(w, pieceSize)
	archive := tar.NewWriter(buffered)
	if err := archive.AddFS(source); err != nil {
		return err
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

// DownloadDir copies a folder's contents into the folder dir of this machine,
// which it makes if need be. Like [os.CopyFS], it replaces nothing: a file that
// exists is an [ErrConflict].
//
// It trusts nothing that it is sent. It writes nowhere outside dir, makes no
// devices and no set-id files, and skips the links that would lead outside.
// A dir that passes through a link in a folder that a sandbox can write is an [ErrDenied].
func (f Files) DownloadDir(ctx context.Context, path, dir string) (Transfer, error) {
	dir, err := resolve(dir)
	if err != nil {
		return Transfer{}, local(err)
	}
	source, err := f.Stat(ctx, path)
	if err != nil {
		return Transfer{}, err
	}
	if f.showsUpIn(dir, path) {
		failed := failure(ErrInvalid, "cannot copy %s into itself, at %s", path, dir)
		failed.Hint = "put the copy outside that folder"
		return Transfer{}, failed
	}
	r, w := io.Pipe()
	var sum Transfer
	sent := make(chan error, 1)
	go func() {
		var err error
		sum, err = f.DownloadTar(ctx, path, w)
		w.CloseWithError(err)
		sent <- err
	}()
	skipped, err := unpackInto(dir, source.Mode.Perm()|0o700, bufio.NewReader(r))
	r.CloseWithError(err)
	if sendErr := <-sent; err == nil {
		err = sendErr
	}
	sum.Skipped = append(sum.Skipped, skipped...)
	return sum, public(err)
}

// showsUpIn says whether the sandbox would find a folder of this machine's below a path of its own.
func (f Files) showsUpIn(dir, path string) bool {
	if !filepath.IsAbs(path) {
		path = filepath.Join(f.sb.Info().Workspace, path)
	}
	return within(dir, realPath(path)) && slices.ContainsFunc(f.sb.described.Load().writable, func(folder string) bool { return within(dir, folder) })
}

func unpackInto(dir string, perm fs.FileMode, archive *bufio.Reader) ([]Skipped, error) {
	if _, err := archive.Peek(1); err != nil {
		return nil, err // a refusal should not leave an empty folder
	}
	root, err := makeRoot(dir, perm)
	if err != nil {
		return nil, local(err)
	}
	defer root.Close()
	skipped, err := unpack(root, archive)
	if err == nil {
		_, err = io.Copy(io.Discard, archive)
	}
	return skipped, err
}
