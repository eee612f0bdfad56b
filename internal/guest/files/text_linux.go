package files

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"unicode/utf16"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/patch"
)

const (
	bom     = "\ufeff"
	maxDiff = 32000
)

// encoding is how a file stores text. Anything but UTF-16 is taken as it is.
type encoding string

const (
	asIs    encoding = ""
	utf16LE encoding = "utf-16le"
	utf16BE encoding = "utf-16be"
)

// sniff goes by the byte order mark at the start of a file.
func sniff(head []byte) encoding {
	switch {
	case bytes.HasPrefix(head, []byte{0xff, 0xfe}):
		return utf16LE
	case bytes.HasPrefix(head, []byte{0xfe, 0xff}):
		return utf16BE
	}
	return asIs
}

func (e encoding) order() binary.ByteOrder {
	if e == utf16BE {
		return binary.BigEndian
	}
	return binary.LittleEndian
}

// decode returns a file's text. It counts as UTF-16 only if it would be written
// back byte for byte.
func decode(data []byte) (string, encoding) {
	e := sniff(data)
	if e == asIs {
		return string(data), asIs
	}
	units, order := make([]uint16, len(data)/2), e.order()
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	if text := string(utf16.Decode(units)); !strings.Contains(text, "\x00") && bytes.Equal(e.encode(text), data) {
		return text, e
	}
	return string(data), asIs
}

func (e encoding) encode(text string) []byte {
	if e == asIs {
		return []byte(text)
	}
	units, order := utf16.Encode([]rune(text)), e.order()
	data := make([]byte, 2*len(units))
	for i, unit := range units {
		order.PutUint16(data[2*i:], unit)
	}
	return data
}

func isBinary(text string) bool { return strings.Contains(text, "\x00") }

func toLF(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

func toCRLF(text string) string { return strings.ReplaceAll(toLF(text), "\n", "\r\n") }

// likeLineAt gives addition the line ends of the line of text at an offset, or
// of the line before if that has none.
func likeLineAt(text string, offset int, addition string) string {
	end := offset + strings.IndexByte(text[offset:], '\n')
	if end < offset {
		end = strings.LastIndexByte(text, '\n')
	}
	switch {
	case end < 0:
		return addition
	case strings.HasSuffix(text[:end], "\r"):
		return toCRLF(addition)
	}
	return toLF(addition)
}

// replaceOnce replaces the one occurrence of search. In text, LF and CRLF match
// each other, and no byte outside the match changes.
func replaceOnce(text, search, replace string) (string, error) {
	if isBinary(text) {
		start, err := findOnce(text, search)
		if err != nil {
			return "", err
		}
		return text[:start] + replace + text[start+len(search):], nil
	}
	if strings.HasPrefix(text, bom) && strings.HasPrefix(search, bom) && search != bom {
		search, replace = search[len(bom):], strings.TrimPrefix(replace, bom)
	}
	search = toLF(search)
	found, err := findOnce(toLF(text), search)
	if err != nil {
		return "", err
	}
	start := advance(text, 0, found)
	return text[:start] + likeLineAt(text, start, replace) + text[advance(text, start, len(search)):], nil
}

// advance moves an offset on by n bytes, counting each CRLF as one.
func advance(text string, offset, n int) int {
	for ; n > 0; n-- {
		if strings.HasPrefix(text[offset:], "\r\n") {
			offset++
		}
		offset++
	}
	return offset
}

func findOnce(text, search string) (int, error) {
	first := strings.Index(text, search)
	if first < 0 {
		return 0, fault.New(fault.Invalid, "the search text is not in it").
			WithHint("read the file again, and copy the text exactly, with its spaces and tabs")
	}
	if next := strings.Index(text[first+1:], search); next >= 0 {
		line := func(offset int) int { return strings.Count(text[:offset], "\n") + 1 }
		return 0, fault.New(fault.Invalid, "the search text is in it more than once, first on lines %d and %d", line(first), line(first+1+next)).
			WithHint("add some of the text around it, so that it matches once")
	}
	return first, nil
}

func countLines(text string) int {
	if text == "" {
		return 0
	}
	return strings.Count(text, "\n") + 1
}

// The diffs that have no lines.
const (
	diffNewFile   = "+++ (new file)"
	diffUnchanged = "(no changes)"
	diffUnknown   = "(the old content was too large or could not be read)"
)

// describe writes a change as two lines of counts, and then unified hunks.
func describe(before, after string) string {
	if before == after {
		return diffUnchanged
	}
	if isBinary(before) || isBinary(after) {
		return fmt.Sprintf("(binary: %d bytes, and now %d)", len(before), len(after))
	}
	var unified strings.Builder
	side := func(text string) patch.Side { return patch.Side{Mode: 0o100644, Data: []byte(text)} }
	_ = patch.Write(&unified, patch.File{Path: "file", Old: side(before), New: side(after)}, patch.Options{}) // a Builder cannot fail
	_, hunks, _ := strings.Cut(unified.String(), "\n@@")
	return bounded(fmt.Sprintf("--- old (%d lines)\n+++ new (%d lines)\n@@%s", countLines(before), countLines(after), hunks))
}

// describeAppend writes an addition without the file before it, which may be huge.
func describeAppend(addition string) string {
	switch {
	case addition == "":
		return diffUnchanged
	case isBinary(addition):
		return fmt.Sprintf("(binary: %d bytes appended)", len(addition))
	}
	lines := strings.TrimSuffix(addition[:min(len(addition), maxDiff)], "\n")
	return bounded("+++ (appended)\n+" + strings.ReplaceAll(lines, "\n", "\n+") + "\n")
}

func bounded(diff string) string {
	const note = "\n... [truncated: fs.diff compares with a checkpoint, and fs.read shows the file]\n"
	if diff = strings.ToValidUTF8(diff, "\ufffd"); len(diff) <= maxDiff {
		return diff
	}
	return strings.ToValidUTF8(diff[:maxDiff-len(note)], "") + note
}
