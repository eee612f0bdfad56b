package guest

import (
	"fmt"
	"os"
	"runtime"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/guest/files"
	"github.com/redoubt-sandbox/redoubt/internal/guest/network"
	"github.com/redoubt-sandbox/redoubt/internal/guest/python"
	"github.com/redoubt-sandbox/redoubt/internal/guest/reports"
	"github.com/redoubt-sandbox/redoubt/internal/guest/shell"
	"github.com/redoubt-sandbox/redoubt/internal/guest/snapshot"
	"github.com/redoubt-sandbox/redoubt/internal/programs"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// role returns what this process was started as, or nil if that is no part of a guest.
func role() func() error {
	switch {
	case len(os.Args) > 0 && os.Args[0] == confine.GuestName:
		return serve
	case len(os.Args) == 2 && (os.Args[1] == confine.ContainedFlag || os.Args[1] == confine.AttachedFlag):
		return serveContained
	case len(os.Args) == 2 && os.Args[1] == confine.DoorFlag:
		return confine.HandOver
	case len(os.Args) >= 3 && os.Args[1] == confine.InstallFlag:
		return func() error {
			if err := programs.Install(os.Args[2], os.Args[3:]...); err != nil {
				return err
			}
			return confine.SealDoor(os.Args[2] + "/" + programs.Small)
		}
	case len(os.Args) == 2 && os.Args[1] == confine.SealFlag:
		return func() error { return confine.SealDoor(os.Args[0]) }
	}
	return nil
}

// The main thread is the one that /proc/1 shows and signals go to, so it must
// not become the restricted one. Only during init is it sure to be ours.
func init() {
	if role() != nil {
		runtime.LockOSThread()
	}
}

// RunIfGuest returns at once unless this process was started as a guest. If so
// it serves the host until their connection ends, or if it is kept, one host after
// another. Then it exits, which makes the kernel kill everything else in the sandbox.
func RunIfGuest() {
	play := role()
	if play == nil {
		return
	}
	if err := play(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serve() error {
	handed, err := confine.Receive()
	if err != nil {
		return err
	}
	conn, setup := handed.Conn, handed.Setup
	box, err := confine.Enter(setup, handed.Cgroups)
	var net *network.Network
	if err == nil {
		net, err = network.Listen(setup, box)
	}
	if replyErr := wire.NewStream(conn).Reply(struct{}{}, err); err != nil || replyErr != nil {
		return replyErr
	}
	g, err := newGuest(setup, box, net)
	if err != nil {
		return err
	}
	g.serveForks(handed.Kin)
	host, err := wire.Accept(conn)
	if err != nil {
		return err
	}
	net.Serve(host, g.table)
	if handed.Door == nil {
		return host.Serve(g.table)
	}
	g.serveKeeping()
	g.restWhenIdle()
	_ = host.Serve(g.table) // the next connection may do better
	g.outlive(host, handed.Door)
	return nil
}

// guest is what the groups of primitives share.
type guest struct {
	setup     confine.Setup
	box       *confine.Sandbox
	jobs      *shell.Shell
	sessions  *python.Sessions
	workspace *snapshot.Workspace
	net       *network.Network
	table     wire.Handlers
	applying  applying
	keeper
}

func newGuest(setup confine.Setup, box *confine.Sandbox, net *network.Network) (*guest, error) {
	g := &guest{setup: setup, box: box, net: net, jobs: shell.New(box), table: wire.Handlers{}}
	g.serveCommands()
	g.serveFiles()
	g.serveSessions()
	g.serveSnapshots()
	return g, g.serveApps(net)
}

func (g *guest) serveFiles() {
	fs := files.New(g.setup.Plan)
	wire.ReadFile.Handle(g.table, asCommand(g, fs.Read))
	wire.WriteFile.Handle(g.table, asCommand(g, fs.Write))
	wire.ListFiles.Handle(g.table, asCommand(g, fs.List))
	wire.StatFile.Handle(g.table, asCommand(g, fs.Stat))
	wire.Mkdir.Handle(g.table, asCommand(g, fs.Mkdir))
	wire.MoveFile.Handle(g.table, asCommand(g, fs.Move))
	wire.RemoveFile.Handle(g.table, asCommand(g, fs.Remove))
	wire.Upload.Handle(g.table, asCommand(g, fs.Upload))
	wire.Download.Handle(g.table, asCommand(g, fs.Download))
	g.serveCode(fs)
	wire.CollectReports.Handle(g.table, func(p wire.CollectParams, stream *wire.Stream) (struct{}, error) {
		return struct{}{}, reports.Collect(p, stream, g.box.AsCommand)
	})
}

// covered makes sure that hidden paths are hidden before a call.
func covered[In, Out any](box *confine.Sandbox, handler func(In, *wire.Stream) (Out, error)) func(In, *wire.Stream) (Out, error) {
	return func(in In, stream *wire.Stream) (out Out, err error) {
		if err := box.Cover(); err != nil {
			return out, err
		}
		return handler(in, stream)
	}
}

// asCommand gives a handler only a command's rights to files, and pauses it with the commands.
func asCommand[In, Out any](g *guest, handler func(In, *wire.Stream) (Out, error)) func(In, *wire.Stream) (Out, error) {
	return covered(g.box, func(in In, stream *wire.Stream) (out Out, err error) {
		stream.Within(&g.jobs.Gate, func() {
			err = g.box.AsCommand(func() (err error) {
				out, err = handler(in, stream)
				return err
			})
		})
		return out, err
	})
}
