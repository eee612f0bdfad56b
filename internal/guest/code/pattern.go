package code

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

const (
	maxQuery        = 8 << 10
	maxInstructions = 50_000
	// With more needles than this, the automaton alone is as quick.
	maxNeedles = 8
	// caseBit tells ASCII's lower case from its upper.
	caseBit = 0x20
)

// pattern is a compiled query.
type pattern struct {
	program *syntax.Prog
	// needles, if there are any, are texts of which each match contains one.
	needles []needle
}

func compile(query string, regex, caseSensitive bool) (*pattern, error) {
	if query == "" || len(query) > maxQuery {
		return nil, fault.New(fault.Invalid, "the query has %d bytes", len(query)).WithHint("give from 1 to %d", maxQuery)
	}
	flags := syntax.Literal
	if regex {
		flags = syntax.Perl
	}
	if !caseSensitive {
		flags |= syntax.FoldCase
	}
	var p pattern
	re, err := syntax.Parse(query, flags)
	if err == nil {
		p.program, err = syntax.Compile(re.Simplify())
	}
	switch {
	case err != nil:
		return nil, fault.New(fault.Invalid, "%.200s", err).
			WithHint("the syntax is RE2's, which has no look-around or back-references; to find the text as it is, leave regex off")
	case len(p.program.Inst) > maxInstructions:
		return nil, fault.New(fault.TooLarge, "the regular expression is too large").WithHint("repeat less of it")
	case spansLines(re):
		return nil, fault.New(fault.Invalid, "the query has a line break, and a match lies within one line").WithHint("search for one of the lines, with context")
	}
	p.needles = required(re)
	return &p, nil
}

func spansLines(re *syntax.Regexp) bool {
	return re.Op == syntax.OpLiteral && slices.Contains(re.Rune, '\n') || slices.ContainsFunc(re.Sub, spansLines)
}

// required returns needles of which each match contains one, or nil if it knows of none.
func required(re *syntax.Regexp) (best []needle) {
	consider := func(set []needle) {
		if worth(set) > worth(best) {
			best = set
		}
	}
	switch re.Op {
	case syntax.OpLiteral:
		fold := re.Flags&syntax.FoldCase != 0
		// Beyond ASCII the cases of a letter have little in common, and U+FFFD also matches stray bytes.
		for run := range strings.FieldsFuncSeq(string(re.Rune), func(r rune) bool {
			return r == utf8.RuneError || fold && r >= utf8.RuneSelf && unicode.SimpleFold(r) != r
		}) {
			consider([]needle{newNeedle(run, fold)})
		}
	case syntax.OpRepeat, syntax.OpPlus, syntax.OpCapture, syntax.OpConcat:
		for _, sub := range re.Sub {
			if re.Op != syntax.OpRepeat || re.Min > 0 {
				consider(required(sub))
			}
		}
	case syntax.OpAlternate:
		for _, sub := range re.Sub {
			set := required(sub)
			if best = append(best, set...); set == nil || len(best) > maxNeedles {
				return nil
			}
		}
	}
	return best
}

// worth ranks a set by its shortest needle, and then by how few it has.
func worth(set []needle) int {
	if set == nil {
		return 0
	}
	shortest := slices.MinFunc(set, func(a, b needle) int { return len(a.text) - len(b.text) })
	return len(shortest.text)*(maxNeedles+1) - len(set)
}

// needle is a text to look for, eight positions at a time, by its two rarest bytes.
type needle struct {
	text []byte
	// mask is set in every byte before it is compared. That equates more than letters, which costs only a second look.
	mask byte
	rare [2]int
}

func newNeedle(text string, fold bool) needle {
	const commonest = " etrnaiosl\tcdu_p(m)f.,hg\"=b:v/ywk-x0'1;{}"
	n := needle{text: []byte(text)}
	if fold {
		n.mask = caseBit
	}
	order := make([]int, len(text))
	for i := range n.text {
		n.text[i] |= n.mask
		order[i] = i
	}
	rarity := func(i int) int { return int(uint8(strings.IndexByte(commonest, n.text[i]))) } // 255 if it is not there
	slices.SortStableFunc(order, func(a, b int) int { return rarity(b) - rarity(a) })
	n.rare = [2]int{order[0], order[min(1, len(order)-1)]}
	return n
}

// index returns the first offset, at or after from, at which the needle may be, or else the length of data.
func (n *needle) index(data []byte, from int) int {
	const ones, tops = 0x0101010101010101, 0x8080808080808080
	last := len(data) - len(n.text)
	if from > last {
		return len(data)
	}
	mask, first, second := ones*uint64(n.mask), ones*uint64(n.text[n.rare[0]]), ones*uint64(n.text[n.rare[1]])
	a, b := data[n.rare[0]:][:last+1], data[n.rare[1]:][:last+1]
	for ; from+8 <= len(a); from += 8 {
		differ := ((binary.LittleEndian.Uint64(a[from:from+8]) | mask) ^ first) | ((binary.LittleEndian.Uint64(b[from:from+8]) | mask) ^ second)
		for zeros := (differ - ones) &^ differ & tops; zeros != 0; zeros &= zeros - 1 {
			if at := from + bits.TrailingZeros64(zeros)/8; n.isAt(data[at:]) {
				return at
			}
		}
	}
	for ; from <= last; from++ {
		if n.isAt(data[from:]) {
			return from
		}
	}
	return len(data)
}

func (n *needle) isAt(data []byte) bool {
	for i, b := range n.text {
		if data[i]|n.mask != b {
			return false
		}
	}
	return true
}

// canMiss reports whether data has a form of K or S from beyond ASCII, which matches where the needle does not.
func (n *needle) canMiss(data []byte) bool {
	return n.mask != 0 && (slices.Contains(n.text, 'k') && bytes.Contains(data, []byte("\u212a")) ||
		slices.Contains(n.text, 's') && bytes.Contains(data, []byte("\u017f")))
}

// sieve skips what cannot match in a text.
type sieve struct {
	data    []byte
	needles []needle
	next    [maxNeedles]int // where each was last found
}

func (p *pattern) sieve(data []byte) sieve {
	s := sieve{data: data, needles: p.needles}
	for i := range p.needles {
		if s.next[i] = -1; p.needles[i].canMiss(data) {
			s.needles = nil
		}
	}
	return s
}

// line returns the start of the first line that may match, or else the text's length. A line starts at from.
func (s *sieve) line(from int) int {
	if s.needles == nil {
		return from
	}
	first := len(s.data)
	for i := range s.needles {
		if s.next[i] < from {
			s.next[i] = s.needles[i].index(s.data, from)
		}
		first = min(first, s.next[i])
	}
	if first == len(s.data) {
		return first
	}
	return from + bytes.LastIndexByte(s.data[from:first], '\n') + 1
}
