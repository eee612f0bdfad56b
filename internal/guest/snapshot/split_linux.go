package snapshot

import (
	"bytes"
	"slices"

	"github.com/restic/chunker"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// These decide where files are cut. Changing one makes large files look
// modified against every earlier checkpoint.
const (
	polynomial = chunker.Pol(0x3DA3358B4DC173) // irreducible, of degree 53
	minChunk   = 512 << 10
	cutBits    = 19       // a cut comes 512 KiB past minChunk on average
	blockSize  = 64 << 10 // the unit in which zeros are left out
)

// splitter cuts files into extents. The cuts depend on the bytes alone, not on
// which of the zeros are holes on disk.
type splitter struct {
	buf     []byte // the chunk in the making
	cutter  chunker.BaseChunker
	extents []tree.Extent
	store   func(chunk []byte) (tree.Digest, error)
}

// split returns the extents of a file's first size bytes, and hands each chunk
// to store, which must not keep it.
func (s *splitter) split(fd int, size int64, store func([]byte) (tree.Digest, error)) ([]tree.Extent, error) {
	s.buf, s.extents, s.store = s.buf[:0], nil, store
	var err error
	if size <= minChunk {
		s.buf, err = readAt(fd, slices.Grow(s.buf, int(size))[:size], 0)
	} else {
		err = s.readBlocks(fd, size)
	}
	if err == nil {
		err = s.emit(len(s.buf))
	}
	return s.extents, err
}

func (s *splitter) readBlocks(fd int, size int64) error {
	s.buf = slices.Grow(s.buf, tree.MaxChunk+blockSize)
	for offset := int64(0); offset < size; {
		held := len(s.buf)
		block, err := readAt(fd, s.buf[held:held+int(min(blockSize, size-offset))], offset)
		if err != nil || len(block) == 0 {
			return err
		}
		next := offset + int64(len(block))
		if isZero(block) {
			if data := skipHole(fd, next, size); data == size {
				next = size
			} else {
				next = max(next, data-data%blockSize)
			}
			err = s.addZeros(next - offset)
		} else {
			err = s.addData(block)
		}
		if err != nil {
			return err
		}
		offset = next
	}
	return nil
}

// addData takes in the block that was read to just past the end of buf.
func (s *splitter) addData(block []byte) error {
	held := len(s.buf)
	if held == 0 {
		s.cutter.Reset(polynomial, chunker.WithBaseBoundaries(minChunk, tree.MaxChunk), chunker.WithBaseAverageBits(cutBits))
	}
	s.buf = s.buf[:held+len(block)]
	cut := s.cutter.NextSplitPoint(block)
	if cut < 0 {
		return nil
	}
	err := s.emit(held + cut)
	s.cutter.NextSplitPoint(s.buf) // what is left of a block is too short to hold a cut
	return err
}

func (s *splitter) addZeros(size int64) error {
	if err := s.emit(len(s.buf)); err != nil {
		return err
	}
	if last := len(s.extents) - 1; last >= 0 && s.extents[last].Digest.IsZero() {
		s.extents[last].Size += size
	} else {
		s.extents = append(s.extents, tree.Extent{Size: size})
	}
	return nil
}

// emit makes a chunk of the first n bytes of buf.
func (s *splitter) emit(n int) error {
	if n == 0 {
		return nil
	}
	digest, err := s.store(s.buf[:n])
	s.extents = append(s.extents, tree.Extent{Digest: digest, Size: int64(n)})
	s.buf = s.buf[:copy(s.buf, s.buf[n:])]
	return err
}

// isZero reports whether the first byte is zero and each equals the next.
func isZero(data []byte) bool {
	return len(data) == 0 || data[0] == 0 && bytes.Equal(data[1:], data[:len(data)-1])
}
