//go:build !linux

package local

import (
	"context"
	"runtime"

	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

func unsupported() *fault.Error {
	return fault.New(fault.Unsupported, "the local driver needs Linux, and this is %s", runtime.GOOS).
		WithHint("run Redoubt in a Linux virtual machine")
}

// Start implements driver.Driver.
func (Driver) Start(context.Context, driver.Spec) (driver.Guest, error) { return nil, unsupported() }

// Diagnose says what this machine can enforce.
func (Driver) Diagnose(context.Context, driver.Spec) []Check {
	return []Check{{"kernel", Failed, unsupported().Message, unsupported().Hint}}
}
