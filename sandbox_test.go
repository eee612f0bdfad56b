//go:build linux

package redoubt_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestTheProgramIsFoundByOptionThenVariableThenPath(t *testing.T) {
	program, err := exec.LookPath("redoubt")
	expect.OK(t, err)
	t.Setenv("REDOUBT_BINARY", filepath.Join(t.TempDir(), "absent"))
	_, err = redoubt.Open(t.Context(), redoubt.Options{})
	wantError(t, err, redoubt.ErrNoCommand, "absent", "REDOUBT_BINARY")
	open(t, redoubt.Options{Binary: program})

	_, err = redoubt.Open(t.Context(), redoubt.Options{Binary: "/bin/false"})
	wantError(t, err, redoubt.ErrClosed, "/bin/false has ended")
}

func TestOptionsReachTheSandbox(t *testing.T) {
	granted := t.TempDir()
	sb := open(t, redoubt.Options{
		ReadWrite: []string{granted}, Env: []string{"COLOUR=teal"}, Net: "none", Install: "none",
		Timeout: redoubt.NoTimeout, Memory: 1 << 30, CPUs: 1.5, Pids: 200,
	})
	sh(t, sb, `printf $COLOUR > `+granted+`/colour`)
	wantFile(t, granted, "colour", "teal")
	if info := sb.Info(); info.ID == "" || info.Scratch || len(info.Enforced) == 0 || sh(t, sb, "pwd") != info.Workspace+"\n" {
		t.Errorf("%+v", info)
	}
	_, err := sb.Install(t.Context(), []string{"anything"}, nil)
	wantError(t, err, redoubt.ErrDenied)
	_, err = tryOpen(t, redoubt.Options{Net: "some"})
	wantError(t, err, redoubt.ErrInvalid, "some")
}

func TestCloseEndsCallsAndTheScratchWorkspace(t *testing.T) {
	sb, err := tryOpen(t, redoubt.Options{})
	expect.OK(t, err)
	closed := make(chan error, 1)
	sleeper := redoubt.Shell("echo ready; sleep 600")
	sleeper.Stdout = writerFunc(func([]byte) error { go func() { closed <- sb.Close() }(); return nil })
	if r, err := sb.Run(t.Context(), sleeper); err != nil || !r.Interrupted {
		wantError(t, err, redoubt.ErrClosed)
	}
	expect.OK(t, errors.Join(<-closed, sb.Close()))
	_, err = sb.Run(t.Context(), redoubt.Shell("true"))
	wantError(t, err, redoubt.ErrClosed)
	if _, err := os.Stat(sb.Info().Workspace); !sb.Info().Scratch || !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the scratch workspace is still there: %v", err)
	}
}

func TestCommands(t *testing.T) {
	sb, ctx := open(t, redoubt.Options{}), t.Context()
	r, err := sb.Run(ctx, redoubt.Exec("printf", "%s", "a b\xff$HOME"))
	if expect.OK(t, err); r.Stdout != "a b\xff$HOME" {
		t.Errorf("%+v", r)
	}
	r, err = sb.Run(ctx, redoubt.Command{Line: "stty size; echo $PWD $A", Dir: "/tmp", Env: map[string]string{"A": "b"}, Terminal: &redoubt.Window{Rows: 10, Cols: 33}})
	if expect.OK(t, err); r.Stdout != "10 33\r\n/tmp b\r\n" {
		t.Errorf("%+v", r)
	}
	r, err = sb.Run(ctx, redoubt.Command{Line: "seq 10000; sleep 600", RunOptions: redoubt.RunOptions{Timeout: time.Second, MaxOutput: 100}})
	if expect.OK(t, err); !r.TimedOut || !r.Truncated || r.StdoutSize != 48894 || r.Duration == 0 {
		t.Errorf("%+v", r)
	}
	_, err = sb.Run(ctx, redoubt.Exec("no-such-program"))
	wantError(t, err, redoubt.ErrNoCommand, "no-such-program")
}

func TestACommandNeedNotReadItsInput(t *testing.T) {
	sb := open(t, redoubt.Options{})
	silent, w := io.Pipe()
	defer w.Close()
	for _, stdin := range []io.Reader{silent, readerFunc(func(buf []byte) (int, error) { return len(buf), nil })} {
		r, err := sb.Run(t.Context(), redoubt.Command{Line: "echo done", Stdin: stdin})
		if expect.OK(t, err); r.Stdout != "done\n" {
			t.Errorf("%+v", r)
		}
	}
}

func TestAContextInterruptsACommand(t *testing.T) {
	sb := open(t, redoubt.Options{})
	ctx, cancel := context.WithCancel(t.Context())
	sleeper := redoubt.Shell("echo so far; sleep 600")
	sleeper.Stdout = writerFunc(func([]byte) error { cancel(); return nil })
	r, err := sb.Run(ctx, sleeper)
	wantError(t, err, redoubt.ErrCancelled)
	if !errors.Is(err, context.Canceled) || r == nil || !r.Interrupted || r.Stdout != "so far\n" {
		t.Errorf("%+v, %v", r, err)
	}
	_, err = sb.Run(ctx, redoubt.Shell("touch late"))
	wantError(t, err, context.Canceled)

	// These end at about the time that the call arrives.
	for wait := time.Microsecond; wait < 10*time.Millisecond; wait *= 8 {
		ctx, cancel := context.WithTimeout(t.Context(), wait)
		_, err = sb.Run(ctx, redoubt.Shell("sleep 600"))
		cancel()
		wantError(t, err, context.DeadlineExceeded)
	}
	if left := sh(t, sb, "ls; grep -l '^slee[p]' /proc/[0-9]*/comm || true"); left != "" {
		t.Errorf("left behind: %s", left)
	}
}

