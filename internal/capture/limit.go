package capture

import "io"

// Limit returns a writer that passes on so many bytes, and then fails with io.ErrShortWrite.
func Limit(to io.Writer, limit int) io.Writer { return &boundedWriter{to, limit} }

type boundedWriter struct {
	to   io.Writer
	left int
}

func (w *boundedWriter) Write(data []byte) (int, error) {
	n, err := w.to.Write(data[:min(len(data), w.left)])
	if w.left -= n; err == nil && n < len(data) {
		err = io.ErrShortWrite
	}
	return n, err
}
