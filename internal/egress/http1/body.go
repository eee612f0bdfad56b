package http1

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// Body reads a message's content, and no further. One that is cut short is an error.
type Body struct {
	// Trailer is set once the body has ended.
	Trailer Header

	r       *bufio.Reader
	left    int64 // of the body or the chunk, or UntilClose
	chunked bool  // more chunks follow
	inChunk bool  // a chunk's line end is still to be read
}

// NewBody returns the body, of a length as in Request and Response, at which r stands.
func NewBody(r *bufio.Reader, length int64) *Body {
	if length == Chunked {
		return &Body{r: r, chunked: true}
	}
	return &Body{r: r, left: length}
}

func (b *Body) Read(p []byte) (int, error) {
	if b.left == UntilClose {
		return b.r.Read(p)
	}
	if b.left == 0 && b.chunked {
		if err := b.nextChunk(); err != nil {
			return 0, err
		}
	}
	if b.left == 0 {
		return 0, io.EOF
	}
	n, err := b.r.Read(p[:min(int64(len(p)), b.left)])
	b.left -= int64(n)
	return n, unexpected(err)
}

func (b *Body) nextChunk() error {
	l := lines{Reader: b.r}
	line, err := l.next()
	if b.inChunk && err == nil {
		if line != "" {
			return malformed("a chunk longer than its size")
		}
		line, err = l.next()
	}
	if err != nil {
		return err
	}
	digits, _, _ := strings.Cut(line, ";")
	size, err := strconv.ParseUint(strings.TrimRight(digits, " \t"), 16, 63)
	if err != nil {
		return malformed("a bad chunk size")
	}
	if b.left, b.inChunk, b.chunked = int64(size), true, size > 0; size == 0 {
		b.Trailer, err = l.header()
	}
	return err
}

// Chunks writes each piece as a chunk.
type Chunks struct{ W *bufio.Writer }

func (c Chunks) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	fmt.Fprintf(c.W, "%x\r\n", len(p))
	_, _ = c.W.Write(p) // a bufio.Writer keeps its error for the next call
	if _, err := c.W.WriteString("\r\n"); err != nil {
		return 0, err
	}
	return len(p), nil
}

// End writes the last chunk.
func (c Chunks) End(trailer Header) error {
	_, err := c.W.Write(trailer.append([]byte("0\r\n")))
	return err
}
