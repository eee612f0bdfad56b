package rewind

import (
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// Graft returns a tree that is base, but has what target has at some paths, and the listings that it needs beside theirs.
func Graft(load tree.Loader, base, target *tree.Entry, only policy.Patterns) (top *tree.Entry, listings [][]tree.Entry, err error) {
	m := &merger{Options: Options{Only: only}, plan: new(Plan), load: load, made: map[tree.Digest][]tree.Entry{}}
	top, err = m.merge(".", base, target, base)
	for _, listing := range m.made {
		listings = append(listings, listing)
	}
	return top, listings, err
}
