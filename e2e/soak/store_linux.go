package main

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"
)

// collect drops the checkpoints that have been proved, and frees their space. It kills one gc in four.
func (s *soak) collect(working context.Context) {
	r := s.random(3 << 32)
	var spent []string
	for took := time.Duration(0); pause(working, r, min(30*time.Second, s.length/6)); {
		began, limit := time.Now(), patience
		if doomed, when := r.IntN(4) == 0, r.Float64(); doomed {
			limit = time.Duration(when * float64(took))
		}
		spent = append(spent, s.ledger.takeSpent()...)
		switch o := s.gc(limit, &spent); {
		case o.ok:
			spent, took = nil, o.took
			s.report.count("collections")
		case o.killed && limit < patience:
			s.report.count("command lines killed")
		case saysFull(o.stderr) && s.disk.full.since(began):
			s.report.count("errors: of the command line")
		default:
			s.report.fail("redoubt gc: no fault explains this: %s", o.stderr)
		}
	}
}

// gc strikes from drop what has gone already, with its sandbox or by a gc that was cut off.
func (s *soak) gc(limit time.Duration, drop *[]string, flags ...string) outcome {
	for {
		args := append([]string{"gc", "--all"}, flags...)
		for _, id := range *drop {
			args = append(args, "--drop", id)
		}
		o := s.redoubt(".", limit, args...)
		gone := slices.IndexFunc(*drop, func(id string) bool {
			return strings.Contains(o.stderr, "no checkpoint") && strings.Contains(o.stderr, id)
		})
		if o.ok || gone < 0 {
			return o
		}
		*drop = slices.Delete(*drop, gone, gone+1)
	}
}

func (s *soak) fsck() {
	if o := s.redoubt(".", patience, "fsck"); !o.ok {
		s.report.fail("redoubt fsck: %s%s", o.stdout, o.stderr)
	} else {
		s.report.count("passes of fsck")
	}
}

// checkStore checks it as the work left it, and then empties it.
func (s *soak) checkStore() {
	s.fsck()
	for _, slot := range s.slots {
		// This finishes what a killed command left open, and ends each history with an empty folder.
		if err := os.RemoveAll(slot.folder()); err != nil || os.Mkdir(slot.folder(), 0o700) != nil {
			s.report.fail("empty %s: %v", slot.folder(), err)
		} else if o := s.redoubt(slot.folder(), patience, "run", "--", "true"); !o.ok {
			s.report.fail("a last run in %s: %s", slot.name, o.stderr)
		}
	}
	asked := s.readLog().asked
	if o := s.gc(patience, &asked, "--keep", "0"); !o.ok {
		s.report.fail("redoubt gc, at the end: %s", o.stderr)
	}
	s.fsck()
}
