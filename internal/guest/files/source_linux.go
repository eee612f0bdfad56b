package files

import (
	"bytes"
	"os"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// What package code builds on. Like the handlers, these must be called with a command's rights.

// ReadText returns a file of up to 16 MiB, decoded if it is UTF-16. A byte order mark stays.
func (f *Files) ReadText(name wire.Text) (text string, err error) {
	defer f.report(&err, "read", name)
	file, st, err := f.openPath(name, unix.S_IFREG)
	if err != nil {
		return "", err
	}
	defer file.Close()
	f.changing.RLock()
	defer f.changing.RUnlock()
	data, err := readWhole(file, st.Size)
	text, _ = decode(data)
	return text, err
}

// Splice replaces the part of a file's text that choose picks, in that file's
// encoding and line ends. No other edit comes in between.
func (f *Files) Splice(name wire.Text, choose func(text string) (start, end int, replacement string, err error)) (out wire.WriteResult, err error) {
	defer f.report(&err, "write", name)
	p, err := f.locate(name, true)
	if err != nil {
		return out, err
	}
	defer p.close()
	var before, after string
	defer func() { out.Diff = describe(before, after) }() // once the lock is free again
	f.changing.Lock()
	defer f.changing.Unlock()
	file, st, err := f.open(p, unix.S_IFREG, unix.O_RDWR)
	if err != nil {
		return out, err
	}
	defer file.Close()
	old, err := readWhole(file, st.Size)
	if err != nil {
		return out, err
	}
	text, e := decode(old)
	start, end, replacement, err := choose(text)
	if err != nil {
		return out, err
	}
	before, after = text, text[:start]+likeLineAt(text, start, replacement)+text[end:]
	data := e.encode(after)
	if err := writeOver(file, bytes.NewReader(data), int64(len(data))); err != nil {
		return out, at(p.path, err)
	}
	return wire.WriteResult{BytesWritten: len(data)}, file.Close()
}

// OpenToSearch opens a folder or a regular file, whose Name is then its resolved path.
func (f *Files) OpenToSearch(name wire.Text) (file *os.File, isDir bool, err error) {
	defer f.report(&err, "search", name)
	p, err := f.locate(name, true)
	if err != nil {
		return nil, false, err
	}
	defer p.close()
	want := uint32(unix.S_IFREG)
	if st, err := p.stat(); err == nil && format(&st) == unix.S_IFDIR {
		want = unix.S_IFDIR
	}
	file, _, err = f.open(p, want, unix.O_RDONLY)
	return file, want == unix.S_IFDIR, err
}

// OpenBelow opens a path in a folder for reading, through no link. It does not wait on a named pipe.
func OpenBelow(dir int, name string, flags int) (fd int, err error) {
	return openAt(dir, name, flags|unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0, unix.RESOLVE_NO_SYMLINKS)
}

// IsMask reports whether the policy hides this very path, which is a resolved one.
func (f *Files) IsMask(name string) bool {
	kind, ok := f.mounts[name]
	return ok && kind == view.Mask
}

// Workspace returns the folder that relative paths start from.
func (f *Files) Workspace() string { return f.workspace }

// Short writes a resolved path as results do.
func (f *Files) Short(name string) wire.Text { return wire.Text(f.short(name)) }

// IsUTF16 goes by the start of a file.
func IsUTF16(head []byte) bool { return sniff(head) != asIs }
