package engine

import (
	"context"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// These reach beyond a sandbox's policy, so they are for its host, and are no primitives.

// The events that they log.
const (
	EventGranted         = "sandbox.granted"
	EventInstalledShared = "environment.installed"
)

// Grant gives the running sandbox one more file or folder, at its own path, within the ceiling. It lasts
// until the guest ends: no checkpoint covers it, and no fork has it. So a sandbox can be started before its work is known.
func (s *Sandbox) Grant(g view.Grant) error {
	guest, ok := s.box.Guest.(driver.Granter)
	if !ok {
		return fault.New(fault.Unsupported, "only a local sandbox takes a grant while it runs").WithHint("upload the file")
	} else if err := guest.Grant(g); err != nil {
		return err
	}
	return s.log(EventGranted, map[string]any{"path": wire.Text(g.Path), "writable": g.Writable})
}

// InstallShared is wire.Install into the sandbox's virtual environment itself, for all who use that.
func (s *Sandbox) InstallShared(ctx context.Context, p wire.InstallParams, streams Streams) (wire.InstallResult, error) {
	request := s.installRequest()
	request.Shared, request.Requirements, request.Output = true, p.Requirements, frameWriter{streams, wire.Stdout}
	if p.Timeout != nil {
		request.Timeout = wire.Seconds(p.Timeout)
	}
	result, err := s.packages.Install(ctx, request)
	if err != nil {
		return result, err
	}
	return result, s.log(EventInstalledShared, map[string]any{"environment": wire.Text(request.View.Python.Venv), "installed": result.Installed})
}
