package daemon

import (
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/redoubt-sandbox/redoubt/internal/cli"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/gateway"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// nowhere, as an address, turns a listener off.
const nowhere = "none"

// ServeFlags gives serve more flags, and returns what applies them, after all others.
type ServeFlags func(*cobra.Command) func(*gateway.Options) error

func serve(i cli.Invocation, more ServeFlags) *cobra.Command {
	var apply func(*gateway.Options) error
	var o gateway.Options
	var format, level string
	var usual wire.Options
	cmd := &cobra.Command{
		Use: "serve",
		Long: `Serve runs the gateway: an HTTP API through which programs own many sandboxes.

It listens on a private Unix socket and on loopback. A client on loopback, or
anywhere else, needs the token, which is made on the first start and kept in the
file gateway/token of the state folder. Whoever has it can do what you can,
within the ceiling. Named sandboxes outlive the gateway. See docs/api.md.`,
		Example: `  redoubt serve --workspace ./project
  redoubt serve --listen 0.0.0.0:8443 --tls-cert cert.pem --tls-key key.pem --ceiling ceiling.json`,
		Args: i.ArgCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if o.Logger, err = NewLogger(format, level); err != nil {
				return err
			}
			if o.Engine, err = i.Config(); err != nil {
				return err
			}
			if o.ConfigDir = i.ConfigDir(); o.Listen == nowhere {
				o.Listen = ""
			}
			switch o.Socket {
			case nowhere:
				o.Socket = ""
			case "":
				o.Socket = gateway.SocketPath(o.Engine.StateDir)
			default:
				if o.Socket, err = filepath.Abs(o.Socket); err != nil {
					return err
				}
			}
			o.Container = options.Container(usual)
			o.Offered = cmd.Flags().Changed("workspace")
			if err := apply(&o); err != nil {
				return err
			}
			return gateway.Serve(cmd.Context(), o)
		},
	}
	set := cmd.Flags()
	set.SortFlags = false
	set.StringVar(&o.Listen, "listen", "127.0.0.1:8080", "the TCP `address`, or none; port 0 takes any that is free")
	set.StringVar(&o.Socket, "socket", "", "the Unix socket's `path`, or none (default gateway/socket in the state folder)")
	set.StringVar((*string)(&o.Host.Workspace), "workspace", ".", "the `folder` that POST /rpc works in, inside a sandbox")
	set.StringVar(&o.Ceiling, "ceiling", "", "the `file` with the most that a request may ask for (default ~/.config/redoubt/ceiling.json)")
	i.ContainerFlags(cmd, &usual)
	set.IntVar(&o.Warm, "warm", 0, "keep this `number` of pods ready for sandboxes with a scratch workspace")
	set.StringVar(&o.TokenFile, "token-file", "", "read the token from this `file` (default $REDOUBT_TOKEN, or else its own)")
	set.StringVar(&o.TLSCert, "tls-cert", "", "serve HTTPS with the certificate in this PEM `file`")
	set.StringVar(&o.TLSKey, "tls-key", "", "and the key in this `file`")
	set.StringArrayVar(&o.ServerNames, "server-name", nil, "answer to this `name` in the Host header, beside localhost and addresses")
	set.DurationVar(&o.Grace, "grace", gateway.DefaultGrace, "the `time` that calls get to end when the gateway is told to stop")
	set.StringVar(&format, "log-format", "", "the log's `format`: text or json (default text on a terminal, and else json)")
	set.StringVar(&level, "log-level", "info", "the least `level` to log: debug (every request), info, warn or error")
	apply = more(cmd)
	_ = cmd.MarkFlagDirname("workspace") // fails only for an unknown flag
	return cmd
}

// NewLogger returns a gateway's log on stderr, for the values of --log-format and --log-level.
func NewLogger(format, level string) (*slog.Logger, error) {
	var least slog.Level
	if least.UnmarshalText([]byte(level)) != nil {
		return nil, fault.New(fault.Invalid, "--log-level cannot be %q", level).WithHint("use debug, info, warn or error")
	}
	switch settings := (&slog.HandlerOptions{Level: least}); {
	case format == "text" || format == "" && term.IsTerminal(int(os.Stderr.Fd())):
		return slog.New(slog.NewTextHandler(os.Stderr, settings)), nil
	case format == "json" || format == "":
		return slog.New(slog.NewJSONHandler(os.Stderr, settings)), nil
	}
	return nil, fault.New(fault.Invalid, "--log-format cannot be %q", format).WithHint("use text or json")
}
