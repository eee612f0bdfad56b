package patch

import (
	"bytes"
	"slices"
	"sort"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"
)

// edit replaces before[Start:End] with after[ReplStart:ReplEnd].
type edit = lcs.Diff

// searchLimit is the number of changed lines up to which lcs finds the
// shortest diff.
const searchLimit = 100

// splitLines keeps the newlines, so that a last line without one differs from
// the same line with one.
func splitLines(data []byte) []string {
	lines := make([]string, 0, bytes.Count(data, []byte("\n"))+1)
	return slices.AppendSeq(lines, strings.Lines(string(data)))
}

// diffLines returns, in order, edits that turn before into after.
//
// Past its search limit lcs calls everything between the first and the last
// few changes replaced. That bounds its time, but would bury sixty one-line
// changes in a rewrite of the file. So such texts are cut at the lines that
// both have exactly once, and the pieces are compared on their own.
func diffLines(before, after []string) []edit {
	whole := appendEdits(nil, before, after, match{}, match{len(before), len(after)})
	if changedLines(whole) <= searchLimit || len(before) == 0 || len(after) == 0 {
		return whole
	}
	anchors := longestOrdered(uniqueMatches(before, after))
	if len(anchors) == 0 {
		return whole
	}
	var pieces []edit
	var from match
	for _, to := range append(anchors, match{len(before), len(after)}) {
		pieces = appendEdits(pieces, before, after, from, to)
		from = match{to.before + 1, to.after + 1}
	}
	if changedLines(pieces) < changedLines(whole) {
		return pieces
	}
	return whole
}

// match is a position in both texts.
type match struct{ before, after int }

// appendEdits compares the lines between two positions.
func appendEdits(edits []edit, before, after []string, from, to match) []edit {
	a, b := before[from.before:to.before], after[from.after:to.after]
	switch {
	case slices.Equal(a, b):
		return edits
	case len(a) == 0 || len(b) == 0:
		return append(edits, edit{Start: from.before, End: to.before, ReplStart: from.after, ReplEnd: to.after})
	}
	for _, e := range lcs.DiffLines(a, b) {
		edits = append(edits, edit{
			Start: from.before + e.Start, End: from.before + e.End,
			ReplStart: from.after + e.ReplStart, ReplEnd: from.after + e.ReplEnd,
		})
	}
	return edits
}

func changedLines(edits []edit) (n int) {
	for _, e := range edits {
		n += e.End - e.Start + e.ReplEnd - e.ReplStart
	}
	return n
}

// uniqueMatches returns the lines that each text has once, in the order of before.
func uniqueMatches(before, after []string) []match {
	const absent, repeated = -1, -2
	first := make(map[string]int) // where a line first stands in before
	partner := make([]int, len(before))
	for i, line := range before {
		partner[i] = absent
		if earlier, ok := first[line]; ok {
			partner[earlier] = repeated
		} else {
			first[line] = i
		}
	}
	for j, line := range after {
		if i, ok := first[line]; ok && partner[i] == absent {
			partner[i] = j
		} else if ok {
			partner[i] = repeated
		}
	}
	var matches []match
	for i, j := range partner {
		if j >= 0 {
			matches = append(matches, match{i, j})
		}
	}
	return matches
}

// longestOrdered returns the most matches that are in order in after as well,
// by patience sorting.
func longestOrdered(matches []match) []match {
	var ends []int // ends[n] is the lowest match that ends a chain of n+1
	previous := make([]int, len(matches))
	for i, m := range matches {
		n := sort.Search(len(ends), func(n int) bool { return matches[ends[n]].after > m.after })
		if n > 0 {
			previous[i] = ends[n-1]
		}
		if n == len(ends) {
			ends = append(ends, i)
		}
		ends[n] = i
	}
	if len(ends) == 0 {
		return nil
	}
	chain := make([]match, len(ends))
	for n, i := len(ends)-1, ends[len(ends)-1]; n >= 0; n, i = n-1, previous[i] {
		chain[n] = matches[i]
	}
	return chain
}
