//go:build linux

package lying

import (
	"context"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/cli"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// patience is far more than anything here takes, and far less than a silent guest gets unhurried.
const patience = 50 * time.Second

// world is a state folder, which many lies share.
type world struct {
	root   string
	driver *fakeDriver
	config engine.Config
	engine *engine.Engine
}

// newWorld ends by checking that the store is sound, that no event is huge, and that the host wrote nowhere else.
func newWorld(t *testing.T) *world {
	root, err := filepath.EvalSymlinks(t.TempDir())
	expect.OK(t, err)
	w := &world{root: root, driver: new(fakeDriver)}
	expect.OK(t, os.Mkdir(root+"/home", 0o700))
	w.config = engine.Config{StateDir: root + "/state", Driver: w.driver, Host: view.Host{Env: policy.Environ{"HOME": root + "/home"}, Cwd: root}}
	w.engine = engine.New(w.config)
	t.Cleanup(func() {
		defer w.engine.Close()
		report, err := w.engine.Check(context.Background())
		if expect.OK(t, err); len(report.Problems) > 0 {
			t.Errorf("the store has problems: %+v", report.Problems)
		}
		expect.OK(t, w.engine.Events(context.Background(), eventlog.Filter{}, false, func(e eventlog.Event) error {
			if len(e.Data) > 256<<10 {
				t.Errorf("an event %s has %d bytes", e.Type, len(e.Data))
			}
			return nil
		}))
		expect.OK(t, filepath.WalkDir(root, func(name string, _ fs.DirEntry, err error) error {
			if name == w.config.StateDir {
				return fs.SkipDir
			} else if rel, _ := filepath.Rel(root, name); !slices.Contains([]string{".", "home", "work", ".mcp.json"}, filepath.Base(rel)) && !strings.HasPrefix(filepath.Base(rel), "workspace") {
				t.Errorf("the host wrote %s", rel)
			}
			return err
		}))
	})
	return w
}

// scene is a workspace with one checkpoint, "good".
type scene struct {
	*testing.T
	*world
	policy  policy.Policy
	sandbox *engine.Sandbox // or nil
}

func (w *world) newScene(t *testing.T) *scene {
	s := &scene{T: t, world: w, policy: policy.Default()}
	var err error
	s.policy.Workspace, err = os.MkdirTemp(w.root, "workspace")
	expect.OK(t, err)
	s.policy.Checkpoints.MinFree = 0
	expect.OK(t, os.WriteFile(s.policy.Workspace+"/work", []byte("original"), 0o644))
	_, err = w.engine.Checkpoint(t.Context(), s.policy, "good")
	expect.OK(t, err)
	return s
}

func (s *scene) open(ctx context.Context) (err error) {
	s.sandbox, err = s.engine.Open(ctx, s.policy, engine.OpenOptions{Forked: func(fork *engine.Sandbox) { _ = fork.Close() }})
	return err
}

func (s *scene) call(ctx context.Context, method, params string) error {
	_, err := s.sandbox.Call(ctx, method, json.RawMessage(params), engine.Streams{})
	return err
}

func (s *scene) run(ctx context.Context) error {
	_, err := s.engine.Run(ctx, s.policy, engine.Command{Argv: []string{"change"}})
	return err
}

// promptly fails the test if do hangs.
func (s *scene) promptly(what string, do func() error) error {
	s.Helper()
	done := make(chan error, 1)
	go func() { done <- do() }()
	select {
	case err := <-done:
		return err
	case <-time.After(patience):
		s.Fatalf("%s hangs", what)
		return nil
	}
}

// wantClear checks what a person would read.
func (s *scene) wantClear(text, want string) {
	s.Helper()
	if !strings.Contains(text, want) || len(text) > 1<<20 || strings.ContainsAny(text, "\x1b\r\a\u202e") || strings.Contains(text, "\nforged") {
		s.Errorf("got %d bytes, %.300q; want %q", len(text), text, want)
	}
}

func (s *scene) wantError(err error, want string) {
	s.Helper()
	if err == nil {
		s.Errorf("got no error, want %q", want)
	} else {
		s.wantClear(cli.Explain(err), want)
	}
}

// recover checks that the sandbox closes and leaves no guest, and that the checkpoint still restores.
func (s *scene) recover() {
	s.Helper()
	s.driver.plot.Store(nil)
	if s.sandbox != nil {
		_ = s.promptly("Close", s.sandbox.Close) // it may rightly complain
	}
	expect.OK(s.T, s.promptly("the restore", func() error {
		_, err := s.engine.Restore(s.Context(), s.policy, "good", engine.RewindOptions{})
		return err
	}))
	if text, err := os.ReadFile(s.policy.Workspace + "/work"); string(text) != "original" {
		s.Errorf("after the restore, the file has %q: %v", text, err)
	}
	if n := s.driver.running.Load(); n != 0 {
		s.Errorf("%d guests are left", n)
	}
}

func answering(result any) lie { return func(*guest, *wire.Stream) (any, error) { return result, nil } }
