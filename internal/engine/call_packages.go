package engine

import (
	"context"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/packages"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (s *Sandbox) install(ctx context.Context, p wire.InstallParams, streams Streams) (wire.InstallResult, error) {
	if err := complete(&wire.Bounds{TimeoutS: p.Timeout}, 0); err != nil {
		return wire.InstallResult{}, err
	}
	if s.box.tether() != nil {
		return wire.InstallResult{}, errNoInstall()
	}
	request := s.installRequest()
	if request.Requirements = p.Requirements; p.Timeout != nil {
		request.Timeout = wire.Seconds(p.Timeout)
	}
	if p.Stream {
		request.Output = frameWriter{streams, wire.Stdout}
	}
	return s.packages.Install(ctx, request)
}

func errNoInstall() error {
	return fault.New(fault.Unsupported, "a sandbox in a container has the packages of its image").
		WithHint("add them to the image; or allow the index, and run pip in the sandbox")
}

func (s *Sandbox) installRequest() packages.Request {
	e := s.engine
	return packages.Request{
		Timeout: packages.DefaultTimeout, Notify: e.Notify, Policy: s.box.policy, View: s.box.View(), Ask: s.ask, Driver: e.Driver, Host: e.Host,
	}
}

// ask runs a program of Redoubt's own choosing, and returns what it printed.
func (s *Sandbox) ask(ctx context.Context, argv []string) (string, error) {
	bounds := wire.Bounds{TimeoutS: new(wire.DefaultTimeout.Seconds()), MaxOutput: wire.MaxOutput}
	o, err := relay(ctx, s, wire.RunCommand, wire.Command{Argv: argv, Bounds: bounds}, Streams{}, false)
	if err == nil && o.ExitCode != 0 {
		err = fault.New(fault.NotRunnable, "%s ended with status %d: %.2000s", argv[0], o.ExitCode, strings.TrimSpace(string(o.Stderr)))
	}
	return string(o.Stdout), err
}
