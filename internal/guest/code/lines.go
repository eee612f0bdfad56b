package code

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	bom       = "\ufeff"
	blockSize = 128 << 10
	maxLine   = 64 << 20
	// maxShown bounds a line in a result. Of a longer one it has the part around the match.
	maxShown = 400
)

var errUTF16 = errors.New("it is UTF-16")

// lineSearch finds the matching lines of one text after another. It serves one goroutine.
type lineSearch struct {
	*pattern
	*automaton
	context, limit int
	block          []byte

	// The rest is about the present text.
	found  []wire.Match
	line   int      // the number of the next block's first
	recent []string // the lines before that, for context
}

func newLineSearch(p *pattern, context, limit int, breathe func() error) *lineSearch {
	return &lineSearch{pattern: p, automaton: newAutomaton(p.program, breathe), context: context, limit: limit, block: make([]byte, blockSize)}
}

// search returns up to limit matches, and with an error those before it. A text that starts out binary has none.
func (s *lineSearch) search(r io.Reader, isUTF16 func(head []byte) bool) ([]wire.Match, error) {
	s.found, s.line, s.recent = nil, 1, nil
	buf, held := s.block, 0
	for first := true; ; first = false {
		n, err := io.ReadFull(r, buf[held:])
		last := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
		data := buf[:held+n]
		switch binary := bytes.IndexByte(data[held:], 0) >= 0; {
		case err != nil && !last:
			return s.found, err
		case first && isUTF16(data):
			return nil, errUTF16
		case binary && first:
			return nil, nil
		case binary:
			return s.found, fmt.Errorf("it turns binary, and was searched only up to line %d", s.line)
		case first:
			data = bytes.TrimPrefix(data, []byte(bom))
		}
		whole := len(data)
		if !last {
			whole = bytes.LastIndexByte(data, '\n') + 1
		}
		if err := s.scan(data[:whole], last); err != nil || last || s.satisfied() {
			return s.found, err
		}
		if held = copy(buf, data[whole:]); held >= maxLine {
			return s.found, fmt.Errorf("line %d is over %d MiB, and the search stopped there", s.line, maxLine>>20)
		} else if held == len(buf) {
			buf = append(make([]byte, 0, 2*held), buf...)[:2*held]
		}
		if err := s.breathe(); err != nil {
			return nil, err
		}
	}
}

func (s *lineSearch) satisfied() bool {
	return len(s.found) == s.limit && len(s.found[s.limit-1].After) == s.context
}

// scan searches whole lines.
func (s *lineSearch) scan(data []byte, last bool) error {
	for i := len(s.found) - 1; i >= 0 && len(s.found[i].After) < s.context; i-- {
		s.found[i].After = s.following(s.found[i].After, data)
	}
	sieve, counted := s.sieve(data), 0
	for start := sieve.line(0); start < len(data) && len(s.found) < s.limit; {
		line, rest := cutLine(data[start:])
		end, err := s.match(line)
		if err != nil {
			return err
		} else if end >= 0 {
			s.line, counted = s.line+bytes.Count(data[counted:start], []byte{'\n'}), start
			text := excerpt(line, end)
			content := strings.TrimLeft(text, " \t")
			s.found = append(s.found, wire.Match{
				Line: s.line, Content: strings.TrimSpace(content), Indent: text[:len(text)-len(content)],
				Before: s.preceding(data[:start]), After: s.following(nil, rest),
			})
		}
		start = sieve.line(len(data) - len(rest))
	}
	if !last {
		s.line, s.recent = s.line+bytes.Count(data[counted:], []byte{'\n'}), s.preceding(data)
	}
	return nil
}

// cutLine returns the first line, without its end.
func cutLine(data []byte) (line, rest []byte) {
	end := bytes.IndexByte(data, '\n')
	if end < 0 {
		return data, nil
	}
	if line = data[:end]; end > 0 && line[end-1] == '\r' {
		line = line[:end-1]
	}
	return line, data[end+1:]
}

// following fills up a match's context from the start of data.
func (s *lineSearch) following(lines []string, data []byte) []string {
	for len(lines) < s.context && len(data) > 0 {
		var line []byte
		line, data = cutLine(data)
		lines = append(lines, excerpt(line, 0))
	}
	return lines
}

// preceding returns the context that ends with data.
func (s *lineSearch) preceding(data []byte) []string {
	start := len(data)
	for n := 0; n < s.context && start > 0; n++ {
		start = bytes.LastIndexByte(data[:start-1], '\n') + 1
	}
	lines := slices.Concat(s.recent, s.following(nil, data[start:]))
	return lines[max(0, len(lines)-s.context):]
}

// excerpt returns a line, or with an ellipsis at each cut the part of it around an offset.
func excerpt(line []byte, offset int) string {
	end := min(len(line), max(offset+maxShown/3, maxShown))
	start, before, after := max(0, end-maxShown), "", ""
	for n := 1; start > 0 && n < utf8.UTFMax && !utf8.RuneStart(line[start]); n++ {
		start++
	}
	for n := 1; end < len(line) && n < utf8.UTFMax && !utf8.RuneStart(line[end]); n++ {
		end--
	}
	if start > 0 {
		before = "…"
	}
	if end < len(line) {
		after = "…"
	}
	return before + strings.ToValidUTF8(string(line[start:end]), "\ufffd") + after
}
