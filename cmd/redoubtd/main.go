// Redoubtd is the part of Redoubt that would slow the start of a sandbox: the
// gateway, MCP and the built-in apps. The redoubt program starts it when needed.
package main

import (
	"os"
	"path/filepath"

	"github.com/redoubt-sandbox/redoubt/internal/apps"
	"github.com/redoubt-sandbox/redoubt/internal/cli"
	"github.com/redoubt-sandbox/redoubt/internal/compat/execserver"
	"github.com/redoubt-sandbox/redoubt/internal/compat/primitivebox"
	"github.com/redoubt-sandbox/redoubt/internal/daemon"
)

func main() {
	apps.RunIfBuiltin()
	if filepath.Base(os.Args[0]) == "pb" {
		os.Exit(cli.MainAs(primitivebox.Command, daemon.Drivers, os.Args[1:]))
	}
	os.Exit(cli.MainLarge(os.Args[1:], daemon.Drivers, daemon.Commands(execserver.Flags)...))
}
