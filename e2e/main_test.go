//go:build linux

// Package e2e tests the redoubt program as people use it: built, and run in real
// namespaces on scratch folders. Started by root, it also runs all of itself
// again as an ordinary user.
package e2e

import (
	"runtime"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/testmain"
	"github.com/redoubt-sandbox/redoubt/internal/testnet"
)

// bin holds redoubt, get, probe, and probe32, which is probe for the 32-bit ABI.
var bin string

func TestMain(m *testing.M) {
	testnet.Keep()
	foreign := map[string]string{"amd64": "386", "arm64": "arm"}[runtime.GOARCH]
	testmain.Run(func(dir string) int { bin = dir; return m.Run() },
		testmain.Redoubt,
		testmain.Redoubtd,
		testmain.Program{Name: "get", Package: "./testdata/get"},
		testmain.Program{Name: "probe", Package: "./testdata/probe"},
		testmain.Program{Name: "probe32", Package: "./testdata/probe", Arch: foreign},
	)
}
