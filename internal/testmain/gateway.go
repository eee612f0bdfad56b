package testmain

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// Gateway is a process of redoubt serve.
type Gateway struct {
	URL string
	Cmd *exec.Cmd
	// Log is its stderr.
	Log Buffer
	// Ended is closed once it has been waited for.
	Ended chan struct{}
}

// StartGateway starts a program that logs as redoubt serve does, and waits until it listens.
func StartGateway(cmd *exec.Cmd) (*Gateway, error) {
	g := &Gateway{Cmd: cmd, Ended: make(chan struct{})}
	cmd.Stderr, cmd.WaitDelay = &g.Log, time.Second
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() { _ = cmd.Wait(); close(g.Ended) }()
	for deadline := time.After(expect.Patience); ; {
		for line := range strings.Lines(g.Log.String()) {
			var entry struct{ Msg, URL string }
			if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == "listening" {
				g.URL = entry.URL
				return g, nil
			}
		}
		select {
		case <-g.Ended:
			return nil, fmt.Errorf("the gateway ended: %s", g.Log.String())
		case <-deadline:
			return nil, errors.Join(errors.New("the gateway did not start"), g.End(syscall.SIGKILL))
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// End sends a signal, unless the gateway has ended, and waits until it has.
func (g *Gateway) End(signal syscall.Signal) error {
	_ = g.Cmd.Process.Signal(signal)
	select {
	case <-g.Ended:
		return nil
	case <-time.After(expect.Patience):
		return errors.Join(fmt.Errorf("the gateway did not end: %s", g.Log.String()), g.Cmd.Process.Kill())
	}
}
