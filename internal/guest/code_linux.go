package guest

import (
	"github.com/redoubt-sandbox/redoubt/internal/guest/code"
	"github.com/redoubt-sandbox/redoubt/internal/guest/files"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (g *guest) serveCode(fs *files.Files) {
	c := &code.Code{Files: fs, AsCommand: g.box.AsCommand, Gate: &g.jobs.Gate}
	wire.SearchCode.Handle(g.table, covered(g.box, c.Search))
	wire.SearchRepo.Handle(g.table, covered(g.box, c.Search))
	wire.ListSymbols.Handle(g.table, asCommand(g, c.Symbols))
	wire.ReadSymbol.Handle(g.table, asCommand(g, c.ReadSymbol))
	wire.ReplaceSymbol.Handle(g.table, asCommand(g, c.PatchSymbol))
}
