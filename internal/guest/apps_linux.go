package guest

import (
	"github.com/redoubt-sandbox/redoubt/internal/guest/apps"
	"github.com/redoubt-sandbox/redoubt/internal/guest/network"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// serveApps comes before the network is served.
func (g *guest) serveApps(net *network.Network) error {
	if !g.setup.Lasting {
		return nil
	}
	a := apps.New(g.box, g.jobs, g.setup.Plan)
	wire.RegisterApp.Handle(g.table, a.Register)
	wire.UnregisterApp.Handle(g.table, a.Unregister)
	wire.ListApps.Handle(g.table, a.List)
	wire.FindApp.Handle(g.table, a.Find)
	wire.WatchApps.Handle(g.table, a.Watch)
	wire.CallApp.Handle(g.table, a.Call)
	a.DB.Serve(g.table, wire.DescribeDB.Name, wire.QueryDB.Name, wire.ReadDB.Name, wire.ExecuteDB.Name)
	a.Browser.Serve(g.table, wire.OpenPage.Name, wire.ReadPage.Name, wire.ExtractText.Name, wire.ClickElement.Name, wire.TakeScreenshot.Name)
	desk := apps.NewDesk(&a.Registry)
	return net.ListenForApps(g.setup, g.box, desk.ServeLine, desk.ServeHTTP)
}
