package engine

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/tools"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (*Sandbox) listTools(context.Context, struct{}, Streams) (wire.ToolList, error) {
	return tools.List(), nil
}

func (s *Sandbox) callTool(ctx context.Context, c wire.ToolCall, _ Streams) (wire.ToolResult, error) {
	s.mu.Lock()
	if s.tools == nil {
		// Only a limit that the user set holds: what takes long becomes a job.
		s.tools = tools.New(toolbench{s}, s.box.policy.Limits.Timeout)
	}
	s.mu.Unlock()
	return s.tools.Call(ctx, c)
}

// toolbench implements tools.Sandbox.
type toolbench struct{ s *Sandbox }

func (t toolbench) Call(ctx context.Context, method string, params json.RawMessage, output func(wire.Kind, []byte) error) (json.RawMessage, error) {
	return t.s.Call(ctx, method, params, Streams{Output: output})
}

func (t toolbench) SaveBefore(ctx context.Context, label string) (id string, err error) {
	s := t.s
	if !s.box.policy.Checkpoints.Auto {
		return "", nil
	}
	release, err := s.takeTurn(ctx)
	if err != nil {
		return "", err
	}
	defer release()
	cp, err := s.capture(ctx, saving{label: label, auto: true}, false)
	if err != nil {
		return "", s.withoutCheckpoint(&beginning{method: wire.CallTool.Name}, err)
	}
	return cp.ID, nil
}

func (t toolbench) ChangedSince(ctx context.Context, id string, few int) (paths []string, total int, err error) {
	s := t.s
	release, err := s.takeTurn(ctx)
	if err != nil {
		return nil, 0, err
	}
	defer release()
	from, err := s.find(id)
	if err != nil {
		return nil, 0, err
	}
	d, err := s.diffFiles(ctx, from, nil, nil, true)
	if err != nil {
		return nil, 0, err
	}
	defer d.Close()
	for _, change := range d.Leaves[:min(len(d.Leaves), few)] {
		paths = append(paths, change.Path)
	}
	return paths, len(d.Leaves), nil
}

// Notes leaves them for the face, which tells the user.
func (t toolbench) Notes() []wire.Note {
	t.s.mu.Lock()
	defer t.s.mu.Unlock()
	return slices.Clone(t.s.notes)
}
