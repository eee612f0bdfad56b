package execserver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// basePackages are what the app expects, pip, and what preloading needs for old workbooks and encodings.
const basePackages = "pip pandas numpy openpyxl matplotlib seaborn scipy statsmodels scikit-learn tabulate python-dateutil xlrd charset-normalizer"

// unfinished marks an environment that is being set up. One without it is used as it is, whoever made it.
const unfinished = ".unfinished"

// environment is the state of .sandbox/venv.
type environment struct {
	installing chan struct{} // held to change it
	rebuilt    atomic.Int64  // counts the times that it was set up
}

func (s *server) isSetUp() bool {
	return exists(s.path("venv", "pyvenv.cfg")) && !exists(s.path("venv", unfinished)) && exists(s.path("sessions"))
}

// packagesChanged returns when a package was last added or removed, also by hand.
func (s *server) packagesChanged() (last time.Time) {
	libraries, _ := os.ReadDir(s.path("venv", "lib")) // without any, no sandbox starts
	for _, library := range libraries {
		if info, err := os.Stat(s.path("venv", "lib", library.Name(), "site-packages")); err == nil && info.ModTime().After(last) {
			last = info.ModTime()
		}
	}
	return last
}

func take(ctx context.Context, turn chan struct{}) (release func(), err error) {
	select {
	case turn <- struct{}{}:
		return func() { <-turn }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// awaitSetUp rebuilds what was deleted while the server runs. That goes on if the caller gives up.
func (s *server) awaitSetUp(ctx context.Context) error {
	if s.isSetUp() {
		return nil
	}
	done := make(chan error, 1)
	s.chores.Go(func() { done <- s.setUp(s.life) })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fault.New(fault.TimedOut, "the environment is still being set up").WithHint("try again in a minute")
	}
}

func (s *server) setUp(ctx context.Context) error {
	release, err := take(ctx, s.installing)
	if err != nil {
		return err
	}
	defer release()
	venv, mark := s.path("venv"), s.path("venv", unfinished)
	if err := errors.Join(os.MkdirAll(s.path("sessions"), 0o755), os.MkdirAll(venv, 0o755)); err != nil {
		return fault.New(fault.Invalid, "cannot make %s: %w", s.path(), err).WithHint("name the app's folder with --workspace")
	} else if s.isSetUp() {
		return nil
	} else if err := os.WriteFile(mark, nil, 0o644); err != nil {
		return err
	}
	s.log.Info("setting up the environment, which takes a few minutes", "folder", venv, "packages", basePackages)
	if err := s.makeVenv(ctx); err != nil {
		return fmt.Errorf("make %s: %w", venv, err)
	}
	if _, err := s.addPackages(ctx, strings.Fields(basePackages), time.Hour); err != nil {
		return fmt.Errorf("set up %s: %w", venv, err)
	}
	s.rebuilt.Add(1)
	s.log.Info("the environment is ready")
	if err := os.Remove(mark); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// makeVenv runs no Python on the host. It leaves pip to the installer, as Debian's Python has no ensurepip.
func (s *server) makeVenv(ctx context.Context) error {
	config := s.config("set-up")
	config.Python, config.ReadWrite = wire.Text(s.python), wire.Texts{literally(s.path("venv"))}
	record, err := s.fleet.CreateOwned(ctx, config)
	if err != nil {
		return err
	}
	defer s.destroy(record.ID)
	if record.Opened == nil || record.Opened.Python == "" {
		return fault.New(fault.NoCommand, "there is no Python").WithHint("put python3 on PATH, or name an interpreter with --python")
	}
	out, err := call(ctx, s, record.ID, wire.RunCommand, wire.Command{Argv: wire.Texts{string(record.Opened.Python), "-m", "venv", "--without-pip", s.path("venv")}})
	if err == nil && out.ExitCode != 0 {
		err = fault.New(fault.NotRunnable, "python -m venv failed: %.1000s", out.Stderr+out.Stdout).WithHint("name another interpreter with --python")
	}
	return err
}

// addPackages logs the installer's lines as they come. The caller holds installing.
func (s *server) addPackages(ctx context.Context, requirements []string, timeout time.Duration) (wire.InstallResult, error) {
	record, err := s.fleet.CreateOwned(ctx, s.configInVenv("install"))
	if err != nil {
		return wire.InstallResult{}, err
	}
	defer s.destroy(record.ID)
	params := wire.InstallParams{Requirements: requirements, Timeout: new(timeout.Seconds())}
	return s.fleet.InstallShared(ctx, record.ID, params, engine.Streams{Output: func(_ wire.Kind, data []byte) error {
		for line := range strings.Lines(string(data)) {
			if line = strings.TrimSpace(line); line != "" {
				s.log.Info("installing", "output", line)
			}
		}
		return nil
	}})
}

// config is what all of this server's sandboxes have in common.
func (s *server) config(label string) wire.SandboxConfig {
	return wire.SandboxConfig{Labels: map[string]string{"exec-api": label}, Options: wire.Options{AutoCheckpoint: new(false)}}
}

// configInVenv names the environment as a grant too: under a ceiling, a link is no reason to show it.
func (s *server) configInVenv(label string) wire.SandboxConfig {
	config := s.config(label)
	config.Python, config.ReadOnly = wire.Text(s.path("venv", "bin", "python")), wire.Texts{literally(s.path("venv"))}
	return config
}

// literally keeps a path from being read as a glob.
func literally(name string) string {
	return regexp.MustCompile(`[*?[\]{}\\]`).ReplaceAllString(filepath.Clean(name), `\$0`)
}

// splitRequirements parts what the app has joined with spaces or commas. Those inside one requirement stay.
func splitRequirements(text string) (requirements []string) {
	if strings.Contains(text, ";") { // a marker has words of its own
		return []string{text}
	}
	open := false
	for word := range strings.FieldsSeq(text) {
		last := len(requirements) - 1
		if last >= 0 && (open || strings.ContainsAny(word[:1], "<>=!~[(,@")) {
			requirements[last] += " " + word
		} else {
			requirements, last = append(requirements, word), last+1
		}
		sofar := requirements[last]
		open = strings.ContainsAny(word[len(word)-1:], "<>=@") || strings.Count(sofar, "[") > strings.Count(sofar, "]")
	}
	for i := range requirements {
		requirements[i] = strings.TrimRight(requirements[i], ", ")
	}
	return requirements
}
