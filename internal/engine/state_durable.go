package engine

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// A durable checkpoint has an attachment for each session's variables, which the
// host only ever carries, and one that describes them all for a diff.
const descriptionName = "description of the variables"

func variablesName(session int) string { return fmt.Sprintf("variables of session %d", session+1) }

// makeDurable copies the variables of a new checkpoint from its parked processes to the store.
func (s *Sandbox) makeDurable(ctx context.Context, cp *checkpoint.Checkpoint, cloudpickle string) error {
	limits := s.box.policy.Checkpoints
	err := s.engine.store.Attach(ctx, cp, checkpoint.SaveOptions{Quota: limits.Quota, MinFree: limits.MinFree, Sandbox: s.options.ID},
		func(a *checkpoint.Attachments) (checkpoint.Beside, error) {
			return s.attach(ctx, a, *cp.Beside, cloudpickle)
		})
	if err == nil {
		s.durable.Store(cp)
	} else if ctx.Err() == nil {
		f := fault.From(err)
		return fault.New(f.Code, "checkpoint %s was made, but is not durable: %w", cp.ID, err).WithHint("%s", f.Hint)
	}
	return err
}

func (s *Sandbox) attach(ctx context.Context, a *checkpoint.Attachments, beside checkpoint.Beside, cloudpickle string) (checkpoint.Beside, error) {
	beside.Durable, beside.Path, beside.Sessions = true, s.family.workspace, slices.Clone(beside.Sessions)
	if beside.Apart = s.box.isApart(); beside.Apart && !s.family.lasting && beside.Path == cmp.Or(workdir(s.box.policy), scratchInside) {
		beside.Path = "" // it names nothing of the host's
	}
	if earlier := s.durable.Load(); earlier != nil {
		beside.From = cmp.Or(earlier.Beside.From, earlier.Beside.Path)
	}
	for i := range beside.Sessions {
		session := &beside.Sessions[i]
		if !session.Captured {
			continue
		}
		if err := a.Add(variablesName(i), func(w io.Writer) (err error) {
			session.Unsaved, err = s.exportVariables(ctx, w, wire.SaveVariablesParams{ID: beside.State, Session: session.Name, Cloudpickle: cloudpickle})
			return err
		}); err != nil {
			return beside, fmt.Errorf("save session %q: %w", session.Name, err)
		}
		session.Saved = true
	}
	if len(beside.Sessions) == 0 {
		return beside, nil
	}
	described, err := wire.DescribeState.Do(ctx, s.box.Conn(), wire.StateParams{ID: beside.State})
	if err != nil {
		return beside, ctx.Err() // the variables are safe, and a diff will say what it lacks
	}
	return beside, a.Add(descriptionName, func(w io.Writer) error { return json.NewEncoder(w).Encode(described) })
}

// exportVariables writes those of a parked session, and returns the ones that it could not.
func (s *Sandbox) exportVariables(ctx context.Context, w io.Writer, p wire.SaveVariablesParams) ([]wire.Loss, error) {
	carried, err := pass(ctx, s, wire.SaveVariables, p, Streams{Output: func(_ wire.Kind, data []byte) error {
		_, err := w.Write(data)
		return err
	}}, false)
	return losses(carried.Lost), err
}

// importVariables gives a session a new interpreter, with the variables that export writes.
// If that fails before it writes anything, the session is not touched.
func (s *Sandbox) importVariables(ctx context.Context, session string, export func(context.Context, io.Writer) error) (lost []wire.Loss, touched bool, err error) {
	pipe, w := io.Pipe()
	ctx, cancel := context.WithCancel(ctx)
	var exporting sync.WaitGroup
	defer func() { cancel(); _ = pipe.Close(); exporting.Wait() }()
	exporting.Go(func() { w.CloseWithError(export(ctx, w)) })
	r := bufio.NewReaderSize(pipe, 1<<20)
	if _, err := r.Peek(1); err != nil && !errors.Is(err, io.EOF) {
		return nil, false, err
	}
	var failed error
	piece := make([]byte, r.Size())
	carried, err := pass(ctx, s, wire.LoadVariables, wire.SessionParams{Session: session}, Streams{Input: func(ctx context.Context) ([]byte, error) {
		defer context.AfterFunc(ctx, func() { _ = pipe.Close() })()
		n, err := r.Read(piece)
		if !errors.Is(err, io.EOF) && ctx.Err() == nil {
			failed = err
		}
		return piece[:n], err
	}}, false)
	return losses(carried.Lost), true, cmp.Or(failed, err)
}

// revive gives the checkpoint's ith session its variables, where it cannot have its
// parked interpreter for the reason why. They come from the store, or else from
// the ancestor that has it parked. The sandbox is not paused.
func (s *Sandbox) revive(ctx context.Context, cp *checkpoint.Checkpoint, i int, why string) wire.RestoredSession {
	then, holder := cp.Beside.Sessions[i], s.elder.holder(cp.Beside.State)
	t := wire.RestoredSession{Name: then.Name, Source: wire.MemoryNone, Why: why, Missing: then.Unsaved}
	export := func(_ context.Context, w io.Writer) error {
		return s.engine.store.ReadAttached(w, cp, variablesName(i))
	}
	if !then.Captured {
		t.Why = "the checkpoint did not capture it: " + then.Why
		return t
	}
	s.junction.sessions.Store(true)
	if holder != nil {
		m, apart := s.inheritLive(ctx, cp.Beside.State, then.Name)
		if apart == "" && holder == s.host {
			return wire.RestoredSession{Name: then.Name, Source: wire.MemoryLive, LeftBehind: union(then.LeftBehind, remarks(m.LeftBehind))}
		}
		t.Why = cmp.Or(apart, "it is parked in another sandbox")
	}
	switch {
	case ctx.Err() != nil:
		t.Why = "the restore was cancelled"
		return t
	case then.Saved:
	case holder != nil:
		export = func(ctx context.Context, w io.Writer) (err error) {
			t.Missing, err = holder.exportVariables(ctx, w, wire.SaveVariablesParams{ID: cp.Beside.State, Session: then.Name, Cloudpickle: *cmp.Or(s.family.cloudpickle.Load(), new(""))})
			return err
		}
	default:
		t.Why += ", and the checkpoint is not durable"
		return t
	}
	lost, touched, err := s.importVariables(ctx, then.Name, export)
	if err != nil && !touched {
		return wire.RestoredSession{Name: then.Name, Source: wire.MemoryNone, Why: "its variables could not be had: " + remark(err.Error())}
	} else if err != nil {
		s.closeSession(then.Name)
		return wire.RestoredSession{Name: then.Name, Source: wire.MemoryEnded, Why: "its saved variables did not load: " + remark(err.Error())}
	}
	t.Source, t.LeftBehind = wire.MemorySaved, then.LeftBehind
	t.Missing = slices.Concat(t.Missing, slices.DeleteFunc(lost, func(l wire.Loss) bool {
		return slices.ContainsFunc(t.Missing, func(known wire.Loss) bool { return known.Name == l.Name })
	}))
	return t
}
