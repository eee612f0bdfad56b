package shell

import (
	"os"

	"github.com/redoubt-sandbox/redoubt/internal/procfs"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Measure implements wire.Measure.
func (s *Shell) Measure(struct{}, *wire.Stream) (use wire.Use, _ error) {
	for _, p := range procfs.Stats([]int{os.Getpid()}) {
		use.CPU = p.Reaped
	}
	for _, p := range procfs.Stats(procfs.PIDs()) {
		if use.CPU += p.CPU + p.Reaped; !p.Dead() {
			use.Processes, use.Memory = use.Processes+1, use.Memory+procfs.Share(p.PID)
		}
	}
	return use, nil
}
