// Redoubtd is the part of Redoubt that would slow the start of a sandbox: the
// gateway, MCP and the built-in apps. The redoubt program starts it when needed.
package main

import (
	"os"

	"github.com/redoubt-sandbox/redoubt/internal/cli"
	"github.com/redoubt-sandbox/redoubt/internal/daemon"
)

func main() {
	os.Exit(cli.Main(os.Args[1:], daemon.Commands()...))
}
