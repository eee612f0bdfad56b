package network

import (
	"slices"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// pollInterval is how long the host may go on listening for a server that has
// closed. The kernel has no event for that.
const pollInterval = 100 * time.Millisecond

// watcher keeps the host told of the ports that commands listen on.
type watcher struct {
	*Network

	mu   sync.Mutex // guards the rest, and is held until the host has answered
	to   *wire.Host
	pipe *wire.Pipe
	told []uint16
}

func newWatcher(n *Network) (*watcher, error) {
	_, err := confine.ListeningPorts()
	return &watcher{Network: n}, err
}

func (w *watcher) watch() {
	for range time.Tick(pollInterval) {
		w.report()
	}
}

// report returns once the host listens where commands do. What fails is tried again by the next.
func (w *watcher) report() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if host := w.host.Load(); host != w.to {
		w.to, w.pipe, w.told = host, nil, nil
	}
	ports, err := confine.ListeningPorts()
	ports = slices.DeleteFunc(ports, func(port uint16) bool { return w.own[port] })
	if err != nil || slices.Equal(ports, w.told) {
		return
	}
	if w.pipe == nil {
		if w.pipe, err = w.to.Open(wire.Want{Purpose: wire.Listening}); err != nil {
			return
		}
	}
	if w.told = ports; w.pipe.SendPorts(ports) != nil || w.pipe.Verdict() != wire.Allowed {
		w.pipe.Reset()
		w.pipe, w.told = nil, nil
	}
}
