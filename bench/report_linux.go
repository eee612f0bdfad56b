package main

import (
	"fmt"
	"strings"
	"time"
)

const megabyte = 1_000_000

// report is the table of results, and the notes below it.
type report struct {
	rows  [][]string
	notes []string
}

// noTarget marks a comparison that is only for information.
const noTarget = 0

// compare adds Redoubt's time beside a peer's. The target is the largest ratio
// of the two medians that will do.
func (r *report) compare(work string, ours samples, peer string, theirs samples, target float64) {
	ratio := float64(ours.median()) / float64(theirs.median())
	var goal, met string
	if target != noTarget {
		goal, met = fmt.Sprintf("at most %g", target), verdict(ratio <= target)
		if target < 0.5 {
			goal = fmt.Sprintf("at most 1/%.0f", 1/target)
		}
	}
	r.rows = append(r.rows, []string{work, ours.String(), peer + ": " + theirs.String(), figure(ratio), goal, met})
}

// section begins a group of rows.
func (r *report) section(title string) {
	r.rows = append(r.rows, []string{"**" + title + "**", "", "", "", "", ""})
}

// inform adds a time that has no peer.
func (r *report) inform(work string, ours samples) {
	r.rows = append(r.rows, []string{work, ours.String(), "", "", "", ""})
}

// bound adds a size that must stay under a limit.
func (r *report) bound(work string, bytes, limit int64) {
	r.rows = append(r.rows, []string{work, megabytes(bytes), "", "", fmt.Sprintf("under %d MB", limit/megabyte), verdict(bytes < limit)})
}

func (r *report) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

func (r *report) markdown(machine string) string {
	var b strings.Builder
	b.WriteString(machine + "\n\n| Work | Redoubt | Peer | Ratio | Target | Met |\n| --- | --- | --- | --- | --- | --- |\n")
	for _, row := range r.rows {
		b.WriteString("| " + strings.Join(row, " | ") + " |\n")
	}
	b.WriteString("\n- Times are medians, with the quartiles in brackets. A ratio is Redoubt's time over the peer's.\n")
	for _, note := range r.notes {
		b.WriteString("- " + note + "\n")
	}
	return b.String()
}

func (s samples) String() string {
	unit, name := time.Millisecond, "ms"
	if s.median() >= time.Second {
		unit, name = time.Second, "s"
	}
	at := func(q float64) string { return figure(float64(s.quantile(q)) / float64(unit)) }
	return fmt.Sprintf("%s %s (%s–%s)", at(0.5), name, at(0.25), at(0.75))
}

func verdict(met bool) string {
	if met {
		return "yes"
	}
	return "**no**"
}

func megabytes(bytes int64) string { return figure(float64(bytes)/megabyte) + " MB" }

// figure rounds to about as many digits as a measurement is good for.
func figure(v float64) string {
	switch {
	case v >= 100:
		return fmt.Sprintf("%.0f", v)
	case v >= 10:
		return fmt.Sprintf("%.1f", v)
	case v >= 0.2:
		return fmt.Sprintf("%.2f", v)
	}
	return fmt.Sprintf("%.3f", v)
}
