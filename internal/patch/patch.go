// Package patch writes changes to files as a unified diff that git apply accepts:
//
//	err := patch.Write(os.Stdout, patch.File{
//		Path: "a.txt",
//		Old:  patch.Side{Mode: 0o100644, Data: before},
//		New:  patch.Side{Mode: 0o100644, Data: after},
//	}, patch.Options{})
//
// Renames are not detected. Objects are named by SHA-1, so inside a SHA-256
// repository git refuses the binary patches, though not the others.
package patch

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"io"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/printable"
)

// Side is a file before or after a change.
type Side struct {
	// Mode is a git mode: 0o100644, 0o100755, 0o120000 for a symbolic link, or
	// 0 if the file is absent.
	Mode uint32
	// Data is the content, or the target of a link.
	Data []byte
	// Large, if set, stands for Data. It counts as binary, and as different from the other side.
	Large *Large
}

// Large is content that is too large to hold in memory.
type Large struct {
	Size int64
	// Copy writes all of it, and is called more than once.
	Copy func(io.Writer) error
}

func (s Side) size() int64 {
	if s.Large != nil {
		return s.Large.Size
	}
	return int64(len(s.Data))
}

func (s Side) writeTo(w io.Writer) error {
	if s.Large != nil {
		return s.Large.Copy(w)
	}
	_, err := w.Write(s.Data)
	return err
}

// File is the change to one path, which is relative and may hold any bytes.
type File struct {
	Path     string
	Old, New Side
}

// Options says how to write a patch. Color and Escape are for terminals: with
// either, the output is no longer meant for git apply.
type Options struct {
	Color  bool // colour lines as git does
	Escape bool // show control characters and invalid UTF-8 as escapes
	Binary bool // write binary changes in full, not as a note
	Bare   bool // write no notes, as git apply refuses a patch that has nothing else
}

const (
	typeMask    = 0o170000 // the bits of a mode that tell files from links
	sniffLength = 8000
	shortHash   = 7
)

// IsBinary reports whether git would call data binary: it has a NUL near the start.
func IsBinary(data []byte) bool {
	return bytes.IndexByte(data[:min(len(data), sniffLength)], 0) >= 0
}

// Write writes the change to f, and nothing if there is none. Without o.Binary,
// a change to binary content is only a note, which git apply skips.
func Write(w io.Writer, f File, o Options) (err error) {
	f = f.normalised()
	p := printer{bufio.NewWriter(w), o}
	switch {
	case f.Old.Mode == f.New.Mode && f.sameData():
	case f.binary() && !o.Binary:
		from, to := f.labels()
		return Note(w, "Binary files "+from+" and "+to+" differ", o)
	case f.changesType():
		// Git has no header for this: the one is deleted and the other created.
		err = cmp.Or(p.file(File{Path: f.Path, Old: f.Old}), p.file(File{Path: f.Path, New: f.New}))
	default:
		err = p.file(f)
	}
	return cmp.Or(err, p.out.Flush())
}

// Note writes "# text" on one line, always escaped, so that text cannot pass
// for part of a patch.
func Note(w io.Writer, text string, o Options) error {
	if o.Bare {
		return nil
	}
	o.Escape = true
	p := printer{bufio.NewWriter(w), o}
	p.line(yellow, "# ", text)
	return p.out.Flush()
}

// Count returns how many lines the patch for f adds and removes. A change to
// binary content has none.
func Count(f File) (added, removed int) {
	f = f.normalised()
	if f.binary() {
		return 0, 0
	}
	before, after := splitLines(f.Old.Data), splitLines(f.New.Data)
	if f.changesType() {
		return len(after), len(before)
	}
	for _, e := range diffLines(before, after) {
		added += e.ReplEnd - e.ReplStart
		removed += e.End - e.Start
	}
	return added, removed
}

