package main

import (
	"context"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// fault remembers when one of its kind last lasted, which excuses the errors of that time and no others.
type fault struct{ until atomic.Int64 }

func (f *fault) begin() { f.until.Store(math.MaxInt64) }

// end allows for the time that its effects take to show.
func (f *fault) end(lag time.Duration) { f.until.Store(time.Now().Add(lag).UnixNano()) }

func (f *fault) since(t time.Time) bool { return f.until.Load() >= t.UnixNano() }

// dyingTime is how long a killed process may take to go, on a busy machine.
const dyingTime = 3 * time.Second

// kill ends a process every few seconds. The last two fifths of the
// time belong to one gateway, or each would take its leaks with it.
func (s *soak) kill(working context.Context) {
	r := s.random(1 << 32)
	spared := time.Now().Add(s.length * 3 / 5)
	for turn := 0; pause(working, r, min(3*time.Second, s.length/40)); turn++ {
		choice := r.Float64()
		switch {
		case turn%6 == 5 && time.Now().Before(spared):
			sig := unix.SIGKILL
			if turn > 6 && choice < 0.2 {
				sig = unix.SIGTERM
			}
			s.gateway.restart(sig)
		case turn%2 == 0:
			s.killOne("guests killed", choice, process.isGuest, func(at *slot) *fault { return &at.guestKilled })
		default:
			s.killOne("interpreters killed", choice, process.isInterpreter, func(at *slot) *fault { return &at.interpreterKilled })
		}
	}
}

// killOne prefers a victim that is in the middle of an action.
func (s *soak) killOne(figure string, choice float64, is func(process) bool, faultOf func(*slot) *fault) {
	var victims, busy []process
	owners := map[int]*slot{}
	for _, p := range ours() {
		if is(p) {
			mounts := p.read("mountinfo")
			if i := slices.IndexFunc(s.slots, func(at *slot) bool { return strings.Contains(mounts, at.badge()) }); i >= 0 {
				victims, owners[p.PID] = append(victims, p), s.slots[i]
			}
		}
	}
	for waited := 0; len(busy) == 0 && waited < 200; waited++ {
		time.Sleep(time.Millisecond)
		busy = slices.DeleteFunc(slices.Clone(victims), func(p process) bool { return !owners[p.PID].busy.Load() })
	}
	if len(busy) > 0 {
		victims = busy
	} else if len(victims) == 0 {
		return
	}
	victim := victims[int(choice*float64(len(victims)))]
	f := faultOf(owners[victim.PID])
	f.begin()
	defer f.end(dyingTime)
	if victim.signal(unix.SIGKILL) {
		s.report.count(figure)
		s.report.trace("%s: %d of %s", figure, victim.PID, owners[victim.PID].name)
	}
}

// disk is the soak's own file system, with the state folder and every workspace on it.
type disk struct {
	root   string
	full   fault
	filled atomic.Pointer[time.Time] // when that last began
}

// diskSize allows for the log, which keeps every action.
func diskSize(o options) int64 {
	return (100+6*int64(o.sandboxes))*mebibyte + int64(o.rate*o.length.Seconds())*8<<10
}

func (d *disk) path(elem ...string) string  { return filepath.Join(d.root, filepath.Join(elem...)) }
func (d *disk) state(elem ...string) string { return d.path("state", filepath.Join(elem...)) }

func (d *disk) space() (used, free int64) {
	var fs unix.Statfs_t
	_ = unix.Statfs(d.root, &fs) // the mount lasts as long as this process
	return int64(fs.Blocks-fs.Bfree) * fs.Bsize, int64(fs.Bavail) * fs.Bsize
}

// fill has the disk full for about a tenth of the time, and the store checked afterwards.
func (s *soak) fill(working context.Context) {
	r := s.random(2 << 32)
	for period := min(80*time.Second, s.length/3); pause(working, r, period); {
		s.disk.filled.Store(new(time.Now()))
		s.disk.full.begin()
		s.report.count("times that the disk was filled")
		s.report.trace("the disk fills")
		if err := s.disk.squeeze(r, min(period/4, 10*time.Second)); err != nil {
			s.report.fail("fill the disk: %v", err)
		}
		s.disk.full.end(0)
		s.report.trace("the disk has room")
		s.fsck()
	}
}

// squeeze takes all free space, again and again. Now and then it gives a little back, so that work also runs out half-way.
func (d *disk) squeeze(r *rand.Rand, length time.Duration) error {
	filler, err := os.Create(d.path("filler"))
	if err != nil {
		return err
	}
	defer os.Remove(filler.Name())
	defer filler.Close()
	var size int64
	for range length / (250 * time.Millisecond) {
		// In pieces, since all of one is given back if another writer was quicker.
		for {
			_, free := d.space()
			piece := min(free, 4*mebibyte)
			if piece == 0 || unix.Fallocate(int(filler.Fd()), 0, size, piece) != nil {
				break
			}
			size += piece
		}
		if spare := int64(4096) << r.IntN(8); r.IntN(3) == 0 && size > spare {
			size -= spare
			if err := filler.Truncate(size); err != nil {
				return err
			}
		}
		time.Sleep(250 * time.Millisecond)
	}
	return nil
}
