package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestTheTableIsReplacedAndEachTargetGetsABar(t *testing.T) {
	const rows = `| **Starts** | | | | | |
| a <b> | 1 ms | git: 40 ms | 0.025 | at most 1/30 | yes |
| c | 3 ms | git: 1 ms | 3.00 | at most 2 | **no** |
| d | 5 MB | | | under 8 MB | yes |
`
	const head = header + "\n| --- | --- | --- | --- | --- | --- |\n"
	dir := t.TempDir()
	report := filepath.Join(dir, "report")
	expect.OK(t, os.WriteFile(report, []byte("A machine.\n\n"+head+rows+"\n- A note.\n"), 0o600))
	expect.OK(t, os.WriteFile(filepath.Join(dir, page), []byte("Before.\n\n"+head+"| old | | | | | |\n\nAfter.\n"), 0o600))
	expect.OK(t, run([]string{dir, report}))

	text, err := os.ReadFile(filepath.Join(dir, page))
	expect.OK(t, err)
	expect.Equal(t, string(text), "Before.\n\n"+head+rows+"\nAfter.\n")

	svg, err := os.ReadFile(filepath.Join(dir, image))
	expect.OK(t, err)
	var chart struct {
		Bars []struct {
			Class string  `xml:"class,attr"`
			X     float64 `xml:"x,attr"`
		} `xml:"rect"`
	}
	expect.OK(t, xml.Unmarshal(svg, &chart))
	if bars := chart.Bars; len(bars) != 2 || bars[0].Class != "met" || bars[1].Class != "missed" || bars[0].X >= at(1.0/30) {
		t.Errorf("the bars are %+v", bars)
	}
}
