package rewind

import "github.com/redoubt-sandbox/redoubt/internal/tree"

// Exact returns the steps that turn a copy of one saved tree into a copy of
// another, times and all. The gaps are the paths that differ and that either omitted.
func Exact(load tree.Loader, from, to *tree.Entry) (steps []tree.Step, gaps []tree.Change, err error) {
	changes, gaps, err := load.DiffWithGaps(from, to)
	if err == nil {
		steps, err = order(load, changes, from, to)
	}
	return steps, gaps, err
}
