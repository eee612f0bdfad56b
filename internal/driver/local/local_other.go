//go:build !linux

package local

import (
	"context"
	"runtime"

	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// guestName is no process's here.
const guestName = ""

func unsupported() *fault.Error {
	return fault.New(fault.Unsupported, "the local driver needs Linux, and this is %s", runtime.GOOS).
		WithHint("use --driver docker, or run Redoubt in a Linux virtual machine")
}

// Start implements driver.Driver.
func (Driver) Start(context.Context, driver.Spec) (driver.Guest, error) { return nil, unsupported() }

// Attach implements driver.Driver.
func (Driver) Attach(context.Context, string, driver.Recall) (driver.Guest, error) {
	return nil, unsupported()
}

// Alive implements driver.Driver.
func (Driver) Alive(string) bool { return false }

// Diagnose says what this machine can enforce.
func (Driver) Diagnose(context.Context, driver.Spec) []Check {
	return []Check{{"kernel", Failed, unsupported().Message, unsupported().Hint}}
}
