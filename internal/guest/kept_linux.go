package guest

import (
	"errors"
	"os"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// callPatience bounds the wait for the calls of a host that has gone. One may be stuck on a disk.
	callPatience = 15 * time.Second
	// clockCheck is how often a guest without a host looks at the clock. Timers stand still while the machine sleeps.
	clockCheck = time.Minute
)

// keeper is what makes a guest outlive its host.
type keeper struct {
	mu      sync.Mutex
	keeping *wire.Keeping // nil until a host has asked, and once the sandbox is closed
}

func (k *keeper) keep(keeping *wire.Keeping) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.keeping = keeping
}

func (k *keeper) kept() *wire.Keeping {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.keeping
}

// patience returns how long to wait for a host before asking again. It is not positive if the sandbox is to end.
func (k *keeper) patience() time.Duration {
	switch keeping := k.kept(); {
	case keeping == nil:
		return 0
	case keeping.Until.IsZero():
		return clockCheck
	default:
		return min(clockCheck, time.Until(keeping.Until))
	}
}

func (g *guest) serveKeeping() {
	wire.Keep.Handle(g.table, func(keeping wire.Keeping, _ *wire.Stream) (none struct{}, err error) {
		g.keep(&keeping)
		return none, nil
	})
	wire.Rejoin.Handle(g.table, func(struct{}, *wire.Stream) (keeping wire.Keeping, err error) {
		if k := g.kept(); k != nil {
			keeping = *k
		}
		return keeping, nil
	})
	wire.RetainStates.Handle(g.table, g.sessions.Retain)
}

// outlive serves one host after another, once the first has gone. It returns when
// the sandbox has ended, and no fork depends on this process any more.
func (g *guest) outlive(last *wire.Host, door *confine.Door) {
	for g.patience() > 0 {
		last.Wait(callPatience)
		conn, kin := g.awaitHost(door)
		if conn == nil {
			break
		}
		go g.box.ServeForks(kin, g.sessions.Bequeath)
		if host, err := wire.Accept(conn); err == nil {
			g.net.Follow(host)
			_ = host.Serve(g.table) // whatever ended the connection, the next may do better
			last = host
		}
	}
	g.jobs.KillAll()
	door.Close()
	g.box.AwaitForks()
}

// awaitHost returns nil if none is to come.
func (g *guest) awaitHost(door *confine.Door) (*os.File, *confine.Kin) {
	for wait := g.patience(); wait > 0; wait = g.patience() {
		conn, kin, err := door.Admit(time.Now().Add(wait))
		if err == nil {
			return conn, kin
		} else if !errors.Is(err, os.ErrDeadlineExceeded) {
			time.Sleep(10 * time.Millisecond) // that one has died too, or we are out of descriptors
		}
	}
	return nil, nil
}

// applying is a wire.Gate that holds a pause up until no restore is writing. If the host dies
// during one, both calls end at once, and the pause's covers must come after the last file.
type applying struct{ sync.RWMutex }

func (a *applying) Enter() {
	a.Lock()
	defer a.Unlock()
}

func (a *applying) Leave() {}

func (g *guest) pause(none struct{}, stream *wire.Stream) (_ struct{}, err error) {
	stream.Within(&g.applying, func() { _, err = g.jobs.Pause(none, stream) })
	return none, err
}
