package secret

import (
	"bytes"
	"errors"
	"io"
	"slices"
)

type pattern struct{ real, standIn []byte }

// patterns is sorted longest first, so that a value wins over one that it starts with.
type patterns []pattern

// with leaves ps as it is.
func (ps patterns) with(value, standIn string) patterns {
	if slices.ContainsFunc(ps, func(p pattern) bool { return string(p.real) == value }) {
		return ps
	}
	ps = append(slices.Clip(ps), pattern{[]byte(value), []byte(standIn)})
	slices.SortStableFunc(ps, func(a, b pattern) int { return len(b.real) - len(a.real) })
	return ps
}

func (ps patterns) keepLength() bool {
	return !slices.ContainsFunc(ps, func(p pattern) bool { return len(p.real) != len(p.standIn) })
}

func (ps patterns) scrub(data []byte) []byte { return (&scrubber{patterns: ps}).next(data, true) }

// scrubber replaces values in a stream. It holds back only an end that could be
// the start of a value, so an event that ends in a newline is never delayed.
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
	pos, open := 0, -1
	for i := range found {
		found[i] = -1
	}
	for s.out = s.out[:0]; ; {
		if open < pos {
			if open = len(data); !last {
				open = s.unfinished(data, pos)
			}
		}
		first, at := -1, open
		for i, p := range s.patterns {
			if found[i] < pos {
				found[i] = len(data)
				if j := bytes.Index(data[pos:], p.real); j >= 0 {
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

// unfinished returns the first place, from pos on, at which the rest of data is the start of a value.
func (ps patterns) unfinished(data []byte, pos int) int {
	open := len(data)
	for _, p := range ps {
		for i := max(pos, len(data)-len(p.real)+1); i < open; i++ {
			if data[i] == p.real[0] && bytes.HasPrefix(p.real, data[i:]) {
				open = i
			}
		}
	}
	return open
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
