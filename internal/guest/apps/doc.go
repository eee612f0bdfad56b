// Package apps keeps the primitives that programs in the sandbox have registered,
// and calls them. It also starts the built-in apps, which speak the same protocol.
//
//	a := apps.New(box, jobs, plan)
//	wire.CallApp.Handle(table, a.Call)
//	go apps.NewDesk(&a.Registry).ServeLine(conn)
//
// An app is the sandbox's code, so all that it sends is bounded. Any process of
// the sandbox can register under any app's id.
package apps
