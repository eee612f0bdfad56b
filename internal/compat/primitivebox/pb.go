// Package primitivebox is the pb command. PrimitiveBox's HTTP API is Redoubt's own,
// so all that is here is its command line, as a client of the gateway.
//
//	os.Exit(cli.MainAs(primitivebox.Command, daemon.Drivers, os.Args[1:]))
package primitivebox

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/cli"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

const defaultEndpoint, defaultPort = "http://localhost:8080", 8080

// pb is one invocation, with the flags that several commands have.
type pb struct {
	cli.Invocation
	endpoint, sandbox string
	json              bool
	file              config
}

// Command returns pb.
func Command(in cli.Invocation) *cobra.Command {
	p := &pb{Invocation: in}
	var file string
	root := &cobra.Command{
		Use:   "pb",
		Short: "PrimitiveBox's command line, on Redoubt",
		Long: `PrimitiveBox's command line, on Redoubt. Every call runs in a sandbox, with
the policy in $REDOUBT_POLICY, or else your usual one.`,
		Example: "  pb server start --workspace ./my-project\n  pb shell exec 'make test'",
		PersistentPreRunE: func(*cobra.Command, []string) (err error) {
			if file != "" {
				p.file, err = readConfig(file)
			}
			return err
		},
	}
	root.PersistentFlags().StringVar(&p.endpoint, "endpoint", "", "the gateway's `URL` (default $PB_ENDPOINT, or "+defaultEndpoint+")")
	root.PersistentFlags().StringVar(&file, "config", "", "PrimitiveBox's configuration `file`, for what no flag says")
	primitives := p.group("primitive", "Describe what can be called", p.listPrimitives(), p.showPrimitive())
	primitives.Aliases = []string{"primitives"}
	root.AddCommand(
		p.group("server", "Run the gateway", p.startServer()),
		p.group("sandbox", "Make and remove sandboxes; no server need be running", p.create(), p.list(), p.inspect(), p.stop(), p.destroy()),
		p.rpc(),
		primitives,
		p.group("fs", "Read and write files", p.readFile(), p.writeFile(), p.listFiles()),
		p.group("shell", "Run commands", p.exec()),
		p.group("checkpoint", "Save and restore the workspace", p.checkpoint(), p.checkpoints(), p.restore()),
		p.group("events", "Follow what happens", p.watch()),
		p.group("trace", "Show the steps of calls", p.trace()),
		p.Doctor(),
		&cobra.Command{Use: "version", Short: "Print the version", Args: p.ArgCount(0, 0), RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Println("pb, from Redoubt " + root.Version)
			return err
		}},
		absent("package", "run the adapter inside the sandbox, where it registers its own primitives"),
		absent("init", "nothing needs setting up: run pb server start"),
	)
	return root
}

// group also refuses a word that is none of its commands, for which cobra would print help and succeed.
func (p *pb) group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

func absent(name, instead string) *cobra.Command {
	return &cobra.Command{Use: name, Hidden: true, DisableFlagParsing: true, RunE: func(*cobra.Command, []string) error {
		return fault.New(fault.Unsupported, "Redoubt has no pb %s", name).WithHint("%s", instead)
	}}
}

func (p *pb) server() string {
	return cmp.Or(p.endpoint, os.Getenv("PB_ENDPOINT"), p.file.endpoint(), defaultEndpoint)
}

// remote declares a command that is a client of the endpoint, and takes so many arguments.
func (p *pb) remote(use, short string, least, most int, run func(c client, args []string) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: p.ArgCount(least, most), RunE: func(cmd *cobra.Command, args []string) error {
		c, err := dial(cmd.Context(), p.server(), p.sandbox)
		if err != nil {
			return err
		}
		c.say = p.Say
		return run(c, args)
	}}
}

func (p *pb) withSandbox(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&p.sandbox, "sandbox", "", "a sandbox's `id` or name")
	return cmd
}

func (p *pb) withJSON(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&p.json, "json", false, "print JSON")
	return cmd
}
