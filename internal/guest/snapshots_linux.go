package guest

import (
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/guest/inspect"
	"github.com/redoubt-sandbox/redoubt/internal/guest/snapshot"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (g *guest) serveSnapshots() {
	g.workspace = snapshot.New(g.setup.Plan.Workspace)
	// A container's own folder may share its file system with the workspace, and its covers cannot move.
	if g.workspace.Processes = g.jobs.Running; !g.box.Contained() {
		g.workspace.Masks = view.OwnDir
	}
	wire.Scan.Handle(g.table, covered(g.box, g.workspace.Scan))
	wire.Apply.Handle(g.table, covered(g.box, g.apply))
	wire.Changed.Handle(g.table, g.workspace.Changed)
	wire.Settle.Handle(g.table, g.workspace.Settle)
	g.table.HandleIfSaved(g.workspace.Differs)
	wire.Inspect.Handle(g.table, covered(g.box, inspect.Inspect))
}

func (g *guest) apply(p wire.ApplyParams, s *wire.Stream) (struct{}, error) {
	g.applying.RLock()
	defer g.applying.RUnlock()
	if p.Uncovered {
		return g.workspace.ApplyThrough(g.box.Uncovered, p, s)
	}
	return g.workspace.Apply(p, s)
}
