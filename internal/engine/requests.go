package engine

import (
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/packages"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (s *Sandbox) installRequest() packages.Request {
	e := s.engine
	return packages.Request{
		Timeout: packages.DefaultTimeout, Notify: e.Notify, Policy: s.box.policy, View: s.box.View(), Ask: s.ask, Driver: e.Driver, Host: e.Host,
	}
}

// outputWriter writes to a call's Data.
type outputWriter struct{ streams Streams }

func (w outputWriter) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, 1<<20) {
		if err := w.streams.emit(wire.Data, piece); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}
