// Package programs finds Redoubt's two programs, which are installed side by side.
//
//	path, err := programs.Find(programs.Large)
package programs

import (
	"os"
	"path/filepath"
	"runtime"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

const (
	// Small is the command line and the guest.
	Small = "redoubt"
	// Large has all that would slow the start of a sandbox: the gateway, MCP and the built-in apps.
	Large = "redoubtd"
)

// FindGuest returns the small program for Linux. On another system it is in a folder of that name, with the large one.
func FindGuest() (string, error) {
	if runtime.GOOS == "linux" {
		return Find(Small)
	}
	path, err := Find(filepath.Join("linux", Small))
	if err != nil {
		return "", fault.From(err).WithHint("make dist writes an archive that has it; keep its bin folder whole")
	}
	return path, nil
}

// Find returns the program of that name beside the running one. It never looks
// on PATH, where the two could be of different releases.
func Find(name string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", fault.New(fault.Unsupported, "cannot tell where this program is, to find %s: %w", name, err).WithHint("mount /proc")
	}
	path := filepath.Join(filepath.Dir(self), name)
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return "", fault.New(fault.Unsupported, "this needs the program %s, which is not in %s", name, filepath.Dir(self)).
			WithHint("make build writes both programs; install them in one folder")
	}
	return path, nil
}
