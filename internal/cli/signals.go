package cli

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// interrupted is why work was cancelled: the signal that came.
type interrupted syscall.Signal

func (s interrupted) Error() string { return syscall.Signal(s).String() }

// signals sends each signal to the running command, or while there is none cancels the work.
type signals struct {
	incoming chan os.Signal
	cancel   context.CancelCauseFunc
	ready    chan struct{}

	mu      sync.Mutex
	forward func(syscall.Signal)
}

func catchSignals(cancel context.CancelCauseFunc) *signals {
	s := &signals{incoming: make(chan os.Signal, 16), cancel: cancel, ready: make(chan struct{})}
	go func() {
		// Catching each takes a trip to another thread, which need not hold up the start.
		for _, sig := range []os.Signal{
			syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGPIPE,
			syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH, syscall.SIGTSTP, syscall.SIGCONT,
		} {
			if !signal.Ignored(sig) { // as under nohup
				signal.Notify(s.incoming, sig)
			}
		}
		close(s.ready)
		for sig := range s.incoming {
			if sig, ok := sig.(syscall.Signal); ok && sig != syscall.SIGPIPE {
				s.handle(sig)
			}
		}
	}()
	return s
}

func (s *signals) handle(sig syscall.Signal) {
	s.mu.Lock()
	forward := s.forward
	s.mu.Unlock()
	switch {
	case forward != nil:
		forward(sig)
	case sig == syscall.SIGTSTP:
		stopSelf()
	case sig == syscall.SIGINT || sig == syscall.SIGTERM || sig == syscall.SIGHUP || sig == syscall.SIGQUIT:
		s.cancel(interrupted(sig))
		signal.Reset(sig) // a second one ends us at once, which is safe too
	}
}

// redirect sends signals to forward, or with nil to nobody.
func (s *signals) redirect(forward func(syscall.Signal)) {
	<-s.ready
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forward = forward
}

// stopSelf suspends this process, and reports whether it did. Like the kernel
// with Ctrl-Z, it does not if there is no shell to continue it.
func stopSelf() bool {
	if session, _ := unix.Getsid(0); session == syscall.Getpgrp() {
		return false
	}
	return syscall.Kill(os.Getpid(), syscall.SIGSTOP) == nil
}

// ownsTerminal reports whether a Ctrl-C would come to us.
func ownsTerminal() bool {
	for fd := range 3 {
		if group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP); err == nil {
			return int(int32(group)) == syscall.Getpgrp()
		}
	}
	return false
}

// dieOfInterrupt raises SIGINT: for our whole group, if a raw terminal has kept it from them.
func dieOfInterrupt(group bool) {
	signal.Reset(syscall.SIGINT)
	target := os.Getpid()
	if group {
		target = 0
	}
	if syscall.Kill(target, syscall.SIGINT) == nil {
		time.Sleep(time.Second) // it may land on another thread
	}
}
