package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
)

// maxShown bounds the failures that are printed, since one may bring many.
const maxShown = 200

// required are the figures without which a soak has proved nothing.
var required = []string{
	"commands", "file calls", "cells", "jobs", "forks", "stops and starts", "plain runs", "collections", "checkpoints acknowledged",
	"restores", "workspaces compared", "acknowledged events found in the log",
	"gateways killed", "guests killed", "interpreters killed", "errors: no_space",
}

// measured are those that cannot be 0, unless what they are read from has moved or cannot be read.
var measured = []string{
	"descriptors of one guest", "MiB of one guest", "mounts of one guest", "descriptors of one interpreter", "processes", "MiB of all processes",
	"descriptors of the gateway", "MiB of the gateway", "MiB of the disk", "at rest: descriptors of the gateway", "at rest: goroutines of the gateway",
}

type peak struct{ value, limit int64 }

// report gathers the figures and the failures.
type report struct {
	began   time.Time
	verbose bool

	mu       sync.Mutex // guards the rest
	counts   map[string]int
	peaks    map[string]peak
	failures int
}

func (r *report) say(format string, args ...any) {
	fmt.Printf("%7.2fs %s\n", time.Since(r.began).Seconds(), strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (r *report) trace(format string, args ...any) {
	if r.verbose {
		r.say(format, args...)
	}
}

func (r *report) fail(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failures++; r.failures <= maxShown {
		r.say("FAIL "+format, args...)
	}
}

func (r *report) count(figure string) { r.add(figure, 1) }

func (r *report) add(figure string, n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.counts == nil {
		r.counts = map[string]int{}
	}
	r.counts[figure] += n
}

func (r *report) bound(figure string, value, limit int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.peaks == nil {
		r.peaks = map[string]peak{}
	}
	r.peaks[figure] = peak{max(value, r.peaks[figure].value), limit}
}

func (r *report) progress() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.say("%d checkpoints, %d restores, %d failures", r.counts["checkpoints acknowledged"], r.counts["restores"], r.failures)
}

// print follows all else, and returns an error if anything failed.
func (r *report) print() error {
	for _, figure := range required {
		if r.counts[figure] == 0 {
			r.fail("there were no %s: give it more time, or a higher rate", figure)
		}
	}
	for _, figure := range measured {
		if r.peaks[figure].value == 0 {
			r.fail("%s: none could be measured", figure)
		}
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nWhat was done\tCount")
	for _, figure := range slices.Sorted(maps.Keys(r.counts)) {
		fmt.Fprintf(table, "%s\t%d\n", figure, r.counts[figure])
	}
	fmt.Fprintln(table, "\nWhat was used\tMost\tLimit")
	for _, figure := range slices.Sorted(maps.Keys(r.peaks)) {
		p := r.peaks[figure]
		if fmt.Fprintf(table, "%s\t%d\t%d\n", figure, p.value, p.limit); p.value > p.limit {
			r.fail("%s: %d is over the limit of %d", figure, p.value, p.limit)
		}
	}
	if err := table.Flush(); err != nil {
		return err
	} else if r.failures > 0 {
		return fmt.Errorf("%d checks failed", r.failures)
	}
	fmt.Println("\nNothing was lost, and nothing leaked.")
	return nil
}
