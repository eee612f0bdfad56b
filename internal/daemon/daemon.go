// Package daemon holds the commands that only redoubtd has the code for. Like
// package cli, it turns arguments into calls, and results into text.
package daemon

import (
	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/cli"
)

// Commands returns them, for cli.MainLarge.
func Commands(more ServeFlags) []cli.Large {
	return []cli.Large{func(i cli.Invocation) *cobra.Command { return serve(i, more) }, sandbox, serveMCP, replayCommand, ui}
}
