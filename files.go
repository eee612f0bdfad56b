package redoubt

import (
	"bytes"
	"context"
	"io/fs"
	"iter"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Files reaches what a command in the sandbox can. A path is absolute, starts
// with ~/, or is relative to the workspace.
type Files struct{ sb *Sandbox }

// Files returns the sandbox's files.
func (sb *Sandbox) Files() Files { return Files{sb} }

// Read returns all of a file. [Files.Download] does so without holding it in memory.
func (f Files) Read(ctx context.Context, path string) ([]byte, error) {
	var content bytes.Buffer
	if _, err := f.Download(ctx, path, &content); err != nil {
		return nil, err
	}
	return content.Bytes(), nil
}

// Write makes data a file's content, and makes the folders that it needs. It is all or nothing.
func (f Files) Write(ctx context.Context, path string, data []byte) error {
	_, err := f.Upload(ctx, path, bytes.NewReader(data), 0)
	return err
}

// Lines is a part of a file.
type Lines struct {
	Text     string // each line with its own line end
	Total    int    // one more than the file's newlines, or 0 if it is empty
	Encoding string // "utf-8", "binary", or "utf-16le" or "utf-16be", which Text is decoded from
}

// ReadLines returns up to 8 MiB of lines, from first to last, counted from 1. Zero means no bound.
func (f Files) ReadLines(ctx context.Context, path string, first, last int) (Lines, error) {
	var out wire.ReadResult
	err := f.sb.do(ctx, call{Method: wire.ReadFile.Name, Params: wire.ReadParams{Path: wire.Text(path), StartLine: first, EndLine: last}}, &out)
	return Lines{string(out.Content), out.TotalLines, out.Encoding}, err
}

// Append adds text to a file, in that file's encoding and line ends.
func (f Files) Append(ctx context.Context, path, text string) error {
	in := wire.WriteParams{Path: wire.Text(path), Mode: wire.Append, Content: wire.Text(text), CreateDirs: true}
	return f.sb.do(ctx, call{Method: wire.WriteFile.Name, Params: in}, nil)
}

// Edit replaces search, which must be in the file exactly once, and returns a
// diff. The file keeps its mode, byte order mark and line ends.
func (f Files) Edit(ctx context.Context, path, search, replace string) (diff string, err error) {
	var out wire.WriteResult
	in := wire.WriteParams{Path: wire.Text(path), Mode: wire.SearchReplace, Search: wire.Text(search), Replace: wire.Text(replace)}
	err = f.sb.do(ctx, call{Method: wire.WriteFile.Name, Params: in}, &out)
	return out.Diff, err
}

// Entry describes a file.
type Entry struct {
	Name    string
	Path    string // from the workspace if it is inside, and otherwise absolute
	Size    int64
	Mode    fs.FileMode // its type and permissions
	ModTime time.Time
	Target  string // of a symbolic link
	// Denied marks what the policy hides, and a folder that a listing could not enter.
	Denied bool
}

func newEntry(e wire.FileEntry) Entry {
	mode := fs.FileMode(e.Mode).Perm() | map[string]fs.FileMode{
		"dir": fs.ModeDir, "symlink": fs.ModeSymlink, "fifo": fs.ModeNamedPipe, "socket": fs.ModeSocket, "device": fs.ModeDevice,
	}[e.Kind]
	for i, special := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if e.Mode&(0o1000<<i) != 0 {
			mode |= special
		}
	}
	return Entry{string(e.Name), string(e.Path), e.Size, mode, e.Modified, string(e.Target), e.Denied}
}

// Stat describes a file, following symbolic links.
func (f Files) Stat(ctx context.Context, path string) (Entry, error) { return f.stat(ctx, path, false) }

// Lstat is Stat, but describes a symbolic link itself.
func (f Files) Lstat(ctx context.Context, path string) (Entry, error) { return f.stat(ctx, path, true) }

func (f Files) stat(ctx context.Context, path string, noFollow bool) (Entry, error) {
	var out wire.FileEntry
	err := f.sb.do(ctx, call{Method: wire.StatFile.Name, Params: wire.StatParams{Path: wire.Text(path), NoFollow: noFollow}}, &out)
	return newEntry(out), err
}

// ListOptions widens or narrows a listing.
type ListOptions struct {
	// Recursive lists the folder itself and all below it, following no link.
	Recursive bool
	// Pattern is a glob for names or, if it has a slash, for paths below the folder.
	Pattern string
}

// List yields a folder's entries by name, fetching them a page at a time. An error comes last. o may be nil.
func (f Files) List(ctx context.Context, path string, o *ListOptions) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		in := wire.ListParams{Path: wire.Text(path), Recursive: orZero(o).Recursive, Pattern: orZero(o).Pattern}
		for {
			var page wire.ListResult
			if err := f.sb.do(ctx, call{Method: wire.ListFiles.Name, Params: in}, &page); err != nil {
				yield(Entry{}, err)
				return
			}
			for _, e := range page.Entries {
				if in.After = e.Path; !yield(newEntry(e), nil) {
					return
				}
			}
			if !page.Truncated || len(page.Entries) == 0 {
				return
			}
		}
	}
}

// Mkdir makes a folder, which must not exist.
func (f Files) Mkdir(ctx context.Context, path string) error {
	return f.sb.do(ctx, call{Method: wire.Mkdir.Name, Params: wire.MkdirParams{Path: wire.Text(path)}}, nil)
}

// MkdirAll makes sure of a folder, and of those above it.
func (f Files) MkdirAll(ctx context.Context, path string) error {
	return f.sb.do(ctx, call{Method: wire.Mkdir.Name, Params: wire.MkdirParams{Path: wire.Text(path), Parents: true}}, nil)
}

// Move gives a file or a folder a new path. If that is taken, it is an [ErrConflict].
func (f Files) Move(ctx context.Context, source, target string) error {
	return f.sb.do(ctx, call{Method: wire.MoveFile.Name, Params: wire.MoveParams{Source: wire.Text(source), Target: wire.Text(target)}}, nil)
}

// MoveOver is Move, but replaces a file or an empty folder.
func (f Files) MoveOver(ctx context.Context, source, target string) error {
	in := wire.MoveParams{Source: wire.Text(source), Target: wire.Text(target), Overwrite: true}
	return f.sb.do(ctx, call{Method: wire.MoveFile.Name, Params: in}, nil)
}

// Remove removes a file, a link or an empty folder.
func (f Files) Remove(ctx context.Context, path string) error {
	return f.sb.do(ctx, call{Method: wire.RemoveFile.Name, Params: wire.RemoveParams{Path: wire.Text(path)}}, nil)
}

// RemoveAll also removes a folder's contents. A missing path is an [ErrNotFound].
func (f Files) RemoveAll(ctx context.Context, path string) error {
	return f.sb.do(ctx, call{Method: wire.RemoveFile.Name, Params: wire.RemoveParams{Path: wire.Text(path), Recursive: true}}, nil)
}
