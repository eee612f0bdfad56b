package python

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/procfs"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Bounds on what is parked. The newest state stays, whatever it takes.
const (
	maxStates     = 64
	maxParked     = 256 // processes, and no more than a quarter of the sandbox's limit
	memoryDivisor = 4   // they take at most this part of the machine's memory
	sparedAuto    = 4   // the newest automatic states are as dear as any
	maxEvicted    = 1024
	weighDelay    = time.Second
)

// state is some sessions at one instant. Only Pinned changes, under states.mu.
type state struct {
	wire.ParkParams
	images []*image
}

func (s *state) covers(session string) bool {
	return len(s.Sessions) == 0 || slices.Contains(s.Sessions, session)
}

func (s *state) processes() (all []*parked) {
	for _, one := range s.images {
		if one.process != nil {
			all = append(all, one.process)
		}
	}
	return all
}

func (s *state) end() {
	for _, p := range s.processes() {
		p.end()
	}
}

// states is a sandbox's states. The zero value has none.
type states struct {
	weighing sync.Mutex

	mu       sync.Mutex // guards the rest
	all      []*state   // the one that was used longest ago first
	made     int64
	evicted  []wire.Loss
	untold   int // how many of the last evicted no Park has reported
	weighDue bool
}

// add returns the states that went unasked since it last did.
func (t *states) add(made *state) []wire.Loss {
	t.drop(made.ID)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sweep()
	t.all = append(t.all, made)
	if !made.Pinned {
		t.admit(made)
	}
	untold := slices.Clone(t.evicted[len(t.evicted)-t.untold:])
	t.untold = 0
	return untold
}

// admit counts the newest state, and evicts those that it leaves no room for.
func (t *states) admit(made *state) {
	t.made++
	for _, p := range made.processes() {
		p.expend(t.made)
	}
	most := maxParked
	if made.ProcessLimit > 0 {
		most = min(most, made.ProcessLimit/4)
	}
	t.bound(maxStates, "only %d checkpoints keep theirs", func(processes int) int { return min(1, processes) })
	t.bound(most, "at most %d processes are parked", func(processes int) int { return processes })
	// States without a process cost next to nothing, but not nothing.
	if len(t.all) > maxEvicted {
		oldest := slices.IndexFunc(t.all, func(s *state) bool { return !s.Pinned })
		t.evict(t.all[oldest], fmt.Sprintf("only the last %d checkpoints are remembered", maxEvicted))
	}
}

// bound evicts states until they weigh no more than limit.
func (t *states) bound(limit int, why string, weight func(processes int) int) {
	for {
		total := 0
		for _, s := range t.all {
			if !s.Pinned {
				total += weight(len(s.processes()))
			}
		}
		if total <= limit || !t.evictOne(fmt.Sprintf(why, limit)) {
			return
		}
	}
}

// sweep evicts the states all of whose processes were killed.
func (t *states) sweep() {
	for _, s := range slices.Clone(t.all) {
		if all := s.processes(); len(all) > 0 && !slices.ContainsFunc(all, func(p *parked) bool { return !p.gone() }) {
			t.evict(s, errGone.Error())
		}
	}
}

func (t *states) evictOne(why string) (found bool) {
	candidates := slices.DeleteFunc(slices.Clone(t.all), func(s *state) bool { return s.Pinned || len(s.processes()) == 0 })
	if len(candidates) < 2 {
		return false
	}
	if auto := slices.DeleteFunc(slices.Clone(candidates), func(s *state) bool { return !s.Auto }); len(auto) > sparedAuto {
		candidates = auto
	}
	t.evict(candidates[0], "it was evicted, as "+why)
	return true
}

func (t *states) evict(gone *state, why string) {
	gone.end()
	t.all = slices.DeleteFunc(t.all, func(s *state) bool { return s == gone })
	t.evicted = append(t.evicted[max(0, len(t.evicted)+1-maxEvicted):], wire.Loss{Name: gone.ID, Why: why})
	t.untold = min(t.untold+1, len(t.evicted))
}

// find counts as a use.
func (t *states) find(id string) (*state, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sweep()
	if i := slices.IndexFunc(t.all, func(s *state) bool { return s.ID == id }); i >= 0 {
		found := t.all[i]
		t.all = append(slices.Delete(t.all, i, i+1), found)
		return found, nil
	}
	why := "it is not in this sandbox's memory"
	if i := slices.IndexFunc(t.evicted, func(loss wire.Loss) bool { return loss.Name == id }); i >= 0 {
		why = t.evicted[i].Why
	}
	return nil, fault.New(fault.NotFound, "%s", why).WithHint("a durable checkpoint keeps variables in the store as well")
}

func (t *states) drop(ids ...string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.all = slices.DeleteFunc(t.all, func(s *state) bool {
		dropped := slices.Contains(ids, s.ID)
		if dropped {
			s.end()
		}
		return dropped
	})
}

// weighSoon is called after whatever may have made the parked processes heavier:
// a page that a session changes is from then on theirs alone.
func (t *states) weighSoon(s *Sessions) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.weighDue || len(t.all) < 2 {
		return
	}
	t.weighDue = true
	time.AfterFunc(weighDelay, func() {
		t.weighing.Lock()
		defer t.weighing.Unlock()
		t.mu.Lock()
		t.weighDue = false // first, as a call may end while they are weighed
		t.mu.Unlock()
		var machine unix.Sysinfo_t
		_ = unix.Sysinfo(&machine)
		t.trim(int64(machine.Totalram)*int64(machine.Unit)/memoryDivisor, s.livePIDs)
	})
}

// trim evicts states until they add no more than budget to the memory of the live interpreters.
func (t *states) trim(budget int64, live func() []int) {
	for {
		var pids []int
		t.mu.Lock()
		for _, s := range t.all {
			for _, p := range s.processes() {
				pids = append(pids, p.process().PID())
			}
		}
		t.mu.Unlock()
		// The quick sum counts shared pages many times over, so it can only acquit.
		if sum(pids, procfs.Anonymous) <= budget {
			return
		}
		others := live()
		if sum(append(pids, others...), procfs.Share)-sum(others, procfs.Anonymous) <= budget {
			return
		}
		t.mu.Lock()
		found := t.evictOne(fmt.Sprintf("checkpoints may take %d MiB of memory", budget>>20))
		t.mu.Unlock()
		if !found {
			return
		}
	}
}

func sum(pids []int, weight func(pid int) int64) (total int64) {
	for _, pid := range pids {
		total += weight(pid)
	}
	return total
}

func (s *Sessions) livePIDs() (pids []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, one := range s.byName {
		if one.kernel != nil {
			pids = append(pids, one.kernel.PID())
		}
	}
	return pids
}

// Drop implements wire.DropStates.
func (s *Sessions) Drop(p wire.DropParams, _ *wire.Stream) (none struct{}, err error) {
	s.states.drop(p.IDs...)
	return none, nil
}

// Unpin implements wire.UnpinState.
func (s *Sessions) Unpin(p wire.StateParams, _ *wire.Stream) (none struct{}, _ error) {
	found, _ := s.states.find(p.ID)
	s.states.mu.Lock()
	defer s.states.mu.Unlock()
	if slices.Contains(s.states.all, found) {
		found.Pinned = false
		s.states.admit(found)
	}
	return none, nil
}
