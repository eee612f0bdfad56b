// Package apps is redoubtd as the guest starts it inside a sandbox: one of the built-in apps.
//
//	func main() {
//		apps.RunIfBuiltin()
//		...
//	}
package apps

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redoubt-sandbox/redoubt/internal/apps/browser"
	"github.com/redoubt-sandbox/redoubt/internal/apps/db"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const control = 3

// RunIfBuiltin returns at once unless this process was started as a built-in app.
// If so it serves calls until the guest ends it.
func RunIfBuiltin() {
	if len(os.Args) == 3 && os.Args[1] == wire.BuiltinFlag {
		fmt.Fprintln(os.Stderr, serve(os.Args[2]))
		os.Exit(1)
	}
}

func serve(name string) error {
	unix.CloseOnExec(control)
	table := wire.LineHandlers{}
	switch name {
	case "db":
		db.Handle(table)
	case "browser":
		idle, err := time.ParseDuration(os.Getenv(wire.AppIdleVariable))
		if err != nil {
			return err
		}
		browser.New(os.TempDir(), idle).Handle(table)
	case "schema":
		wire.CheckSchema.HandleLine(table, checkSchema)
	default:
		return fmt.Errorf("there is no built-in app %q", name)
	}
	for {
		conn, err := accept()
		if err != nil {
			return fmt.Errorf("take a call from the guest: %w", err)
		}
		go table.Answer(context.Background(), conn)
	}
}

func accept() (*os.File, error) {
	rights := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(control, make([]byte, 1), rights, unix.MSG_CMSG_CLOEXEC)
	if errors.Is(err, unix.EINTR) {
		return accept()
	} else if err != nil {
		return nil, err
	}
	if messages, _ := unix.ParseSocketControlMessage(rights[:n]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return os.NewFile(uintptr(fds[0]), "call"), nil
		}
	}
	return nil, errors.New("it sent no connection")
}
