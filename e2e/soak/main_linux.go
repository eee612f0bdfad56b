// Soak works in many sandboxes while it kills their processes and fills their disk. It
// checks that nothing acknowledged is lost, that each error is clear, and that nothing leaks.
//
// The seed settles what each worker does and the order of the faults. How those
// interleave is up to the machine, so a failure may take several runs to come back.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt"
)

const (
	// patience is how long anything may take, faults included, before it counts as hung.
	patience = 3 * time.Minute
	// runners is how many workers use the command line, beside the gateway.
	runners = 2
	// keepRuns is low, so that retention has work to do.
	keepRuns = 8
)

type options struct {
	program   string
	seed      uint64
	length    time.Duration
	sandboxes int
	rate      float64
	verbose   bool
}

// soak is what the workers, the faults and the checks share.
type soak struct {
	options
	disk    *disk
	gateway *gateway
	client  *redoubt.Client
	slots   []*slot
	ledger  ledger
	report  report
}

func main() {
	var o options
	flag.StringVar(&o.program, "redoubt", "bin/redoubt", "the `program`, with redoubtd beside it")
	flag.Uint64Var(&o.seed, "seed", 1, "settles the work and the faults")
	flag.DurationVar(&o.length, "length", 20*time.Minute, "how long to work")
	flag.IntVar(&o.sandboxes, "sandboxes", 50, "how many named sandboxes to keep, not counting their forks")
	flag.Float64Var(&o.rate, "rate", 12, "actions a second, in all of them together")
	flag.BoolVar(&o.verbose, "v", false, "print each fault, each error and the gateway's warnings")
	flag.Parse()

	var err error
	switch root := os.Getenv(rootVariable); {
	case flag.NArg() > 0 || o.length < 30*time.Second || o.sandboxes < 1 || o.sandboxes > 500 || !(o.rate >= 1):
		err = errors.New("give no arguments, a -length of 30s or more, 1 to 500 -sandboxes and a -rate of 1 or more")
	case root == "":
		err = supervise(o.program)
	case os.Getenv(mountedVariable) == "":
		err = mountDisk(root, diskSize(o))
	default:
		err = run(o, root)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

func run(o options, root string) error {
	s := &soak{options: o, disk: &disk{root: root}}
	s.report.began, s.report.verbose = time.Now(), o.verbose
	if err := s.prepare(); err != nil {
		return err
	}
	fmt.Printf("seed %d: %d sandboxes for %v, as user %d\n", o.seed, o.sandboxes, o.length, os.Getuid())
	meter, err := newMeter(s)
	if err != nil {
		return err
	}

	// Ctrl-C ends the work early, and the checks still run.
	working, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	working, cancel := context.WithTimeout(working, o.length)
	defer cancel()
	var workers, background sync.WaitGroup
	for i, slot := range s.slots {
		if i < o.sandboxes {
			workers.Go(func() { slot.work(working) })
		} else {
			workers.Go(func() { (&runner{slot: slot, model: newModel()}).work(working) })
		}
	}
	for _, job := range []func(context.Context){s.kill, s.fill, s.collect, meter.watch} {
		background.Go(func() { job(working) })
	}
	<-working.Done()
	stop()
	s.report.say("restoring every checkpoint that is left, and destroying the sandboxes")
	background.Wait()
	workers.Wait()

	s.checkStore()
	s.audit()
	meter.checkRest()
	return s.report.print()
}

// prepare lays out the disk, and starts the first gateway.
func (s *soak) prepare() (err error) {
	if s.program, err = filepath.Abs(s.program); err != nil {
		return err
	}
	os.Clearenv()
	home := s.disk.path("home")
	policy := fmt.Appendf(nil, `{"checkpoints": {"keepRuns": %d}}`, keepRuns)
	err = cmp.Or(os.Setenv("HOME", home), os.Setenv("REDOUBT_HOME", s.disk.state()), os.Setenv("PATH", "/usr/local/bin:/usr/bin:/bin"),
		os.MkdirAll(home+"/.config/redoubt", 0o700), os.WriteFile(home+"/.config/redoubt/policy.json", policy, 0o600),
		os.Mkdir(s.disk.path("empty"), 0o700), os.Chdir(s.disk.path("empty")))
	for i := range s.sandboxes + runners {
		slot := &slot{soak: s, name: fmt.Sprintf("s%03d", i), rand: s.random(uint64(i))}
		s.slots = append(s.slots, slot)
		err = cmp.Or(err, os.MkdirAll(slot.folder(), 0o700), os.MkdirAll(slot.badge(), 0o700))
	}
	if err != nil {
		return err
	}
	s.gateway = &gateway{soak: s}
	if err := s.gateway.start(); err != nil {
		return err
	}
	s.client, err = redoubt.Connect(context.Background(), "unix://"+s.gateway.socket(), &redoubt.ConnectOptions{OnNotice: func(n redoubt.Notice) {
		s.report.trace("notice: %s", n.Message)
	}})
	return err
}

func (s *soak) random(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(s.seed, stream)) }

// pause waits for about mean, and reports whether there is still work to do.
func pause(working context.Context, r *rand.Rand, mean time.Duration) bool {
	select {
	case <-time.After(mean/2 + time.Duration(r.Int64N(int64(mean)+1))):
	case <-working.Done():
	}
	return working.Err() == nil
}
