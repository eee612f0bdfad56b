package patch

import (
	"cmp"
	"compress/zlib"
	"encoding/binary"
	"slices"
	"strconv"
)

const (
	// base85Digits is git's alphabet, which is not that of encoding/ascii85.
	base85Digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
	// lengthLetters[n-1] starts a line that holds n bytes.
	lengthLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
)

// literal writes one half of a binary patch: all of a side, deflated, in base 85.
func (p printer) literal(s Side) error {
	p.line(plain, "literal ", strconv.FormatInt(s.size(), 10))
	lines, level := &literalLines{printer: p}, zlib.DefaultCompression
	if s.Large != nil {
		level = zlib.BestSpeed
	}
	z, _ := zlib.NewWriterLevel(lines, level) // the level is valid
	if err := cmp.Or(s.writeTo(z), z.Close()); err != nil {
		return err
	}
	lines.end()
	p.line(plain, "", "")
	return nil
}

// literalLines cuts what is written to it into the lines of a literal.
type literalLines struct {
	printer
	held []byte
}

func (l *literalLines) Write(data []byte) (int, error) {
	for _, b := range data {
		if l.held = append(l.held, b); len(l.held) == len(lengthLetters) {
			l.end()
		}
	}
	_, err := l.out.Write(nil) // any error so far, lest all of a large file be read for nobody
	return len(data), err
}

func (l *literalLines) end() {
	if n := len(l.held); n > 0 {
		l.line(plain, lengthLetters[n-1:n], base85(l.held))
		l.held = l.held[:0]
	}
}

// base85 writes five digits for every four bytes, padding the last with zeros.
func base85(data []byte) string {
	out := make([]byte, 0, (len(data)+3)/4*5)
	for group := range slices.Chunk(data, 4) {
		var word [4]byte
		copy(word[:], group)
		n := binary.BigEndian.Uint32(word[:])
		var digits [5]byte
		for i := len(digits) - 1; i >= 0; i-- {
			digits[i] = base85Digits[n%85]
			n /= 85
		}
		out = append(out, digits[:]...)
	}
	return string(out)
}
