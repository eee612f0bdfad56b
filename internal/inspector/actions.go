package inspector

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// A gateway's sandbox is acted on by a call, as by any client. A workspace is acted on as by the command line.

// request holds the parameters of every action.
type request struct {
	Subject    string `json:"subject"`
	Checkpoint string `json:"checkpoint"`
	To         string `json:"to"`
	DryRun     bool   `json:"dry_run"`
	Force      bool   `json:"force"`
	Name       string `json:"name"`
	Run        int64  `json:"run"`
	Host       string `json:"host"`
}

// act decodes an action, which then goes on to its end even if the page is closed.
func act(in *Inspector, action func(context.Context, *subject, request) (any, error)) handler {
	return func(r *http.Request) (any, error) {
		var asked request
		if err := decode(r, &asked); err != nil {
			return nil, err
		}
		s, err := in.subject(r.Context(), asked.Subject)
		if err != nil {
			return nil, err
		}
		return action(context.WithoutCancel(r.Context()), s, asked)
	}
}

func call[In, Out any](ctx context.Context, in *Inspector, s *subject, p wire.Primitive[In, Out], params In) (out Out, err error) {
	encoded, err := json.Marshal(params)
	if err == nil {
		encoded, err = in.Fleet.Call(ctx, s.ID, p.Name, encoded, engine.Streams{})
	}
	if err == nil {
		err = json.Unmarshal(encoded, &out)
	}
	return out, err
}

func errEmbedded(s *subject) error {
	return fault.New(fault.Unsupported, "%s belongs to the program that opened it, and only that can do this", s.Name).
		WithHint("a sandbox that is made through a gateway, with redoubt.connect(), can be driven from here")
}

// compare is a diff that needs more than the store: the present, or variables that are only in memory.
func (in *Inspector) compare(ctx context.Context, s *subject, r request) (any, error) {
	switch s.Kind {
	case kindSandbox:
		return call(ctx, in, s, wire.DiffFiles, wire.DiffParams{From: r.Checkpoint, To: r.To, Variables: true})
	case kindEmbedded:
		return nil, errEmbedded(s)
	}
	p, err := in.policyFor(s.Key)
	if err != nil {
		return nil, err
	}
	d, err := in.Engine.Diff(ctx, p, r.Checkpoint)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	from, errFrom := in.Engine.Stored(d.From)
	to, errTo := in.Engine.Stored(d.To)
	if err := errors.Join(errFrom, errTo); err != nil {
		return nil, err
	}
	return in.Engine.Between(ctx, p, from, to)
}

func (in *Inspector) restore(ctx context.Context, s *subject, r request) (any, error) {
	switch s.Kind {
	case kindSandbox:
		return call(ctx, in, s, wire.RestoreState, wire.RestoreParams{CheckpointID: r.Checkpoint, DryRun: r.DryRun, Force: r.Force})
	case kindEmbedded:
		return nil, errEmbedded(s)
	}
	p, err := in.policyFor(s.Key)
	if err != nil {
		return nil, err
	}
	o, err := in.Engine.Restore(ctx, p, r.Checkpoint, engine.RewindOptions{DryRun: r.DryRun})
	if err != nil {
		return nil, err
	}
	return wire.Restored{RestoredTo: o.Target, Saved: o.Saved, FilesChanged: len(o.Files), Warnings: o.Warnings, DryRun: r.DryRun}, nil
}

// fork makes a sandbox of the gateway's. Of anything but another, it has only the files.
func (in *Inspector) fork(ctx context.Context, s *subject, r request) (any, error) {
	if s.Kind == kindSandbox {
		return in.Fleet.Fork(ctx, s.ID, wire.ForkRequest{ForkParams: wire.ForkParams{CheckpointID: r.Checkpoint}, Name: r.Name}, false)
	}
	cp := in.Engine.Recorded(s.Key, r.Checkpoint)
	if cp == nil {
		return nil, fault.New(fault.NotFound, "%s has no whole checkpoint %.40q", s.Name, r.Checkpoint).
			WithHint("automatic checkpoints are thinned out as they age, and a scratch workspace's go with it")
	}
	return in.Fleet.CreateFrom(ctx, wire.SandboxConfig{Name: r.Name, Options: wire.Options{Workspace: wire.Text(s.Path)}}, cp)
}

func (s *subject) live(number int64) (liveRun, error) {
	if i := slices.IndexFunc(s.Runs, func(r liveRun) bool { return r.Number == number }); i >= 0 {
		return s.Runs[i], nil
	}
	return liveRun{}, fault.New(fault.NotFound, "run %d is not live in %s", number, s.Name).WithHint("it may have just ended")
}

func (in *Inspector) allow(ctx context.Context, s *subject, r request) (any, error) {
	if s.Kind == kindSandbox {
		return call(ctx, in, s, wire.AllowHosts, wire.HostsParams{Hosts: []string{r.Host}})
	} else if _, err := s.live(r.Run); err != nil {
		return nil, err
	}
	p, err := in.policyFor(in.Engine.StateDir) // any folder will do, as the run is named; a fork's key may be none
	if err != nil {
		return nil, err
	}
	return in.Engine.Allow(p, r.Run, []string{r.Host})
}

// stop stops a gateway's sandbox. Of any other run it ends the work, which is then saved as usual.
func (in *Inspector) stop(ctx context.Context, s *subject, r request) (any, error) {
	if s.Kind == kindSandbox {
		return in.Fleet.Stop(ctx, s.ID, "")
	} else if _, err := s.live(r.Run); err != nil {
		return nil, err
	}
	return struct{}{}, in.Engine.Halt(r.Run, r.Force)
}

func (in *Inspector) start(ctx context.Context, s *subject, _ request) (any, error) {
	return in.Fleet.Start(ctx, s.ID)
}
