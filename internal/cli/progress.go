package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// progressBar shows a scan that takes long enough to be wondered about.
type progressBar struct {
	out      io.Writer
	patience time.Duration

	started time.Time
	shown   bool
}

// showProgress returns what follows scans for the user, or nil if nobody is watching.
func showProgress() func(*wire.ScanProgress) {
	if os.Getenv("TERM") == "dumb" || !isTerminal(os.Stderr) {
		return nil
	}
	return (&progressBar{out: os.Stderr, patience: 300 * time.Millisecond}).update
}

func (b *progressBar) update(p *wire.ScanProgress) {
	const width, eraseLine = 24, "\r\x1b[K"
	switch {
	case p == nil:
		if b.shown {
			fmt.Fprint(b.out, eraseLine)
		}
		b.started, b.shown = time.Time{}, false
	case b.started.IsZero():
		b.started = time.Now()
	case time.Since(b.started) >= b.patience && p.TotalBytes > 0:
		done := min(max(int(width*float64(p.Bytes)/float64(p.TotalBytes)), 0), width)
		fmt.Fprintf(b.out, "%ssaving [%s%s] %d/%d files, %s of %s", eraseLine,
			strings.Repeat("#", done), strings.Repeat(".", width-done), p.Files, p.TotalFiles, size(p.Bytes), size(p.TotalBytes))
		b.shown = true
	}
}
