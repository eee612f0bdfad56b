package capture

// Log keeps the end of a stream, for readers who each know their offset in it.
type Log struct {
	limit int
	ring  []byte // once it is full, the byte at offset n is at n % limit
	size  int64
}

// NewLog returns a log that keeps the last limit bytes.
func NewLog(limit int) *Log { return &Log{limit: max(limit, 0)} }

// Write implements io.Writer, and never fails.
func (l *Log) Write(data []byte) (int, error) {
	n := min(len(data), l.limit-len(l.ring))
	l.ring = append(l.ring, data[:n]...)
	l.size += int64(len(data))
	rest := data[max(n, len(data)-l.limit):]
	for len(rest) > 0 {
		rest = rest[copy(l.ring[(l.size-int64(len(rest)))%int64(l.limit):], rest):]
	}
	return len(data), nil
}

// Size returns how many bytes were written.
func (l *Log) Size() int64 { return l.size }

func (l *Log) start() int64 { return l.size - int64(len(l.ring)) }

// from returns a copy of all from an offset that is still kept.
func (l *Log) from(offset int64) []byte {
	data := make([]byte, l.size-offset)
	if len(data) > 0 {
		copy(data[copy(data, l.ring[offset%int64(l.limit):]):], l.ring)
	}
	return data
}

// Read returns what is kept from offset on, the offset to go on from, and how
// many bytes after offset are no longer kept. While more may come, it holds
// back a character that is not yet whole.
func (l *Log) Read(offset int64, more bool) (data []byte, next, dropped int64) {
	offset = min(max(offset, 0), l.size)
	start := max(offset, l.start())
	if data = l.from(start); start > offset {
		n := torn(data)
		data, start = data[n:], start+int64(n)
	}
	if more {
		data = data[:Whole(data)]
	}
	return data, start + int64(len(data)), start - offset
}
