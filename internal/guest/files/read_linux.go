package files

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"math"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// maxRead bounds the content of one result. JSON can make six bytes of one, and that fits a frame.
	maxRead = 8 << 20
	// maxCounted bounds a file whose lines are counted.
	maxCounted = 4 << 30
)

// Read serves fs.read.
func (f *Files) Read(in wire.ReadParams, s *wire.Stream) (out wire.ReadResult, err error) {
	if err := f.KeepWithin(in.Within, in.Path); err != nil {
		return out, err
	}
	defer f.report(&err, "read", in.Path)
	first, last := max(in.StartLine, 1), in.EndLine
	if last == 0 {
		last = math.MaxInt
	}
	if first > last {
		return out, fault.New(fault.Invalid, "start_line %d is after end_line %d", first, last).WithHint("lines count from 1")
	}
	file, st, err := f.openPath(in.Path, unix.S_IFREG)
	if err != nil {
		return out, err
	}
	defer file.Close()
	if st.Size > maxCounted {
		return out, fault.New(fault.TooLarge, "it is over %d GiB", maxCounted>>30).WithHint("download it, or use a command")
	}
	source, e := io.LimitReader(yielding{file, s.Yield}, maxCounted), asIs
	if st.Size <= maxEdit {
		f.changing.RLock()
		data, err := readWhole(file, st.Size)
		if f.changing.RUnlock(); err != nil {
			return out, err
		}
		var text string
		text, e = decode(data)
		source = strings.NewReader(text)
	}
	content, total, err := selectLines(source, first, last)
	if out.Encoding = string(e); e == asIs && utf8.Valid(content) {
		out.Encoding = "utf-8"
	} else if e == asIs {
		out.Encoding = "binary"
	}
	out.Content, out.TotalLines = wire.Text(content), total
	return out, err
}

// selectLines returns the lines from first to last, and the count of all lines.
func selectLines(source io.Reader, first, last int) (content []byte, total int, err error) {
	r := bufio.NewReaderSize(source, 64<<10)
	for line := 1; ; {
		piece, err := r.ReadSlice('\n')
		if len(piece) > 0 {
			total = line
		}
		if first <= line && line <= last {
			if content = append(content, piece...); len(content) > maxRead {
				return nil, 0, tooMuch(first, line-1)
			}
		}
		if bytes.HasSuffix(piece, []byte("\n")) {
			line++
			total = line
		}
		if errors.Is(err, io.EOF) {
			return content, total, nil
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return nil, 0, err
		}
	}
}

func tooMuch(first, lastThatFits int) error {
	err := fault.New(fault.TooLarge, "that is more than the %d MiB that one call returns", maxRead>>20)
	if lastThatFits < first {
		return err.WithHint("line %d alone is longer: use a command, or download the file", first)
	}
	return err.WithHint("set start_line to %d and end_line to %d, and go on from there; or download the file", first, lastThatFits)
}
