//go:build linux

package redoubt_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/app"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

type amount struct {
	By int64 `json:"by" jsonschema:"How much to add."`
}

// The suite's own program is the app, when a sandbox starts it so.
func init() {
	if len(os.Args) != 2 || os.Args[1] != "counter" {
		return
	}
	var count atomic.Int64
	a := app.New("counter")
	app.Handle(a, "add", app.Primitive[amount, int64]{
		Do: func(_ context.Context, in amount) (int64, error) { return count.Add(in.By), nil },
		Verify: func(context.Context, amount) error {
			if count.Load() > 9 {
				return errors.New("that is two digits")
			}
			return nil
		},
		Rollback: func(_ context.Context, in amount, _ int64) error { count.Add(-in.By); return nil },
	})
	fmt.Fprintln(os.Stderr, a.Serve(context.Background()))
	os.Exit(1)
}

func TestAnAppInGo(t *testing.T) {
	self, err := os.Executable()
	expect.OK(t, err)
	sb := open(t, redoubt.Options{ReadOnly: []string{self}})
	_, err = sb.Start(t.Context(), redoubt.Shell(self+" counter"))
	expect.OK(t, err)
	expect.OK(t, sb.AwaitApp(t.Context(), "counter"))
	list, err := sb.Apps(t.Context())
	if expect.OK(t, err); len(list) != 1 || !strings.Contains(string(list[0].InputSchema), "How much") {
		t.Fatalf("the apps are %+v", list)
	}
	var sum int64
	expect.OK(t, sb.Call(t.Context(), "counter.add", amount{4}, &sum))
	wantError(t, sb.Call(t.Context(), "counter.add", amount{7}, &sum), redoubt.ErrConflict, "two digits")
	if expect.OK(t, sb.Call(t.Context(), "counter.add", amount{1}, &sum)); sum != 5 {
		t.Errorf("the sum is %d, want 5", sum)
	}
}
