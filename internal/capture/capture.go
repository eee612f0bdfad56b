// Package capture keeps a bounded part of an output that may have no end.
//
//	b := capture.New(1 << 20)
//	io.Copy(b, pipe)
//	fmt.Println(b.String(), b.Size(), b.Truncated())
//
// Nothing here is safe for concurrent use.
package capture

import (
	"fmt"
	"unicode/utf8"
)

// Buffer keeps the head and the tail of what is written to it. It takes memory
// only as it fills.
type Buffer struct {
	headLimit int
	head      []byte
	tail      Log
}

// New returns a buffer that keeps up to limit bytes.
func New(limit int) *Buffer {
	limit = max(limit, 0)
	return &Buffer{headLimit: limit / 2, tail: Log{limit: limit - limit/2}}
}

// Write implements io.Writer, and never fails.
func (b *Buffer) Write(data []byte) (int, error) {
	n := min(len(data), b.headLimit-len(b.head))
	b.head = append(b.head, data[:n]...)
	_, _ = b.tail.Write(data[n:])
	return len(data), nil
}

// Size returns how many bytes were written.
func (b *Buffer) Size() int64 { return int64(len(b.head)) + b.tail.Size() }

// Truncated reports whether some were left out.
func (b *Buffer) Truncated() bool { return b.tail.start() > 0 }

// String returns what was kept. A line marks the gap, if there is one, and no
// UTF-8 character is split on either side of it.
func (b *Buffer) String() string {
	tail := b.tail.from(b.tail.start())
	if !b.Truncated() {
		return string(b.head) + string(tail)
	}
	head := b.head[:Whole(b.head)]
	tail = tail[torn(tail):]
	return fmt.Sprintf("%s\n[... %d bytes left out ...]\n%s", head, b.Size()-int64(len(head)+len(tail)), tail)
}

// Clip returns what a Buffer with that limit would keep of text.
func Clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	b := New(limit)
	_, _ = b.Write([]byte(text))
	return b.String()
}

// Whole returns the length of data without a character that is cut off at its end.
func Whole(data []byte) int {
	for i := len(data) - 1; i >= 0 && i > len(data)-utf8.UTFMax; i-- {
		if utf8.RuneStart(data[i]) {
			if !utf8.FullRune(data[i:]) {
				return i
			}
			break
		}
	}
	return len(data)
}

// torn returns how many bytes at the start of data are the end of a character.
func torn(data []byte) (n int) {
	for n < min(len(data), utf8.UTFMax-1) && !utf8.RuneStart(data[n]) {
		n++
	}
	return n
}
