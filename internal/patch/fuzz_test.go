package patch

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
)

// applyHunks is as strict as git: each line of context, and each number in a heading, must be right.
func applyHunks(t *testing.T, before, patch string) string {
	old, at := slices.Collect(strings.Lines(before)), 0
	var made []string
	span := func(text string) (start, count int) {
		if _, err := fmt.Sscanf(text[1:], "%d,%d", &start, &count); err != nil {
			count = 1
		}
		return start - min(count, 1), count
	}
	for _, hunk := range strings.Split(patch, "\n@@ ")[1:] {
		heading, body, _ := strings.Cut(strings.TrimSuffix(hunk, "\n")+"\n", "\n")
		from, oldLines := span(strings.Fields(heading)[0])
		to, newLines := span(strings.Fields(heading)[1])
		made, at = append(made, old[at:from]...), from
		expect.Equal(t, len(made), to)
		lines := slices.Collect(strings.Lines(body))
		for i, line := range lines {
			if i+1 < len(lines) && lines[i+1][0] == '\\' {
				line = strings.TrimSuffix(line, "\n")
			}
			if line[0] == ' ' || line[0] == '-' {
				expect.Equal(t, line[1:], old[at])
				at++
			}
			if line[0] == ' ' || line[0] == '+' {
				made = append(made, line[1:])
			}
		}
		expect.Equal(t, [2]int{at - from, len(made) - to}, [2]int{oldLines, newLines})
	}
	return strings.Join(append(made, old[at:]...), "")
}

func FuzzWrite(f *testing.F) {
	f.Add("a", "1\n2\n3\n4\n5\n6\n7\n8\n9\nx", "0\n2\n3\n4\n5\n6\n7\n8\n9\n@@ y\r\n")
	f.Add("\x1b\"\n", "", "\\")
	f.Fuzz(func(t *testing.T, name, before, after string) {
		if quoted := Quote(name); quoted != name {
			expect.Equal(t, expect.Value(strconv.Unquote(quoted)), name)
		}
		file := File{Path: name, Old: text(before), New: text(after)}
		var plain, shown strings.Builder
		expect.OK(t, Write(&shown, file, Options{Escape: true}))
		expect.Equal(t, printable.Text(shown.String()), shown.String())
		if expect.OK(t, Write(&plain, file, Options{})); !file.binary() {
			expect.Equal(t, applyHunks(t, before, plain.String()), after)
		}
	})
}
