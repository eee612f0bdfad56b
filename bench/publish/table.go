package main

import (
	"strconv"
	"strings"
)

// header is the same in every benchmark's report.
const header = "| Work | Redoubt | Peer | Ratio | Target | Met |"

// row is one of the table's. A heading has only its work.
type row struct{ work, ours, peer, ratio, target, met string }

func parseTable(text string) (rows []row) {
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		cells := strings.Split(line, "|")
		if len(cells) != 8 || line == header || strings.HasPrefix(line, "| ---") {
			continue
		}
		cell := func(i int) string { return strings.TrimSpace(cells[i]) }
		rows = append(rows, row{cell(1), cell(2), cell(3), cell(4), cell(5), cell(6)})
	}
	return rows
}

func formatTable(rows []row) string {
	var b strings.Builder
	b.WriteString(header + "\n" + strings.Repeat("| --- ", 6) + "|\n")
	for _, r := range rows {
		line := "| " + strings.Join([]string{r.work, r.ours, r.peer, r.ratio, r.target, r.met}, " | ") + " |\n"
		b.WriteString(strings.Join(strings.Fields(line), " ") + "\n")
	}
	return b.String()
}

// comparison returns the ratio and the target of a row that has both.
func (r row) comparison() (ratio, target float64, ok bool) {
	most, ok := strings.CutPrefix(r.target, "at most ")
	most, inverse := strings.CutPrefix(most, "1/")
	ratio, ratioErr := strconv.ParseFloat(r.ratio, 64)
	target, targetErr := strconv.ParseFloat(most, 64)
	if inverse {
		target = 1 / target
	}
	return ratio, target, ok && ratioErr == nil && targetErr == nil && ratio > 0
}

// peerName is the peer without its figure, which follows a colon.
func (r row) peerName() string {
	name, _, _ := strings.Cut(r.peer, ":")
	return name
}
