package secret

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
)

// pattern matches in any case, as servers change that of what they take for a name. So real is folded.
type pattern struct{ real, standIn []byte }

// fold returns a copy with ASCII in lower case, and every byte in its place.
func fold(data []byte) []byte {
	folded := make([]byte, len(data))
	for i, b := range data {
		if 'A' <= b && b <= 'Z' {
			b += 'a' - 'A'
		}
		folded[i] = b
	}
	return folded
}

// patterns is sorted longest first, so that a value wins over one that it starts with.
type patterns []pattern

// with leaves ps as it is.
func (ps patterns) with(value, standIn string) patterns {
	folded := fold([]byte(value))
	if slices.ContainsFunc(ps, func(p pattern) bool { return bytes.Equal(p.real, folded) }) {
		return ps
	}
	ps = append(slices.Clip(ps), pattern{folded, []byte(standIn)})
	slices.SortStableFunc(ps, func(a, b pattern) int { return len(b.real) - len(a.real) })
	return ps
}

func (ps patterns) keepLength() bool {
	return !slices.ContainsFunc(ps, func(p pattern) bool { return len(p.real) != len(p.standIn) })
}

func (ps patterns) scrub(data []byte) []byte { return (&scrubber{patterns: ps}).next(data, true) }

// scrubber replaces values in a stream. It holds back only an end that is
// unfinished, so an event that ends in a newline is never delayed.
type scrubber struct {
	patterns
	held, out []byte
}

// next returns what can be passed on once data has come. It is valid until the next call.
func (s *scrubber) next(data []byte, last bool) []byte {
	if len(s.held) > 0 {
		data = append(s.held, data...)
	}
	// found holds each pattern's next place, so that the data is searched once for each.
	found := make([]int, len(s.patterns))
	folded, pos, open := fold(data), 0, -1
	for i := range found {
		found[i] = -1
	}
	for s.out = s.out[:0]; ; {
		if open < pos {
			if open = len(data); !last {
				open = s.unfinished(folded, pos)
			}
		}
		first, at := -1, open
		for i, p := range s.patterns {
			if found[i] < pos {
				found[i] = len(data)
				if j := bytes.Index(folded[pos:], p.real); j >= 0 {
					found[i] = pos + j
				}
			}
			if found[i] < at {
				first, at = i, found[i]
			}
		}
		if s.out = append(s.out, data[pos:at]...); first < 0 {
			s.held = append(s.held[:0], data[open:]...)
			return s.out
		}
		s.out, pos = append(s.out, s.patterns[first].standIn...), at+len(s.patterns[first].real)
	}
}

// unfinished returns the first place, from pos on, at which some value like these could start
// and not end. The values themselves must have no say: the sandbox sees where a stream is cut,
// and could try out one letter after another in text that a server sends back.
func (ps patterns) unfinished(folded []byte, pos int) int {
	from := max(pos, len(folded)-len(ps[0].real)+1)
	ends := endsKey
	if slices.ContainsFunc(ps, func(p pattern) bool { return slices.ContainsFunc(p.real, endsKey) }) {
		ends = func(b byte) bool { return b == '\n' }
	}
	open := len(folded)
	for open > from && !ends(folded[open-1]) {
		open--
	}
	return open
}

// endsKey reports whether a folded byte is in no usual key, escaped or not.
func endsKey(b byte) bool {
	return strings.IndexByte(`abcdefghijklmnopqrstuvwxyz0123456789-_.~+/=%\`, b) < 0
}

// scrubbed reads through a scrubber. If the source fails, what was held back is dropped.
type scrubbed struct {
	scrubber
	source io.Reader
	ready  []byte
	err    error
}

func (s *scrubbed) Read(p []byte) (int, error) {
	for len(s.ready) == 0 && len(p) > 0 {
		if s.err != nil {
			return 0, s.err
		}
		var n int
		n, s.err = s.source.Read(p)
		s.ready = s.next(p[:n], errors.Is(s.err, io.EOF))
	}
	n := copy(p, s.ready)
	s.ready = s.ready[n:]
	return n, nil
}
