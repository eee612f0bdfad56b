package egress

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

const gatewayReason = "it is Redoubt's own gateway"

func reservation(stateDir string, port uint16) string {
	return filepath.Join(stateDir, "ports", strconv.Itoa(int(port)))
}

// Reserve keeps every sandbox of the state folder from a TCP port of this machine,
// until the result is closed or this process dies. Call it before accepting there.
func Reserve(stateDir string, port uint16) (io.Closer, error) {
	path := reservation(stateDir, port)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for range 100 { // isReserved holds the lock for an instant
		if err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
			return file, nil
		}
		time.Sleep(5 * time.Millisecond)
	}
	_ = file.Close()
	return nil, fault.New(fault.Conflict, "reserve port %d: %w", port, err).WithHint("another gateway has it: stop that, or choose another port")
}

// isReserved also says so if it cannot tell.
func isReserved(stateDir string, port uint16) bool {
	if stateDir == "" {
		return false
	}
	file, err := os.Open(reservation(stateDir, port))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer file.Close()
	return syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil
}
