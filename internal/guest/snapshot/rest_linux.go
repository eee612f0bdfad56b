package snapshot

import (
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// worthPerFile is how long the journal is kept unused, for each file that a full scan would look at.
const worthPerFile = 5 * time.Millisecond

// Rest gives up the journal's inotify instance until the next scan, if the sandbox
// has been idle for long enough to be worth a full one. Otherwise it says how much longer.
func (w *Workspace) Rest(idle time.Duration) (wait time.Duration) {
	j := &w.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.notifier != nil && j.saved != nil {
		wait = max(0, time.Duration(j.saved.Files+j.saved.Folders)*worthPerFile-idle)
	}
	if wait == 0 && j.notifier != nil {
		j.goBlind(wire.FullNoBase)
		j.blind = ""
	}
	return wait
}
