package files

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxEdit bounds a file that is held in memory to be searched or compared.
const maxEdit = 16 << 20

// Write serves fs.write.
func (f *Files) Write(in wire.WriteParams, _ *wire.Stream) (out wire.WriteResult, err error) {
	if err := f.KeepWithin(in.Within, in.Path); err != nil {
		return out, err
	}
	defer f.report(&err, "write", in.Path)
	if err := checkWrite(in); err != nil {
		return out, err
	}
	p, undo, err := f.locateFile(in.Path, in.CreateDirs)
	if err != nil {
		return out, err
	}
	defer p.close()
	out, err = f.change(p, in)
	if errors.Is(err, unix.ENOENT) && in.Mode != wire.SearchReplace {
		out, err = f.writeNew(p, in)
	}
	if err != nil {
		undo()
		return out, at(p.path, err)
	}
	effect := wire.SideEffect{Kind: "file_write", Target: wire.Text(f.short(p.path))}
	if string(effect.Target) != p.path { // it is in the workspace
		effect.ReversibleBy = wire.RestoreState.Name
	}
	out.EffectLog = []wire.SideEffect{effect}
	return out, nil
}

// checkWrite refuses parameters that the mode would ignore: with a forgotten
// mode, an edit would empty the file.
func checkWrite(in wire.WriteParams) error {
	switch in.Mode {
	case "", wire.Overwrite, wire.Append:
		if in.Search != "" || in.Replace != "" {
			return fault.New(fault.Invalid, "search and replace have no meaning in this mode").WithHint("set the mode to search_replace")
		}
	case wire.SearchReplace:
		if in.Search == "" || in.Content != "" {
			return fault.New(fault.Invalid, "search_replace takes a search text and its replacement, and no content")
		}
	default:
		return fault.New(fault.Invalid, "unknown mode %q", in.Mode).WithHint("use overwrite, append or search_replace")
	}
	return nil
}

func (f *Files) writeNew(p place, in wire.WriteParams) (wire.WriteResult, error) {
	draft, err := f.newDraft(p, 0o666, false)
	if err != nil {
		return wire.WriteResult{}, err
	}
	defer draft.Close()
	if _, err = draft.WriteString(string(in.Content)); err == nil {
		f.changing.Lock()
		err = create(p, draft, int64(len(in.Content)), 0o666, asItIs)
		f.changing.Unlock()
	}
	if errors.Is(err, unix.EEXIST) {
		return f.change(p, in) // another call came first
	}
	return wire.WriteResult{BytesWritten: len(in.Content), Diff: diffNewFile}, err
}

// change writes to a file that exists.
func (f *Files) change(p place, in wire.WriteParams) (out wire.WriteResult, err error) {
	// Comparing can take a while, so it waits until the lock is free again.
	diff := func() string { return "" }
	defer func() { out.Diff = diff() }()
	f.changing.Lock()
	defer f.changing.Unlock()

	flags := 0
	if in.Mode == wire.Append {
		flags = unix.O_APPEND
	}
	file, st, err := f.open(p, unix.S_IFREG, flags|unix.O_RDWR)
	if errors.Is(err, unix.EACCES) && in.Mode != wire.SearchReplace {
		file, st, err = f.open(p, unix.S_IFREG, flags|unix.O_WRONLY)
	}
	if err != nil {
		return out, err
	}
	defer file.Close()
	if in.Mode == wire.Append {
		data := continuation(file, st.Size, string(in.Content))
		if n, err := file.Write(data); err != nil {
			return out, errors.Join(err, takeBack(file, n))
		}
		diff = func() string { return describeAppend(string(in.Content)) }
		return wire.WriteResult{BytesWritten: len(data)}, file.Close()
	}

	old, readErr := readWhole(file, st.Size)
	before, e := decode(old)
	after, data := string(in.Content), []byte(in.Content)
	if in.Mode == wire.SearchReplace {
		if readErr != nil {
			return out, readErr
		}
		if after, err = replaceOnce(before, string(in.Search), string(in.Replace)); err != nil {
			return out, err
		}
		data = e.encode(after)
	}
	if err := writeOver(file, bytes.NewReader(data), int64(len(data))); err != nil {
		return out, err
	}
	diff = func() string {
		if readErr != nil || len(after) > maxEdit {
			return diffUnknown
		}
		return describe(before, after)
	}
	return wire.WriteResult{BytesWritten: len(data)}, file.Close()
}

// takeBack removes the n bytes that a failed append did write.
func takeBack(file *os.File, n int) error {
	end, err := file.Seek(0, io.SeekCurrent)
	if n == 0 || err != nil {
		return err
	}
	return file.Truncate(end - int64(n))
}

func readWhole(file *os.File, size int64) ([]byte, error) {
	var data bytes.Buffer
	if size <= maxEdit {
		data.Grow(int(size) + bytes.MinRead)
		if _, err := data.ReadFrom(io.NewSectionReader(file, 0, maxEdit+1)); err != nil {
			return nil, err
		}
	}
	if max(size, int64(data.Len())) > maxEdit {
		return nil, fault.New(fault.TooLarge, "it is over %d MiB", maxEdit>>20).WithHint("use a command, or download it")
	}
	return data.Bytes(), nil
}

// continuation puts text in the encoding and line ends with which a file starts.
func continuation(file *os.File, size int64, text string) []byte {
	head := make([]byte, min(size, 8<<10))
	n, _ := file.ReadAt(head, 0) // one that cannot be read gets the text as it is
	start, e := decode(head[:n])
	if e == asIs && sniff(head) != asIs && n > 2 {
		start, e = decode(head[:n-2]) // the cut may have split a character
	}
	if isBinary(text) || isBinary(start) {
		return []byte(text)
	}
	if ends := strings.Count(start, "\n"); ends > 0 && ends == strings.Count(start, "\r\n") {
		text = toCRLF(text)
	}
	return e.encode(text)
}
