package engine

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/diff"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// describeVariables describes those of a checkpoint or, if that is nil, of the present.
func (s *Sandbox) describeVariables(ctx context.Context, cp *checkpoint.Checkpoint) (n diff.Namespaces, err error) {
	n.Sessions = map[string]wire.SessionDescription{}
	var described wire.StateDescription
	switch {
	case cp == nil:
		described, err = wire.DescribeState.Do(ctx, s.box.Conn(), wire.StateParams{})
	case cp.Beside == nil:
		n.Unknown = "checkpoint " + cp.ID + " holds only files"
	default:
		for _, then := range cp.Beside.Sessions {
			n.Sessions[then.Name] = wire.SessionDescription{Missed: cmp.Or(then.Why, "the live memory of checkpoint "+cp.ID+" is gone")}
		}
		described, err = s.describeCaptured(ctx, cp)
	}
	for _, session := range described.Sessions {
		n.Sessions[session.Session] = session
	}
	return n, err
}

// describeCaptured returns nothing if neither the store nor a guest can say.
func (s *Sandbox) describeCaptured(ctx context.Context, cp *checkpoint.Checkpoint) (described wire.StateDescription, err error) {
	var stored bytes.Buffer
	if s.engine.store.ReadAttached(&stored, cp, descriptionName) == nil {
		err = json.Unmarshal(stored.Bytes(), &described)
	} else if holder := s.holder(cp.Beside.State); holder != nil {
		described, err = wire.DescribeState.Do(ctx, holder.box.Conn(), wire.StateParams{ID: cp.Beside.State})
		if fault.Is(err, fault.NotFound) || holder != s && holder.life.Err() != nil {
			err = nil
		}
	}
	return described, err
}

// diffVariables adds to a diff. A nil to is the present.
func (s *Sandbox) diffVariables(ctx context.Context, from, to *checkpoint.Checkpoint, out *wire.Diff) error {
	var before diff.Namespaces
	described := make(chan error)
	go func() {
		var err error
		before, err = s.describeVariables(ctx, from)
		described <- err
	}()
	after, err := s.describeVariables(ctx, to)
	if err = cmp.Or(<-described, err); err != nil {
		return err
	}
	diff.Variables(before, after, out)
	return nil
}
