package guest

import (
	"fmt"
	"os"
	"runtime"

	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/guest/files"
	"github.com/redoubt-sandbox/redoubt/internal/guest/inspect"
	"github.com/redoubt-sandbox/redoubt/internal/guest/python"
	"github.com/redoubt-sandbox/redoubt/internal/guest/shell"
	"github.com/redoubt-sandbox/redoubt/internal/guest/snapshot"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func isGuest() bool { return len(os.Args) > 0 && os.Args[0] == confine.GuestName }

// The main thread is the one that /proc/1 shows and signals go to, so it must
// not become the restricted one. Only during init is it sure to be ours.
func init() {
	if isGuest() {
		runtime.LockOSThread()
	}
}

// RunIfGuest returns at once unless this process was started as a guest. If so
// it serves the host until their connection ends, and exits, which makes the
// kernel kill everything else in the sandbox.
func RunIfGuest() {
	if !isGuest() {
		return
	}
	if err := serve(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serve() error {
	conn, setup, cgroups, err := confine.Receive()
	if err != nil {
		return err
	}
	box, err := confine.Enter(setup, cgroups)
	if replyErr := wire.NewStream(conn).Reply(struct{}{}, err); err != nil || replyErr != nil {
		return replyErr
	}
	table, jobs, workspace := wire.Handlers{}, shell.New(box), snapshot.New(setup.Plan.Workspace)
	wire.Configure.Handle(table, jobs.Configure)
	wire.Pause.Handle(table, jobs.Pause)
	wire.Exec.Handle(table, jobs.Attach)
	wire.Control.Handle(table, jobs.Control)
	wire.RunCommand.Handle(table, jobs.Run)
	wire.StartJob.Handle(table, jobs.Background)
	wire.ListJobs.Handle(table, jobs.Jobs)
	wire.ReadJob.Handle(table, jobs.Read)
	wire.WriteJob.Handle(table, jobs.Write)
	wire.WaitJob.Handle(table, jobs.Wait)
	wire.SignalJob.Handle(table, jobs.Signal)
	wire.ResizeJob.Handle(table, jobs.Resize)

	fs := files.New(setup.Plan)
	wire.ReadFile.Handle(table, asCommand(box, jobs, fs.Read))
	wire.WriteFile.Handle(table, asCommand(box, jobs, fs.Write))
	wire.ListFiles.Handle(table, asCommand(box, jobs, fs.List))
	wire.StatFile.Handle(table, asCommand(box, jobs, fs.Stat))
	wire.Mkdir.Handle(table, asCommand(box, jobs, fs.Mkdir))
	wire.MoveFile.Handle(table, asCommand(box, jobs, fs.Move))
	wire.RemoveFile.Handle(table, asCommand(box, jobs, fs.Remove))
	wire.Upload.Handle(table, asCommand(box, jobs, fs.Upload))
	wire.Download.Handle(table, asCommand(box, jobs, fs.Download))

	sessions := python.New(jobs)
	wire.RunCell.Handle(table, covered(box, sessions.Run))
	wire.ListVariables.Handle(table, sessions.Variables)
	wire.SetVariables.Handle(table, covered(box, sessions.Set))
	wire.GetVariable.Handle(table, sessions.Get)
	wire.ListSessions.Handle(table, sessions.List)
	wire.InterruptSession.Handle(table, sessions.Interrupt)
	wire.ResetSession.Handle(table, sessions.Reset)
	wire.CloseSession.Handle(table, sessions.Close)

	wire.Scan.Handle(table, covered(box, workspace.Scan))
	wire.Apply.Handle(table, covered(box, workspace.Apply))
	wire.Inspect.Handle(table, covered(box, inspect.Inspect))
	return table.Serve(conn)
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
func asCommand[In, Out any](box *confine.Sandbox, jobs *shell.Shell, handler func(In, *wire.Stream) (Out, error)) func(In, *wire.Stream) (Out, error) {
	return covered(box, func(in In, stream *wire.Stream) (out Out, err error) {
		stream.Within(&jobs.Gate, func() {
			err = box.AsCommand(func() (err error) {
				out, err = handler(in, stream)
				return err
			})
		})
		return out, err
	})
}
