//go:build linux

// Package gateway tests redoubt serve as its clients use it: the built programs, over
// real sockets. Started by root, it also runs all of itself again as an ordinary user.
package gateway

import (
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/testmain"
	"github.com/redoubt-sandbox/redoubt/internal/testnet"
)

// bin holds redoubt and redoubtd.
var bin string

func TestMain(m *testing.M) {
	testnet.Keep()
	testmain.Run(func(dir string) int {
		bin = dir
		defer endShared()
		return m.Run()
	},
		testmain.Redoubt,
		testmain.Redoubtd,
	)
}