func TestCallsRunSideBySide(t *testing.T) {
	sb := open(t, redoubt.Options{})
	const calls = 12
	var group sync.WaitGroup
	for i := range calls {
		group.Go(func() { // none can end until all have started
			r, err := sb.Run(t.Context(), redoubt.Shell(fmt.Sprintf("touch %d; until [ $(ls | wc -l) = %d ]; do sleep 0.1; done; echo %[1]d", i, calls)))
			if err != nil || r.Stdout != fmt.Sprintln(i) {
				t.Errorf("call %d: %+v, %v", i, r, err)
			}
		})
	}
	group.Wait()
}

func TestJobs(t *testing.T) {
	sb, ctx := open(t, redoubt.Options{}), t.Context()
	cat, err := sb.Start(ctx, redoubt.Command{Line: "cat; echo end >&2", OpenStdin: true})
	expect.OK(t, err)
	expect.OK(t, cat.Write(ctx, strings.NewReader("one\n")))
	out, err := cat.Read(ctx, redoubt.Position{}, time.Minute)
	if expect.OK(t, err); out.Stdout != "one\n" || out.Next.Stdout != 4 || !out.Running {
		t.Errorf("%+v", out)
	}
	impatient, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	defer cancel()
	_, err = cat.Wait(impatient)
	wantError(t, err, context.DeadlineExceeded)
	expect.OK(t, errors.Join(cat.Write(ctx, strings.NewReader("two\n")), cat.CloseStdin(ctx)))
	var stdout, stderr strings.Builder
	if expect.OK(t, cat.Follow(ctx, &stdout, &stderr)); stdout.String() != "one\ntwo\n" || stderr.String() != "end\n" {
		t.Errorf("%q, %q", &stdout, &stderr)
	}

	sleeper, err := sb.Start(ctx, redoubt.Command{Args: []string{"sleep", "600"}, Terminal: &redoubt.Window{Rows: 24, Cols: 80}})
	expect.OK(t, err)
	expect.OK(t, sleeper.Resize(ctx, redoubt.Window{Rows: 30, Cols: 100}))
	jobs, err := sb.Jobs(ctx)
	if expect.OK(t, err); len(jobs) != 2 || jobs[0].Running || !jobs[1].Running || jobs[1].ID != sleeper.ID {
		t.Errorf("%+v", jobs)
	}
	expect.OK(t, sleeper.Signal(ctx, syscall.SIGTERM))
	r, err := sleeper.Wait(ctx)
	if expect.OK(t, err); r.Signal != int(syscall.SIGTERM) {
		t.Errorf("%+v", r)
	}
	wantError(t, sb.Job(999).Signal(ctx, syscall.SIGTERM), redoubt.ErrNotFound)
}

func TestCheckpoints(t *testing.T) {
	sb, ctx := open(t, redoubt.Options{}), t.Context()
	ws := sb.Info().Workspace
	sh(t, sb, "echo 1 > a; echo 1 > b")
	first, err := sb.Checkpoint(ctx, "first")
	if expect.OK(t, err); first.Files != 2 || first.Label != "first" || first.Time.IsZero() {
		t.Errorf("%+v", first)
	}
	list, err := sb.Checkpoints(ctx)
	if expect.OK(t, err); len(list) == 0 || list[0].ID != first.ID {
		t.Errorf("%+v", list)
	}
	sh(t, sb, "echo 2 > a; echo 2 > b")
	diff, err := sb.Diff(ctx, &redoubt.DiffOptions{From: "first", Path: "a"})
	if expect.OK(t, err); len(diff.Files) != 1 || diff.Files[0].LinesAdded != 1 || !strings.Contains(diff.Patch, "-1\n+2\n") {
		t.Errorf("%+v", diff)
	}
	restored, err := sb.Restore(ctx, "first", &redoubt.RestoreOptions{DryRun: true})
	if expect.OK(t, err); !slices.Equal(restored.Files, []string{"a", "b"}) {
		t.Errorf("%+v", restored)
	}
	restored, err = sb.Restore(ctx, first.ID, &redoubt.RestoreOptions{Paths: []string{"a"}})
	expect.OK(t, err)
	wantFile(t, ws, "a", "1\n")
	wantFile(t, ws, "b", "2\n")
	_, err = sb.Restore(ctx, restored.Saved, nil)
	expect.OK(t, err)
	wantFile(t, ws, "a", "2\n")
	_, err = sb.Restore(ctx, "no such label", nil)
	wantError(t, err, redoubt.ErrNotFound)
}
