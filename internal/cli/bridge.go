package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/bridge"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
)

func (a *app) bridge() *cobra.Command {
	var containers bool
	cmd := &cobra.Command{
		Use:    "bridge",
		Short:  "Serve the Python SDK or the Go client, which start this themselves",
		Hidden: true,
		Args:   argCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if containers && a.drivers == nil {
				return a.becomeLarge()
			}
			config, err := a.config()
			if err != nil {
				return err
			}
			config.Notify, config.Alarm, config.Progress = nil, nil, nil // they go to the client
			if !isTerminal(os.Stderr) {
				config.Waiting = nil
			}
			e := engine.New(config)
			defer e.Close()
			return bridge.Serve(cmd.Context(), e, a.configDir(), os.Stdin)
		},
	}
	cmd.Flags().BoolVar(&containers, "containers", false, "have the container drivers too, and start more slowly")
	return cmd
}
