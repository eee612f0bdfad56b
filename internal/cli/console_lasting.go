package cli

import (
	"io"
	"os"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Console joins a command in a lasting sandbox to our streams, terminal and signals, as run does.
type Console struct {
	inv     Invocation
	console *console
}

// Console is for one command.
func (i Invocation) Console() Console {
	c := newConsole(i.app.signals)
	// Such a command's terminal takes its stderr too.
	c.interactive = c.interactive && sameFile(os.Stdout, os.Stderr)
	return Console{i, c}
}

// Stdin is the command's input.
func (c Console) Stdin() io.Reader { return c.console }

// Terminal returns the size of the terminal that the command should have, or nil for none.
func (c Console) Terminal() *wire.Window {
	if !c.console.interactive {
		return nil
	}
	return window()
}

// Attach passes our signals to control until detach. stopped receives when the command is suspended from its terminal.
func (c Console) Attach(control func(wire.ControlParams), stopped <-chan struct{}) (detach func()) {
	return c.console.attach(control, stopped)
}

// Exit sets the status to exit with. If the user's Ctrl-C ended the command, it ends us too.
func (c Console) Exit(status, signal int, timedOut bool) {
	if c.inv.Exit(status); timedOut {
		c.inv.Exit(exitTimedOut)
	} else if signal == int(syscall.SIGINT) {
		c.console.passOnInterrupt()
	}
}
