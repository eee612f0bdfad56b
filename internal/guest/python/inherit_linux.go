package python

import (
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/guest/shell"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// A live fork's guest asks its parent's for a session with wire.InheritParams, a
// socket and its namespaces. The parent answers with a bequest, and a copy of the
// parked process then greets the fork on that socket, as one of its own would.

// bequest is an image without its process.
type bequest struct {
	wire.SessionMemory
	Coming       bool // a process is on its way
	Cells        int
	Version      string
	Lost, Bereft bool
}

var errNoneComing = errors.New("no process is coming")

// Bequeath serves one live fork, until that ends.
func (s *Sessions) Bequeath(fork *confine.Kin) {
	for {
		data, fds, err := fork.Receive()
		var p wire.InheritParams
		if err != nil {
			return
		}
		answer := func(b bequest) {
			data, _ := json.Marshal(b)
			_ = fork.Send(data) // the next Receive meets any error too
		}
		if err = json.Unmarshal(data, &p); err == nil {
			err = s.send(p, fds, answer)
		}
		if confine.CloseAll(fds); err != nil {
			answer(bequest{SessionMemory: wire.SessionMemory{Session: p.Session, Missed: err.Error()}})
		}
	}
}

// send either answers, or returns an error.
func (s *Sessions) send(p wire.InheritParams, fds []int, answer func(bequest)) error {
	from, err := s.states.find(p.ID)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(from.images, func(one *image) bool { return one.Session == p.Session })
	if i < 0 {
		return errors.New("the checkpoint has no such session")
	}
	one := from.images[i]
	b := bequest{one.SessionMemory, one.process != nil, one.cells, one.version, one.lost, one.bereft}
	if !b.Coming {
		answer(b)
		return nil
	}
	if err := one.process.enter(); err != nil {
		return err
	}
	defer s.jobs.Gate.Leave()
	return one.process.ask(func() error {
		if err := one.process.link.pass(kindEmigrate, nil, fds...); err != nil {
			return explain(err)
		}
		answer(b)
		// The fork hears of any failure from the copy, or by the end of its socket.
		if _, err := one.process.link.notes(); err != nil {
			one.process.end()
		}
		return nil
	})
}

// Heir takes sessions from the sandbox that this one was forked from.
type Heir struct {
	Sessions *Sessions
	Box      *confine.Sandbox

	asking sync.Mutex // held from a request to its answer
}

// Inherit implements wire.Inherit.
func (h *Heir) Inherit(p wire.InheritParams, _ *wire.Stream) (wire.SessionMemory, error) {
	if h.Box.Parent == nil {
		return wire.SessionMemory{}, fault.New(fault.Invalid, "this sandbox is not a live fork")
	}
	door, err := h.Box.OpenDoor()
	if err != nil {
		return wire.SessionMemory{}, err
	}
	defer confine.CloseAll(door)
	jobs := h.Sessions.jobs
	jobs.Gate.Enter()
	defer jobs.Gate.Leave()
	var b bequest
	process, _, err := bear(jobs, new(shell.Line), func(socket int) (err error) {
		if b, err = h.ask(p, append([]int{socket}, door...)); err == nil && !b.Coming {
			err = errNoneComing
		}
		return err
	}, nil)
	if err == nil {
		if err = h.Box.Admit(process.held.PID(), door); err != nil {
			process.end()
		}
	}
	if err != nil && !errors.Is(err, errNoneComing) {
		return wire.SessionMemory{Session: p.Session, Missed: err.Error()}, nil
	}
	if b.Missed == "" {
		h.Sessions.replace(p.Session, nil) // first, as it may hold a lock that the new one takes
	}
	return h.Sessions.install(&image{SessionMemory: b.SessionMemory, process: process, cells: b.Cells, version: b.Version, lost: b.Lost, bereft: b.Bereft}), nil
}

func (h *Heir) ask(p wire.InheritParams, fds []int) (b bequest, err error) {
	h.asking.Lock()
	defer h.asking.Unlock()
	data, _ := json.Marshal(p)
	if err = h.Box.Parent.Send(data, fds...); err == nil {
		data, _, err = h.Box.Parent.Receive()
	}
	if err == nil {
		err = json.Unmarshal(data, &b)
	}
	return b, err
}
