package guest

import (
	"github.com/redoubt-sandbox/redoubt/internal/confine"
	"github.com/redoubt-sandbox/redoubt/internal/guest/python"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// serveForks comes after the sessions and the snapshots.
func (g *guest) serveForks(host *confine.Kin) {
	if !g.setup.Lasting {
		return
	}
	if root := g.setup.Plan.Overlay.Root; root != "" {
		g.workspace.Overlay(g.box.Upper, tree.Digest([]byte(root)))
	}
	go g.box.ServeForks(host, g.sessions.Bequeath)
	wire.Inherit.Handle(g.table, (&python.Heir{Sessions: g.sessions, Box: g.box}).Inherit)
	wire.Vacate.Handle(g.table, g.vacate)
}

func (g *guest) vacate(none struct{}, _ *wire.Stream) (struct{}, error) {
	g.keep(nil)
	g.jobs.KillAll()
	return none, nil
}
