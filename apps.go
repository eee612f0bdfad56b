package redoubt

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// AppPrimitive is a primitive that a program in the sandbox has registered, for Call.
type AppPrimitive struct {
	Name, AppID, Description  string
	InputSchema, OutputSchema json.RawMessage
	// Active is false from a call that could not reach the app until it registers again.
	Active bool
}

// Apps lists the registered primitives.
func (sb *Sandbox) Apps(ctx context.Context) ([]AppPrimitive, error) {
	return sb.listApps(ctx, wire.ListAppsParams{})
}

// AwaitApp waits until an app has registered, or ctx ends.
func (sb *Sandbox) AwaitApp(ctx context.Context, appID string) error {
	for {
		list, err := sb.listApps(ctx, wire.ListAppsParams{AppID: appID, WaitS: time.Hour.Seconds()})
		if err != nil || slices.ContainsFunc(list, func(p AppPrimitive) bool { return p.Active }) {
			return err
		}
	}
}

func (sb *Sandbox) listApps(ctx context.Context, params wire.ListAppsParams) (list []AppPrimitive, err error) {
	var listed wire.AppList
	err = sb.do(ctx, call{Method: wire.ListApps.Name, Params: params}, &listed)
	for _, p := range listed.Primitives {
		list = append(list, AppPrimitive{p.Name, p.AppID, p.Description, p.InputSchema, p.OutputSchema, p.Status == wire.AppActive})
	}
	return list, err
}
