package python

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/procfs"
)

// A call that will not stop is interrupted this many times, this far apart,
// before its interpreter is killed. Once is not enough: os.system, for one,
// swallows the interrupt and goes on to the next line.
const (
	interruptions  = 3
	interruptGrace = time.Second
)

// watch stops a call when its context ends.
type watch struct {
	kernel *kernel
	// mark is the last process id that was given out before the call.
	mark int

	spare          func() bool
	answered, done chan struct{}
	killed         bool
}

func (k *kernel) watch(ctx context.Context) *watch {
	w := &watch{kernel: k, mark: procfs.LastPID(), answered: make(chan struct{}), done: make(chan struct{})}
	w.spare = context.AfterFunc(ctx, w.escalate)
	return w
}

// stuckAfter is how long all of an interpreter's threads must wait for each other.
const stuckAfter = time.Second

var errStuck error = &fault.Error{
	Code:    fault.Unsupported,
	Message: "the call was waiting for a thread that did not come along from the checkpoint",
	Hint:    "save what you need to files, and reset the session",
}

// guard returns a context that also ends if the kernel waits for a thread that it no longer has.
func (k *kernel) guard(ctx context.Context) (context.Context, func()) {
	if !k.bereft {
		return ctx, func() {}
	}
	// Another process could end the wait, by way of shared memory.
	return untilStuck(ctx, k.PID(), func() bool { return len(k.Members()) <= 1 })
}

func untilStuck(ctx context.Context, pid int, alone func() bool) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for before := ""; ; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(stuckAfter):
			}
			now := procfs.Waits(pid, unix.SYS_FUTEX)
			if now != "" && now == before && alone() {
				cancel(errStuck)
			}
			before = now
		}
	}()
	return ctx, func() { cancel(nil) }
}

// finish says what it took to stop the call. No signal is sent after it returns.
func (w *watch) finish() (interrupted, killed bool) {
	if w.spare() {
		return false, false
	}
	close(w.answered)
	<-w.done
	return true, w.killed
}

func (w *watch) escalate() {
	defer close(w.done)
	defer w.killChildren()
	for round := 0; round < interruptions; {
		if round > 0 {
			w.killChildren()
		}
		// The interpreter first, so that it does not see a child fail and move on.
		w.kernel.Signal(unix.SIGINT)
		w.kernel.Signal(unix.SIGCONT)
		w.signalChildren(unix.SIGINT)
		select {
		case <-w.answered:
			return
		case <-time.After(interruptGrace):
		}
		if !w.kernel.awaitingHost.Load() {
			round++
		}
	}
	w.killed = true
	w.kernel.Kill()
	w.kernel.hangUp()
}

// children returns the living processes that the call started. Those of earlier
// cells, such as a server, are left out, and so is whatever they start.
func (w *watch) children() (pids []int) {
	last := procfs.LastPID()
	if last == w.mark {
		return nil
	}
	older := map[int]bool{}
	for _, p := range w.kernel.Members() {
		switch {
		case p.PID == w.kernel.PID():
		case older[p.Parent] || !between(w.mark, p.PID, last):
			older[p.PID] = true
		default:
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// between reports whether pid was given out after mark and up to last. Ids go round in a circle.
func between(mark, pid, last int) bool {
	if mark <= last {
		return mark < pid && pid <= last
	}
	return mark < pid || pid <= last
}

func (w *watch) signalChildren(sig unix.Signal) (found bool) {
	pids := w.children()
	for _, pid := range pids {
		_ = unix.Kill(pid, sig) // it may have just ended
	}
	return len(pids) > 0
}

func (w *watch) killChildren() {
	for deadline := time.Now().Add(interruptGrace); w.signalChildren(unix.SIGKILL) && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}
