package patch

import (
	"fmt"
	"strconv"
	"strings"
)

// contextLines is how many unchanged lines surround a change.
const contextLines = 3

// hunks writes the edits between two texts, joining those whose context touches.
func (p printer) hunks(before, after []string) {
	for edits := diffLines(before, after); len(edits) > 0; {
		n := 1
		for n < len(edits) && edits[n].Start-edits[n-1].End <= 2*contextLines {
			n++
		}
		p.hunk(before, after, edits[:n])
		edits = edits[n:]
	}
}

func (p printer) hunk(before, after []string, edits []edit) {
	first, last := edits[0], edits[len(edits)-1]
	lead, trail := min(contextLines, first.Start), min(contextLines, len(before)-last.End)
	p.line(cyan, "", fmt.Sprintf("@@ -%s +%s @@",
		lineRange(first.Start-lead, last.End+trail), lineRange(first.ReplStart-lead, last.ReplEnd+trail)))
	next := first.Start - lead
	for _, e := range edits {
		p.content(plain, " ", before[next:e.Start])
		p.content(red, "-", before[e.Start:e.End])
		p.content(green, "+", after[e.ReplStart:e.ReplEnd])
		next = e.End
	}
	p.content(plain, " ", before[next:next+trail])
}

func (p printer) content(color, sign string, lines []string) {
	for _, line := range lines {
		text, complete := strings.CutSuffix(line, "\n")
		p.line(color, sign, text)
		if !complete {
			p.line(plain, "", `\ No newline at end of file`)
		}
	}
}

// lineRange formats lines[start:end]. An empty range names the line before it.
func lineRange(start, end int) string {
	switch end - start {
	case 0:
		return fmt.Sprintf("%d,0", start)
	case 1:
		return strconv.Itoa(start + 1)
	}
	return fmt.Sprintf("%d,%d", start+1, end-start)
}
