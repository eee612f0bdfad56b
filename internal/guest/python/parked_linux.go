package python

import (
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/guest/shell"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// Another thread can keep an interpreter from answering, or from forking, for ever.
	answerPatience = 5 * time.Second
	forkPatience   = 20 * time.Second
	// moveDelay keeps the work of a move away from the first cell after a restore.
	moveDelay = 50 * time.Millisecond
	maxNotes  = 100
)

// The bytes that come before a frame on a new socket, as in kernel/parking.py.
const (
	markQuiet    = 'q' // from an interpreter that is about to fork, with no frame
	markThreaded = 't' // the same, from one whose other threads may still write files
	markHello    = 'h' // from the copy
)

var errGone = errors.New("its parked process was killed, by a command or for want of memory")

// parked is a copy of an interpreter that only forks.
type parked struct {
	jobs *shell.Shell
	line *shell.Line
	link link

	talking sync.Mutex // held for one request; guards moving
	moving  bool       // a move is due

	mu    sync.Mutex // guards the rest
	held  *shell.Held
	rank  int64
	ended bool
}

// bear has send pass a socket to a process of the line, and returns the copy that
// answers on it, awake, with its notes. If that process is a living interpreter, quiet
// is not nil, and is called if it has no other threads. The caller is inside the Gate, or serves the pause.
func bear(jobs *shell.Shell, line *shell.Line, send func(socket int) error, quiet func()) (*parked, []string, error) {
	link, theirs, err := newLink()
	if err != nil {
		return nil, nil, err
	}
	p := &parked{jobs: jobs, line: line, link: link}
	link.askSenders(1)
	var notes []string
	p.held, err = jobs.Hold(line, func() (pid int, err error) {
		err = send(theirs)
		if _ = unix.Close(theirs); err == nil {
			pid, notes, err = link.greeting(quiet)
		}
		return pid, err
	})
	if err != nil {
		_ = link.socket.Close() // on which a copy that comes too late exits
		return nil, nil, err
	}
	return p, notes, nil
}

func (l link) greeting(quiet func()) (pid int, notes []string, err error) {
	var mark byte
	if quiet != nil {
		if mark, _, err = l.signed(answerPatience); mark == markQuiet {
			quiet()
		} else if err == nil && mark != markThreaded {
			err = errGarbled
		}
	}
	if err == nil {
		mark, pid, err = l.signed(forkPatience)
	}
	if err == nil && mark != markHello {
		err = errGarbled
	}
	if err == nil {
		notes, err = l.notes()
	}
	return pid, notes, explain(err)
}

// notes reads a reply whose text is one note a line, or else why there is none.
func (l link) notes() (notes []string, err error) {
	_ = l.socket.SetReadDeadline(time.Now().Add(forkPatience))
	defer l.socket.SetReadDeadline(time.Time{}) //nolint:errcheck // it fails only if closed
	kind, data, err := receive(l.channel())
	switch {
	case err != nil:
		return nil, explain(err)
	case len(data) > maxFailure || kind != wire.Result && kind != wire.Failure:
		return nil, errGarbled
	case kind == wire.Failure:
		return nil, errors.New(string(data))
	}
	notes = strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' })
	return notes[:min(len(notes), maxNotes)], nil
}

func explain(err error) error {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errors.New("it did not answer in time: a thread may be holding it up")
	case errors.Is(err, io.EOF), errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET):
		return errors.New("it ended without an answer")
	}
	return err
}

func (p *parked) process() *shell.Held {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.held
}

// gone waits for a move, in which one process ends and another takes its place.
func (p *parked) gone() bool {
	if !closed(p.process().Gone()) {
		return false
	}
	p.talking.Lock()
	defer p.talking.Unlock()
	return closed(p.process().Gone())
}

// enter enters the Gate, unless the process is killed first. A sandbox that closes
// stays paused for good, and its forks may still be asking for what it had parked.
func (p *parked) enter() error {
	for !p.jobs.Gate.EnterUnless(p.process().Gone()) {
		if p.gone() {
			return errGone
		}
	}
	return nil
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// expend is Held.Expend, and lasts through moves.
func (p *parked) expend(rank int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rank = rank
	p.held.Expend(rank)
}

// ask runs a request that makes it fork. The caller is inside the Gate, or serves the pause.
func (p *parked) ask(request func() error) error {
	p.talking.Lock()
	defer p.talking.Unlock()
	held := p.process()
	held.Wake()
	defer held.Sleep()
	if !p.moving {
		p.moving = true
		time.AfterFunc(moveDelay, func() {
			p.jobs.Gate.Enter()
			defer p.jobs.Gate.Leave()
			p.move()
		})
	}
	err := request()
	if err != nil {
		select {
		case <-held.Gone():
			return errGone
		case <-time.After(moveDelay):
		}
	}
	return err
}

// fork returns a copy that is awake. The caller is inside the Gate, or serves the pause.
func (p *parked) fork() (child *parked, err error) {
	err = p.ask(func() (err error) {
		child, _, err = bear(p.jobs, p.line, func(socket int) error { return p.link.pass(kindFork, nil, socket) }, nil)
		return err
	})
	return child, err
}

// move replaces the process with a fork of it. So it leaves its parent, and its
// children leave it: all become the guest's. Two forks in a row would do the same,
// but somebody would wait for both. The caller is inside the Gate, or serves the pause.
func (p *parked) move() {
	p.talking.Lock()
	defer p.talking.Unlock()
	p.moving = false
	old := p.process()
	old.Wake()
	held, err := p.jobs.Hold(p.line, func() (pid int, err error) {
		if err = p.link.channel().Send(kindMove, nil); err == nil {
			pid, _, err = p.link.greeting(nil)
		}
		return pid, err
	})
	// Also if it could not fork: it must not stay anybody's parent or child.
	if old.Kill(); err != nil {
		return
	}
	held.Sleep()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held = held; p.ended {
		held.Kill()
	}
	held.Expend(p.rank)
}

func (p *parked) end() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ended = true
	p.held.Kill()
	_ = p.link.socket.Close()
}

// wake makes it a kernel, once the files that it will reopen are in place. It is
// not to be used as parked again, whatever the outcome.
func (p *parked) wake(background *backlog) (k *kernel, notes []string, err error) {
	output, theirs, err := newOutput(background)
	if err == nil {
		defer confine.CloseAll(theirs[:])
		p.link.askSenders(0)
		p.held.Wake()
		err = explain(p.link.pass(kindWake, nil, theirs[:]...))
	}
	if err == nil {
		notes, err = p.link.notes()
	}
	k = &kernel{link: p.link, output: output}
	if err == nil {
		k.Process, err = p.held.Adopt()
	}
	if err != nil {
		p.end()
		return nil, nil, err
	}
	go k.hangUpAtExit()
	return k, notes, nil
}
