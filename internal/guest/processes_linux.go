package guest

import (
	"github.com/redoubt-sandbox/redoubt/internal/guest/python"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (g *guest) serveCommands() {
	wire.Configure.Handle(g.table, g.jobs.Configure)
	wire.Pause.Handle(g.table, g.pause)
	wire.Exec.Handle(g.table, g.jobs.Attach)
	wire.Control.Handle(g.table, g.jobs.Control)
	wire.RunCommand.Handle(g.table, g.jobs.Run)
	wire.StartJob.Handle(g.table, g.jobs.Background)
	wire.ListJobs.Handle(g.table, g.jobs.Jobs)
	wire.ReadJob.Handle(g.table, g.jobs.Read)
	wire.WriteJob.Handle(g.table, g.jobs.Write)
	wire.WaitJob.Handle(g.table, g.jobs.Wait)
	wire.SignalJob.Handle(g.table, g.jobs.Signal)
	wire.ResizeJob.Handle(g.table, g.jobs.Resize)
	wire.Measure.Handle(g.table, g.jobs.Measure)
}

func (g *guest) serveSessions() {
	g.sessions = python.New(g.jobs)
	wire.RunCell.Handle(g.table, covered(g.box, g.sessions.Run))
	wire.ListVariables.Handle(g.table, g.sessions.Variables)
	wire.SetVariables.Handle(g.table, covered(g.box, g.sessions.Set))
	wire.GetVariable.Handle(g.table, g.sessions.Get)
	wire.ListSessions.Handle(g.table, g.sessions.List)
	wire.InterruptSession.Handle(g.table, g.sessions.Interrupt)
	wire.ResetSession.Handle(g.table, g.sessions.Reset)
	wire.CloseSession.Handle(g.table, g.sessions.Close)
	wire.Park.Handle(g.table, g.sessions.Park)
	wire.Resume.Handle(g.table, g.sessions.Resume)
	wire.DropStates.Handle(g.table, g.sessions.Drop)
	wire.UnpinState.Handle(g.table, g.sessions.Unpin)
	wire.SaveVariables.Handle(g.table, covered(g.box, g.sessions.SaveVariables))
	wire.LoadVariables.Handle(g.table, covered(g.box, g.sessions.LoadVariables))
	wire.DescribeState.Handle(g.table, covered(g.box, g.sessions.Describe))
}
