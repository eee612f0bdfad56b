package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func TestProgressBarShowsOnlyLongScansAndCleansUp(t *testing.T) {
	for patience, want := range map[time.Duration]string{
		0:         "\r\x1b[Ksaving [######..................] 1/4 files, 1.0 MiB of 4.0 MiB\r\x1b[K",
		time.Hour: "",
	} {
		var out strings.Builder
		bar := &progressBar{out: &out, patience: patience}
		bar.update(&wire.ScanProgress{TotalFiles: 4, TotalBytes: 4 << 20})
		bar.update(&wire.ScanProgress{Files: 1, TotalFiles: 4, Bytes: 1 << 20, TotalBytes: 4 << 20})
		if bar.update(nil); out.String() != want {
			t.Errorf("with patience %v: got %q, want %q", patience, out.String(), want)
		}
	}
}
