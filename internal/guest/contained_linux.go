package guest

import (
	"cmp"
	"errors"
	"io"
	"os"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/flat"
	"github.com/redoubt-sandbox/redoubt/internal/guest/network"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// setupPatience is how long a contained guest that has had no setup lives without a connection.
const setupPatience = time.Minute

// hosts is a contained guest's connections. Each displaces the one before, whose host may have gone without a word.
type hosts chan io.ReadWriteCloser

func admitHosts(arrivals <-chan io.ReadWriteCloser) hosts {
	next := make(hosts)
	go func() {
		var last io.Closer
		for conn := range arrivals {
			if last != nil {
				_ = last.Close()
			}
			next <- conn
			last = conn
		}
	}()
	return next
}

// await returns nil if none comes in time.
func (h hosts) await(patience time.Duration) io.ReadWriteCloser {
	select {
	case conn := <-h:
		return conn
	case <-time.After(patience):
		return nil
	}
}

// serveContained is serve for the first process of a container.
func serveContained() error {
	if err := confine.Shield(); err != nil {
		return err
	}
	arrivals, err := confine.OpenPorch(os.Args[1] == confine.AttachedFlag)
	if err != nil {
		return err
	}
	next := admitHosts(arrivals)
	g, conn, err := awaitSetup(next)
	if err != nil {
		return err
	}
	host, err := wire.Accept(conn)
	if err != nil {
		return err
	}
	g.net.Serve(host, g.table)
	wire.Vacate.Handle(g.table, g.vacate)
	if !g.setup.Lasting {
		return host.Serve(g.table)
	}
	g.serveKeeping()
	g.restWhenIdle()
	for {
		_ = host.Serve(g.table) // whatever ended the connection, the next may do better
		host.Wait(callPatience)
		if conn = g.awaitReturn(next); conn == nil {
			return errors.New("its host did not come back in time")
		}
		// If this fails, so does Serve.
		_ = wire.NewStream(conn).Reply(confine.Facts{Version: wire.GuestVersion, Entered: true}, nil)
		if host, err = wire.Accept(conn); err != nil {
			return err
		}
		g.net.Follow(host)
	}
}

// awaitSetup greets each host until one sends a setup, and enters that.
func awaitSetup(next hosts) (*guest, io.ReadWriteCloser, error) {
	facts, unfit := confine.Survey()
	for {
		conn := next.await(setupPatience)
		if conn == nil {
			return nil, nil, cmp.Or(unfit, errors.New("no host came for it"))
		}
		stream := wire.NewStream(conn)
		_ = stream.Reply(facts, unfit) // if this fails, so does Receive
		_, data, err := stream.Receive()
		if err != nil || unfit != nil {
			_ = conn.Close()
			continue
		}
		g, python, err := enterContainer(data)
		if replyErr := stream.Reply(python, err); err != nil {
			_, _, _ = stream.Receive() // an exit could overtake the reply
			return nil, nil, err
		} else if replyErr != nil {
			return nil, nil, replyErr
		}
		return g, conn, nil
	}
}

func enterContainer(data []byte) (g *guest, python view.Interpreter, err error) {
	var setup confine.Setup
	if err := flat.Decode(data, &setup); err != nil || setup.Contained == nil {
		return nil, python, cmp.Or(err, errors.New("the setup is not for a container"))
	}
	box, err := confine.EnterContainer(setup)
	if err != nil {
		return nil, python, err
	}
	net, err := network.Listen(setup, box)
	if err != nil {
		return nil, python, err
	}
	if request := setup.Contained.Python; request != nil {
		if python, err = findPython(request.Named, setup.Contained.Path, setup.Plan.Workspace); err != nil {
			return nil, python, err
		}
	}
	g, err = newGuest(setup, box, net)
	return g, python, err
}

// awaitReturn returns the next connection, or nil if the sandbox is to end. One that is
// not kept may have lost its owner, and so does nothing more until it knows better.
func (g *guest) awaitReturn(next hosts) (conn io.ReadWriteCloser) {
	if k := g.kept(); k == nil || k.Until.Equal(wire.WithItsHost()) {
		_ = g.jobs.WhilePaused(func() error {
			if conn = next.await(g.setup.Contained.Grace); conn == nil {
				g.jobs.KillAll()
			}
			return nil
		})
		return conn
	}
	for wait := g.patience(); wait > 0 && conn == nil; wait = g.patience() {
		conn = next.await(wait)
	}
	return conn
}
