package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redoubt-sandbox/redoubt"
)

// slot is one worker. It has one sandbox after another, and at times a fork of that, and does one thing at a time.
type slot struct {
	*soak
	name  string
	rand  *rand.Rand
	marks int

	busy                           atomic.Bool
	guestKilled, interpreterKilled fault
}

func (s *slot) folder() string { return s.disk.path("work", s.name) }

// badge is a folder that its sandboxes are granted, so that a process's mounts tell whose it is.
func (s *slot) badge() string { return s.disk.path("badges", s.name) }

// mark returns a word that nothing else has, by which to find an action in the log.
func (s *slot) mark() string {
	s.marks++
	return fmt.Sprintf("%s-%06d", s.name, s.marks)
}

var markPattern = regexp.MustCompile(`s\d{3}-\d{6}`)

func (s *slot) rest(working context.Context) bool {
	return pause(working, s.rand, time.Duration(float64(len(s.slots))/s.rate*float64(time.Second)))
}

func (s *slot) work(working context.Context) {
	var own, fork *box
	inFolder := files{}
	retire := func(b *box) *box {
		if b != nil {
			if b.retire(); b.kind == folderBox {
				inFolder = b.files
			}
		}
		return nil
	}
	for s.rest(working) {
		switch n := s.rand.IntN(200); {
		case own == nil:
			own = s.create(inFolder)
		case n == 0:
			own = retire(own) // its fork lives on
		case n < 6 && fork == nil:
			fork = own.fork()
		case n < 12 && fork != nil:
			fork = retire(fork)
		case n < 100 && fork != nil:
			fork.act()
		default:
			own.act()
		}
	}
	retire(fork)
	retire(own)
}

var fullPattern = regexp.MustCompile(`(?i)disk.* is full|no space left|free on the disk`)

func saysFull(text string) bool { return fullPattern.MatchString(text) }

// errExcused is the failure of a command or a cell that a fault explains.
var errExcused = errors.New("it met a fault")

// excuse reports an error, unless it is clear and a fault explains it. The sandbox was last seen to run at alive.
func (s *slot) excuse(what string, err error, began, alive time.Time) (excused bool) {
	e, _ := errors.AsType[*redoubt.Error](err)
	switch {
	case errors.Is(err, errExcused):
		return true
	case e == nil:
	case e.Code == redoubt.ErrUnreachable, e.Code == redoubt.ErrCancelled:
		excused = s.gateway.down.since(began)
	case e.Code == redoubt.ErrNoSpace:
		excused = s.disk.full.since(began) && saysFull(e.Message)
	case e.Code == redoubt.ErrNotRunnable:
		excused = s.interpreterKilled.since(began) && strings.Contains(e.Message, "SIGKILL")
	case e.Code == redoubt.ErrClosed:
		excused = s.guestKilled.since(alive) || s.gateway.down.since(began)
	}
	switch {
	case !excused && e != nil:
		s.report.fail("%s: no fault explains this error (%s): %v", what, e.Code, err)
	case !excused:
		s.report.fail("%s: %v", what, err)
	case e.Hint == "" && e.Code != redoubt.ErrCancelled:
		s.report.fail("%s: this error (%s) names no way out: %v", what, e.Code, err)
	default:
		s.report.count("errors: " + string(e.Code))
		s.report.trace("%s: %s: %v", what, e.Code, err)
	}
	return excused
}

// persist repeats what fails for a fault's sake. It gives up soon on any other failure.
func (s *slot) persist(what string, try func() (done, excused bool)) bool {
	for began, unexplained := time.Now(), 0; time.Since(began) < patience && unexplained < 3; time.Sleep(time.Second) {
		if done, excused := try(); done {
			return true
		} else if !excused {
			unexplained++
		}
	}
	s.report.fail("%s: the work does not resume", what)
	return false
}
