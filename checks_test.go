//go:build linux

package redoubt_test

import (
	"context"
	"errors"
	"io/fs"
	"testing"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestChecksAndAttempts(t *testing.T) {
	sb, ctx := open(t, redoubt.Options{}), t.Context()
	exists := func(name string) bool {
		_, err := sb.Files().Stat(ctx, name)
		return !errors.Is(err, fs.ErrNotExist)
	}
	touch := func(name string, then error) func(context.Context) error {
		return func(ctx context.Context) error { return errors.Join(sb.Files().Write(ctx, name, nil), then) }
	}
	c := redoubt.Shell("touch a")
	c.Verify = &redoubt.Check{Command: "echo no; false", Retries: 1}
	r, err := sb.Run(ctx, c)
	expect.OK(t, err)
	if v := r.Verification; v.Passed || !v.RolledBack || v.Attempts != 2 || v.Output != "no\n" || exists("a") {
		t.Errorf("a failed check: %+v", v)
	}
	_, err = sb.Start(ctx, c)
	wantError(t, err, redoubt.ErrInvalid, "Verify")
	cell, err := sb.Python("").Run(ctx, "x = 1", &redoubt.RunOptions{Verify: &redoubt.Check{Python: "x == 1"}})
	if err != nil || !cell.Verification.Passed {
		t.Errorf("a cell: %+v, %v", cell, err)
	}

	mine := errors.New("mine")
	v, err := sb.Attempt(ctx, &redoubt.Check{Command: "test -e kept"}, func(ctx context.Context) error {
		if v, err := sb.Attempt(ctx, nil, touch("inner", mine)); !errors.Is(err, mine) || !v.RolledBack {
			t.Errorf("an error: %+v, %v", v, err)
		}
		return touch("kept", nil)(ctx)
	})
	if err != nil || !v.Passed || !exists("kept") || exists("inner") {
		t.Errorf("an attempt that passes: %+v, %v", v, err)
	}
	brief, cancel := context.WithCancel(ctx)
	defer cancel()
	v, _ = sb.Attempt(brief, &redoubt.Check{Command: "sleep 1000"}, func(ctx context.Context) error {
		defer cancel()
		return touch("cancelled", nil)(ctx)
	})
	if !v.RolledBack || exists("cancelled") {
		t.Errorf("a cancelled attempt: %+v", v)
	}
	func() {
		defer func() {
			if recover() == nil || exists("panicked") {
				t.Error("a panic must roll back, and go on")
			}
		}()
		_, _ = sb.Attempt(ctx, nil, func(ctx context.Context) error { panic(touch("panicked", mine)(ctx)) })
	}()
	_, err = sb.Attempt(ctx, &redoubt.Check{}, touch("never", nil))
	wantError(t, err, redoubt.ErrInvalid, "nothing to run")

	run, err := sb.Test(ctx, `echo '<testsuite><testcase name="a"><failure message="no"/></testcase></testsuite>' > r.xml`, &redoubt.TestOptions{Report: "r.xml"})
	if err != nil || run.Passed || run.Total != 1 || run.Failing[0] != (redoubt.FailingTest{Name: "a", Message: "no"}) {
		t.Errorf("tests: %+v, %v", run, err)
	}
}
