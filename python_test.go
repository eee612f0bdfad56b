//go:build linux

package redoubt_test

import (
	"context"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
)

func openWithPython(t *testing.T) *redoubt.Sandbox {
	sb := open(t, redoubt.Options{})
	if sb.Info().Python == "" {
		testmain.Missing(t, "python3 is not installed")
	}
	return sb
}

func TestSessions(t *testing.T) {
	sb, ctx := openWithPython(t), t.Context()
	py, other := sb.Python(""), sb.Python("other")
	expect.OK(t, py.Set(ctx, map[string]any{"big": int64(1<<62 + 1), "text": "héllo"}))
	cell, err := py.Run(ctx, "big += 1\nprint(text)\nclass Page:\n    def _repr_html_(self): return '<b>hi</b>'\nPage()", nil)
	if expect.OK(t, err); cell.Number != 1 || cell.Stdout != "héllo\n" || len(cell.Displays) != 1 || cell.Displays[0]["text/html"] != "<b>hi</b>" {
		t.Errorf("%+v", cell)
	}
	var big int64
	if expect.OK(t, py.Get(ctx, "big", &big)); big != 1<<62+2 {
		t.Error(big)
	}
	wantError(t, py.Get(ctx, "text", &big), redoubt.ErrInvalid, "text")
	wantError(t, other.Get(ctx, "big", &big), redoubt.ErrNotFound, "big")
	wantError(t, py.Set(ctx, map[string]any{"f": func() {}}), redoubt.ErrInvalid)

	variables, err := py.Variables(ctx)
	if expect.OK(t, err); len(variables) < 2 || variables[0].Type == "" {
		t.Errorf("%+v", variables)
	}
	expect.OK(t, other.Close(ctx))
	sessions, err := sb.Sessions(ctx)
	if expect.OK(t, err); len(sessions) != 1 || sessions[0].Name != "default" || sessions[0].Version == "" {
		t.Errorf("%+v", sessions)
	}
	expect.OK(t, py.Reset(ctx))
	cell, err = py.Run(ctx, "pass\nbig", nil)
	if expect.OK(t, err); cell.Exception == nil || cell.Exception.Type != "NameError" || cell.Exception.Line != 2 {
		t.Errorf("%+v", cell)
	}
}

func TestAnInterruptedCellKeepsItsVariables(t *testing.T) {
	py := openWithPython(t).Python("")
	const code = "import time\nkept = 7\nprint('ready', flush=True)\ntime.sleep(600)"
	ctx, cancel := context.WithCancel(t.Context())
	cell, err := py.Run(ctx, code, &redoubt.RunOptions{Stdout: writerFunc(func([]byte) error { cancel(); return nil })})
	if wantError(t, err, context.Canceled); cell == nil || !cell.Interrupted || cell.StateLost {
		t.Errorf("%+v", cell)
	}
	var kept int
	if expect.OK(t, py.Get(t.Context(), "kept", &kept)); kept != 7 {
		t.Error(kept)
	}
	cell, err = py.Run(t.Context(), code, &redoubt.RunOptions{Stdout: writerFunc(func([]byte) error { return py.Interrupt(t.Context()) })})
	if expect.OK(t, err); !cell.Interrupted {
		t.Errorf("%+v", cell)
	}
}

func TestMemoryIsRewoundWithFiles(t *testing.T) {
	sb, ctx := openWithPython(t), t.Context()
	py := sb.Python("")
	expect.OK(t, py.Set(ctx, map[string]any{"x": 1}))
	before, err := sb.CheckpointWith(ctx, redoubt.CheckpointOptions{Durable: true})
	if expect.OK(t, err); !before.Durable || len(before.Sessions) != 1 || !before.Sessions[0].Saved {
		t.Fatalf("%+v", before)
	}
	cell, err := py.RunAtomic(ctx, "y = 1; open('undone', 'w').close(); 1 / 0", nil)
	if expect.OK(t, err); !cell.RolledBack {
		t.Errorf("%+v", cell)
	}
	_, err = py.Run(ctx, "x = 2; open('f', 'w').write('new\\n')", nil)
	expect.OK(t, err)
	d, err := sb.Diff(ctx, nil)
	if expect.OK(t, err); len(d.Files) != 1 || !strings.Contains(d.Patch, "+new\n") || len(d.Variables) != 1 || d.Variables[0].After.Value != "2" {
		t.Errorf("%+v", d)
	}
	restored, err := sb.Restore(ctx, before.ID, nil)
	expect.OK(t, err)
	var x int
	if expect.OK(t, py.Get(ctx, "x", &x)); x != 1 || restored.Sessions[0].Source != redoubt.MemoryLive || restored.FilesChanged != 1 {
		t.Errorf("x is %d after %+v", x, restored)
	}
}
