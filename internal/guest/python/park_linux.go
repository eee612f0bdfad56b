package python

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/guest/shell"
	"github.com/redoubt-sandbox/redoubt/internal/procfs"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const whyBusy = "it was busy"

// image is one session of a state.
type image struct {
	wire.SessionMemory
	// process is nil if the session was Missed, or had no interpreter.
	process *parked

	cells   int
	version string
	lost    bool
	bereft  bool
}

// Park implements wire.Park.
func (s *Sessions) Park(p wire.ParkParams, stream *wire.Stream) (result wire.Parked, err error) {
	if p.ID == "" {
		return result, fault.New(fault.Invalid, "a state needs an id")
	}
	made := &state{ParkParams: p}
	var leisure time.Duration
	if p.Pinned && p.Auto { // a fork is about to need the processes, and both CPUs
		leisure = 2 * moveDelay
	}
	made.images = s.capture(made.covers, leisure, func() { err = stream.Send(wire.Started, nil) })
	if err != nil {
		made.end()
		return result, err
	}
	for _, one := range made.images {
		result.Sessions = append(result.Sessions, one.SessionMemory)
	}
	result.Evicted = s.states.add(made)
	s.states.weighSoon(s)
	return result, nil
}

// capture parks some sessions, side by side. It calls still once none of them
// runs any more of the user's code, and has them settle after leisure. The caller is inside the Gate, or serves the pause.
func (s *Sessions) capture(chosen func(name string) bool, leisure time.Duration, still func()) []*image {
	var images []*image
	var stilled, done sync.WaitGroup
	s.mu.Lock()
	for _, name := range slices.Sorted(maps.Keys(s.byName)) {
		if !chosen(name) {
			continue
		}
		found := s.byName[name]
		one := &image{SessionMemory: wire.SessionMemory{Session: name}, cells: found.cells, version: found.version}
		images = append(images, one)
		select {
		case found.turn <- struct{}{}:
		default:
			one.Missed = whyBusy
			continue
		}
		stilled.Add(1)
		done.Go(func() {
			defer func() { <-found.turn }()
			quiet := sync.OnceFunc(stilled.Done)
			defer quiet()
			if one.lost = found.lost; found.kernel == nil {
				return
			} else if found.kernel.dead() {
				one.lost = true
			} else if err := found.kernel.park(s.jobs, one, quiet); err != nil {
				one.Missed = "it could not be parked: " + err.Error()
			} else {
				k := found.kernel
				time.AfterFunc(leisure, func() { k.settle(&s.jobs.Gate) })
			}
		})
	}
	s.mu.Unlock()
	stilled.Wait()
	still()
	done.Wait()
	return images
}

func (k *kernel) park(jobs *shell.Shell, into *image, quiet func()) (err error) {
	defer k.Excuse()()
	k.shed(true)
	k.childMu.Lock()
	defer k.childMu.Unlock()
	into.process, into.LeftBehind, err = bear(jobs, k.Line(), func(socket int) error { return k.pass(kindPark, k.output.inodes(), socket) }, quiet)
	if err != nil {
		_ = k.channel().Send(kindReap, nil) // if it is dead, the next call will find out
		return err
	}
	into.process.held.Sleep()
	into.bereft = k.bereft || slices.ContainsFunc(into.LeftBehind, func(note string) bool { return strings.HasPrefix(note, "thread") })
	for _, p := range k.Members() {
		if p.PID != k.PID() && len(into.LeftBehind) < 2*maxNotes {
			into.LeftBehind = append(into.LeftBehind, fmt.Sprintf("child process %d (%s)", p.PID, procfs.Name(p.PID)))
		}
	}
	k.child = into.process
	return nil
}

// settle rids the kernel of its parked child, which a cell's os.wait would find.
// That takes a second fork, so it is left until after the pause: by then a
// restore may have ended the kernel, which does as well.
func (k *kernel) settle(gate *shell.Gate) {
	gate.Enter()
	defer gate.Leave()
	k.shed(true)
}

func (k *kernel) shed(move bool) {
	k.childMu.Lock()
	defer k.childMu.Unlock()
	if k.child != nil && move {
		k.child.move()
		_ = k.channel().Send(kindReap, nil) // if it is dead, the next call will find out
	}
	k.child = nil
}
