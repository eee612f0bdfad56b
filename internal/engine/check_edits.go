package engine

import (
	"cmp"
	"context"
	"path"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// patchSymbol replaces a symbol, with tests as the check.
func (s *Sandbox) patchSymbol(ctx context.Context, p wire.TestedPatchParams, _ Streams) (out wire.TestedPatch, err error) {
	if p.TestCommand == nil {
		usual, ok := map[string]wire.Text{".py": "pytest", ".go": "go test ./...", ".rs": "cargo test"}[path.Ext(string(p.Path))]
		if !ok {
			return out, fault.New(fault.Invalid, "test_command is required for a file of this language").WithHint(`give one such as npm test, or "" to run none`)
		}
		p.TestCommand = &usual
	}
	// The guest's primitive has this one's name, and so takes the automatic checkpoint if there is no check.
	patch := func(ctx context.Context) (result any, err error) {
		out.Patched, err = relay(ctx, s, wire.ReplaceSymbol, p.PatchParams, Streams{}, false)
		return out.Patched, err
	}
	if *p.TestCommand == "" {
		_, err = patch(ctx)
		out.Passed = err == nil
		return out, err
	}
	check := wire.Check{Tests: *p.TestCommand, MinTests: new(0), TimeoutS: p.TimeoutS, OnFailure: wire.RollBack}
	_, c, err := s.checked(ctx, check, work{paths: []string{string(p.Path)}, do: patch})
	if out.Passed, out.RolledBack, out.TestOutput, out.Check = c.Passed, c.RolledBack, c.Output, &c; c.RolledBack {
		out.BytesWritten = 0
	}
	c.Output = ""
	return out, err
}

func (s *Sandbox) safeEdit(ctx context.Context, p wire.SafeEditParams, _ Streams) (edited wire.SafeEdited, err error) {
	switch {
	case p.Path == "":
		return edited, fault.New(fault.Invalid, "path is required").WithHint("name the file to edit")
	case p.TestCommand == "":
		return edited, fault.New(fault.Invalid, "test_command is required").WithHint("give one such as pytest, or write without tests by %s", wire.WriteFile.Name)
	}
	label := cmp.Or(p.CheckpointLabel, wire.SafeEdit.Name)
	if err := checkLabel(label); err != nil {
		return edited, err
	}
	check := wire.Check{Tests: p.TestCommand, MinTests: &p.MinTests, TimeoutS: p.TimeoutS, OnFailure: wire.RollBack}
	_, c, err := s.checked(ctx, check, work{label: label, paths: []string{string(p.Path)}, do: func(ctx context.Context) (any, error) {
		written, err := nested(ctx, s, wire.WriteFile, p.WriteParams)
		edited.Diff = written.Diff
		return written, err
	}})
	if err != nil && c.CheckpointID != "" && isRefusal(err) {
		edited.Error, err = err.Error(), nil
	}
	edited.Passed, edited.RolledBack, edited.CheckpointID, edited.TestOutput, edited.Check = c.Passed, c.RolledBack, c.CheckpointID, c.Output, c
	edited.Check.Output = ""
	return edited, err
}