// normalised returns f without the data of an absent side.
func (f File) normalised() File {
	if f.Old.Mode == 0 {
		f.Old = Side{}
	}
	if f.New.Mode == 0 {
		f.New = Side{}
	}
	return f
}

func (f File) large() bool { return f.Old.Large != nil || f.New.Large != nil }

func (f File) sameData() bool { return !f.large() && bytes.Equal(f.Old.Data, f.New.Data) }

func (f File) binary() bool {
	return (f.large() || IsBinary(f.Old.Data) || IsBinary(f.New.Data)) && !f.sameData()
}

func (f File) changesType() bool {
	return f.Old.Mode != 0 && f.New.Mode != 0 && f.Old.Mode&typeMask != f.New.Mode&typeMask
}

func (f File) labels() (from, to string) {
	return f.Old.label("a/" + f.Path), f.New.label("b/" + f.Path)
}

func (s Side) label(path string) string {
	if s.Mode == 0 {
		return "/dev/null"
	}
	return Quote(path)
}

func (s Side) hash() (string, error) {
	if s.Mode == 0 {
		return strings.Repeat("0", 2*sha1.Size), nil
	}
	h := sha1.New()
	h.Write(fmt.Appendf(nil, "blob %d\x00", s.size()))
	err := s.writeTo(h)
	return hex.EncodeToString(h.Sum(nil)), err
}

// Git's default colours, and one for notes.
const (
	plain  = ""
	bold   = "\x1b[1m"
	red    = "\x1b[31m"
	green  = "\x1b[32m"
	yellow = "\x1b[33m"
	cyan   = "\x1b[36m"
	reset  = "\x1b[m"
)

// printer writes lines. Its first write error comes back from out.Flush.
type printer struct {
	out *bufio.Writer
	Options
}

func (p printer) line(color, prefix, text string) {
	if p.Escape {
		text = printable.Line(text)
	}
	end := reset + "\n"
	if !p.Color || color == plain {
		color, end = plain, "\n"
	}
	for _, part := range [...]string{color, prefix, text, end} {
		_, _ = p.out.WriteString(part)
	}
}

func (p printer) header(format string, args ...any) { p.line(bold, "", fmt.Sprintf(format, args...)) }

// file writes a change that keeps the type of the file.
func (p printer) file(f File) error {
	p.header("diff --git %s %s", Quote("a/"+f.Path), Quote("b/"+f.Path))
	keptMode := ""
	switch {
	case f.Old.Mode == 0:
		p.header("new file mode %06o", f.New.Mode)
	case f.New.Mode == 0:
		p.header("deleted file mode %06o", f.Old.Mode)
	case f.Old.Mode != f.New.Mode:
		p.header("old mode %06o", f.Old.Mode)
		p.header("new mode %06o", f.New.Mode)
		if f.sameData() {
			return nil
		}
	default:
		keptMode = fmt.Sprintf(" %06o", f.New.Mode)
	}
	before, err := f.Old.hash()
	after, afterErr := f.New.hash()
	if err = cmp.Or(err, afterErr); err != nil {
		return err
	}
	if f.binary() {
		// Git applies a binary patch only if it can check both full hashes.
		p.header("index %s..%s%s", before, after, keptMode)
		p.line(plain, "", "GIT binary patch")
		return cmp.Or(p.literal(f.New), p.literal(f.Old)) // the second is for git apply --reverse
	}
	p.header("index %s..%s%s", before[:shortHash], after[:shortHash], keptMode)
	if f.sameData() {
		return nil // an empty file comes or goes
	}
	from, to := f.labels()
	p.header("--- %s", terminated(from))
	p.header("+++ %s", terminated(to))
	p.hunks(splitLines(f.Old.Data), splitLines(f.New.Data))
	return nil
}

// terminated ends a label that has spaces with a tab, so that its last word is
// not read as a timestamp.
func terminated(label string) string {
	if strings.Contains(label, " ") {
		return label + "\t"
	}
	return label
}
