package python

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	// describePatience is for a kernel that cannot keep its own time: see kernel/fingerprints.py.
	describePatience = 15 * time.Second
	maxSaved         = 1 << 40
)

// SaveVariables implements wire.SaveVariables.
func (s *Sessions) SaveVariables(p wire.SaveVariablesParams, stream *wire.Stream) (saved wire.Carried, err error) {
	from, err := s.states.find(p.ID)
	if err != nil {
		return saved, err
	}
	name := cmp.Or(p.Session, wire.DefaultSession)
	at := slices.IndexFunc(from.images, func(one *image) bool { return one.Session == name })
	switch {
	case at < 0:
		return saved, fault.New(fault.NotFound, "there was no session %q", name)
	case from.images[at].Missed != "":
		return saved, fault.New(fault.Conflict, "%s", from.images[at].Missed)
	case from.images[at].process == nil:
		return saved, nil
	}
	size := int64(0)
	err = from.images[at].process.consult(stream.Context(), call{Method: "save", Params: p, result: &saved}, func(data []byte) error {
		if size += int64(len(data)); size > maxSaved {
			return errGarbled
		}
		return stream.SendPieces(wire.Data, data)
	})
	return saved, err
}

// LoadVariables implements wire.LoadVariables.
func (s *Sessions) LoadVariables(p wire.SessionParams, stream *wire.Stream) (wire.Carried, error) {
	found, err := s.find(p.Session, true)
	if err != nil {
		return wire.Carried{}, err
	}
	// Not a reset, in which the old interpreter would flush its buffers into the restored files.
	s.replace(found.name, nil)
	var loaded struct {
		wire.Carried
		Cells int `json:"cells"`
	}
	err = s.call(p.Session, stream, call{Method: "load", Params: p, input: true, result: &loaded})
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := s.byName[found.name]; now != nil {
		now.cells = max(now.cells, min(loaded.Cells, 1<<30)) // tracebacks name a cell by its number
	}
	return loaded.Carried, err
}

// Describe implements wire.DescribeState.
func (s *Sessions) Describe(p wire.StateParams, stream *wire.Stream) (all wire.StateDescription, err error) {
	from := &state{}
	if p.ID == "" {
		s.jobs.Gate.Enter()
		from.images = s.capture(from.covers, 0, func() {})
		s.jobs.Gate.Leave()
		defer from.end()
	} else if from, err = s.states.find(p.ID); err != nil {
		return all, err
	}
	ctx, cancel := context.WithTimeoutCause(stream.Context(), describePatience, errTimedOut)
	defer cancel()
	sideBySide(from.images, &all.Sessions, func(one *image) wire.SessionDescription { return one.describe(ctx) })
	return all, context.Cause(stream.Context())
}

// describe takes the list of variables and then each fingerprint, so that one
// value that hangs or crashes costs only the fingerprints that are still to come.
func (i *image) describe(ctx context.Context) wire.SessionDescription {
	d := wire.SessionDescription{Session: i.Session, Missed: i.Missed}
	if i.process == nil {
		return d
	}
	listed := false
	err := i.process.consult(ctx, call{Method: "describe", Params: struct{}{}, result: &struct{}{}}, func(data []byte) error {
		var one struct {
			At          int
			Fingerprint string
		}
		switch {
		case !listed && len(data) <= 4*maxText && decode(data, &d.Variables):
			listed, d.Variables = true, d.Variables[:min(len(d.Variables), maxVariables)]
		case listed && len(data) < 200 && decode(data, &one) && one.At >= 0 && one.At < len(d.Variables):
			d.Variables[one.At].Fingerprint = one.Fingerprint
		default:
			return errGarbled
		}
		return nil
	})
	if !listed {
		d.Variables, d.Missed = nil, cmp.Or(err, errGarbled).Error()
	}
	return d
}

// consult has a copy serve a call, and ends it. Nothing that the call does can reach a session.
func (p *parked) consult(ctx context.Context, c call, output func([]byte) error) error {
	var worker *parked
	err := p.enter()
	if err == nil {
		worker, err = p.fork()
		p.jobs.Gate.Leave()
	}
	if err != nil {
		return fault.New(fault.NotFound, "%w", err)
	}
	defer worker.end()
	ctx, stop := untilStuck(ctx, worker.held.PID(), func() bool { return true })
	defer stop()
	defer context.AfterFunc(ctx, worker.link.hangUp)()
	channel := worker.link.channel()
	for err = channel.SendJSON(wire.Request, c); err == nil; {
		var kind wire.Kind
		var data []byte
		switch kind, data, err = receive(channel); {
		case err != nil:
		case kind == wire.Data:
			err = output(data)
		case kind == wire.Result && len(data) <= maxText && decode(data, c.result):
			return nil
		case kind == wire.Failure:
			var refusal *fault.Error
			if refusal, err = readFailure(data); err == nil {
				return refusal
			}
		default:
			err = errGarbled
		}
	}
	if cause := context.Cause(ctx); cause != nil && !errors.Is(cause, errTimedOut) {
		return cause
	}
	return fault.New(fault.Internal, "the variables could not be read: %w", cmp.Or(context.Cause(ctx), explain(err)))
}
