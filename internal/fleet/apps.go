package fleet

import (
	"context"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Apps returns the primitives that a sandbox's apps have registered. It counts as use, and is not logged.
func (f *Fleet) Apps(ctx context.Context, ref string) ([]wire.AppPrimitive, error) {
	call, err := f.enter(ctx, ref)
	if err != nil {
		return nil, err
	}
	defer call.done()
	return call.box.Apps(ctx)
}
