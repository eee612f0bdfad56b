package guest

import (
	"github.com/redoubt-sandbox/redoubt/internal/guest/inspect"
	"github.com/redoubt-sandbox/redoubt/internal/guest/snapshot"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (g *guest) serveSnapshots() {
	g.workspace = snapshot.New(g.setup.Plan.Workspace)
	wire.Scan.Handle(g.table, covered(g.box, g.workspace.Scan))
	wire.Apply.Handle(g.table, covered(g.box, g.workspace.Apply))
	wire.Inspect.Handle(g.table, covered(g.box, inspect.Inspect))
}
