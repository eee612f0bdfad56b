package primitivebox

import (
	"cmp"
	"fmt"
	"net"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/daemon"
	"github.com/redoubt-sandbox/redoubt/internal/gateway"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (p *pb) startServer() *cobra.Command {
	var host, workspace string
	var port uint16
	var ui bool
	cmd := &cobra.Command{
		Use:   "start",
		Short: "Serve the HTTP API until interrupted",
		Long: `Serve the HTTP API until interrupted. On loopback, your own processes outside
every sandbox need no token. Anyone else needs the one in the file gateway/token
of the state folder. redoubt serve has more options.`,
		Args: p.ArgCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if !cmd.Flags().Changed("host") {
				host = cmp.Or(p.file.Server.Host, host)
			}
			if !cmd.Flags().Changed("port") {
				port = *cmp.Or(p.file.Server.Port, &port)
			}
			// It has no socket, so that it can run beside the user's own gateway and beside others like it.
			o := gateway.Options{Listen: net.JoinHostPort(host, strconv.Itoa(int(port))), TrustPeers: true, Grace: gateway.DefaultGrace, ConfigDir: p.ConfigDir()}
			if o.Host, err = p.optionsFor(workspace); err != nil {
				return err
			} else if file := o.Host.Policy; file != nil {
				o.Policy, o.Host.Policy = string(*file), nil // the operator's, for every sandbox
			}
			if ui {
				o.Inspect = func(link string) { p.Say("the inspector is at %s", link) }
			}
			o.Offered = cmd.Flags().Changed("workspace")
			if o.Engine, err = p.Config(); err != nil {
				return err
			}
			if o.Logger, err = daemon.NewLogger("", "info"); err != nil {
				return err
			}
			return gateway.Serve(cmd.Context(), o)
		},
	}
	cmd.Flags().StringVar(&host, "host", "127.0.0.1", "the `address` to listen on")
	cmd.Flags().Uint16Var(&port, "port", defaultPort, "the `port`; 0 takes any that is free")
	cmd.Flags().StringVar(&workspace, "workspace", ".", "the `folder` that POST /rpc works in, inside a sandbox")
	cmd.Flags().BoolVar(&ui, "ui", false, "serve the inspector too, and print its link")
	return cmd
}

// optionsFor describes a sandbox over a folder, with the policy that the environment names.
func (p *pb) optionsFor(workspace string) (wire.Options, error) {
	o, err := options.FromEnvironment(workspace)
	if seconds := p.file.Sandbox.Timeout; seconds > 0 {
		o.Timeout = new(fmt.Sprint(seconds, "s"))
	}
	return o, err
}
