package engine

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// namespaces is what is known of the sessions' variables at one end of a diff.
type namespaces struct {
	sessions map[string]wire.SessionDescription
	// unknown, if set, is why nothing can be said of any other session. Otherwise there was none.
	unknown string
}

func (n namespaces) variables(session string) (byName map[string]*wire.Fingerprinted, missed string) {
	described, ok := n.sessions[session]
	if !ok {
		return nil, n.unknown
	}
	byName = map[string]*wire.Fingerprinted{}
	for i, v := range described.Variables {
		byName[v.Name] = &described.Variables[i]
	}
	return byName, described.Missed
}

// describeVariables describes those of a checkpoint or, if that is nil, of the present.
func (s *Sandbox) describeVariables(ctx context.Context, cp *checkpoint.Checkpoint) (n namespaces, err error) {
	n.sessions = map[string]wire.SessionDescription{}
	var described wire.StateDescription
	switch {
	case cp == nil:
		described, err = wire.DescribeState.Do(ctx, s.box.Conn(), wire.StateParams{})
	case cp.Beside == nil:
		n.unknown = "checkpoint " + cp.ID + " holds only files"
	default:
		for _, then := range cp.Beside.Sessions {
			n.sessions[then.Name] = wire.SessionDescription{Missed: cmp.Or(then.Why, "the live memory of checkpoint "+cp.ID+" is gone")}
		}
		described, err = s.describeCaptured(ctx, cp)
	}
	for _, session := range described.Sessions {
		n.sessions[session.Session] = session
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
	var before namespaces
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
	compareNamespaces(before, after, out)
	return nil
}

func compareNamespaces(before, after namespaces, out *wire.Diff) {
	for _, session := range keysOf(before.sessions, after.sessions) {
		was, missedThen := before.variables(session)
		is, missedNow := after.variables(session)
		if why := cmp.Or(missedThen, missedNow); why != "" {
			out.Uncompared = append(out.Uncompared, wire.Loss{Name: session, Why: why})
			continue
		}
		for _, name := range keysOf(was, is) {
			if status := compareVariable(was[name], is[name]); status != "" {
				out.Variables = append(out.Variables, wire.DiffVariable{Session: session, Name: name, Status: status, Before: was[name], After: is[name]})
				out.HasChanges = out.HasChanges || status != statusUnknown
			}
		}
	}
}

const statusUnknown = "unknown"

// compareVariable returns "" for one that is the same.
func compareVariable(was, is *wire.Fingerprinted) (status string) {
	switch {
	case was == nil:
		return "added"
	case is == nil:
		return "removed"
	case was.Type != is.Type || !slices.Equal(was.Shape, is.Shape) || !slices.Equal(was.Columns, is.Columns):
		return "changed"
	case was.Fingerprint == "" || is.Fingerprint == "":
		return statusUnknown
	case was.Fingerprint != is.Fingerprint:
		return "changed"
	}
	return ""
}

func keysOf[V any](a, b map[string]V) []string {
	return union(slices.Collect(maps.Keys(a)), slices.Collect(maps.Keys(b)))
}
