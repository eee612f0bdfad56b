package fleet

import (
	"context"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Grant is engine.Sandbox.Grant.
func (f *Fleet) Grant(ctx context.Context, ref string, g view.Grant) error {
	return f.widen(ctx, ref, "grant it files", func(box *engine.Sandbox) error { return box.Grant(g) })
}

// InstallShared is engine.Sandbox.InstallShared.
func (f *Fleet) InstallShared(ctx context.Context, ref string, p wire.InstallParams, streams engine.Streams) (result wire.InstallResult, err error) {
	err = f.widen(ctx, ref, "change its environment", func(box *engine.Sandbox) (err error) {
		result, err = box.InstallShared(ctx, p, streams)
		return err
	})
	return result, err
}

func (f *Fleet) widen(ctx context.Context, ref, action string, work func(*engine.Sandbox) error) error {
	if err := engine.MayWiden(ctx, action); err != nil {
		return err
	}
	call, err := f.enter(ctx, ref)
	if err != nil {
		return err
	}
	defer call.done()
	return work(call.box)
}
