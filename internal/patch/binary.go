package patch

import (
	"bytes"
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

// literal writes one half of a binary patch: all of data, deflated, in base 85.
func (p printer) literal(data []byte) {
	var deflated bytes.Buffer
	z := zlib.NewWriter(&deflated)
	_, _ = z.Write(data) // a bytes.Buffer does not fail
	_ = z.Close()

	p.line(plain, "literal ", strconv.Itoa(len(data)))
	for chunk := range slices.Chunk(deflated.Bytes(), len(lengthLetters)) {
		p.line(plain, lengthLetters[len(chunk)-1:len(chunk)], base85(chunk))
	}
	p.line(plain, "", "")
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
