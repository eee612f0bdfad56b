package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/cli"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/gateway"
	"github.com/redoubt-sandbox/redoubt/internal/mcp"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/programs"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// mcpServer is one run of redoubt mcp.
type mcpServer struct {
	cli.Invocation
	options                 func() wire.Options
	name, listen, tokenFile string
	// close lets go of the sandbox, once there is one.
	close func() error
}

func serveMCP(i cli.Invocation) *cobra.Command {
	s := &mcpServer{Invocation: i, close: func() error { return nil }}
	cmd := &cobra.Command{
		Use: "mcp",
		Long: `Serve a sandbox to a model, as MCP tools: run, python, read, write, edit, search,
jobs, checkpoint, diff, history and restore. A checkpoint is taken before each
change.

The flags are the policy, which the model cannot change. An MCP client starts
this command and talks to it on stdin and stdout; the sandbox ends with it. With
--listen it serves streamable HTTP instead, to clients that have its token.
See docs/mcp.md.`,
		Example: `  redoubt mcp --workspace ~/project
  redoubt mcp --workspace ~/project --allow api.example.com --listen 127.0.0.1:8081
  redoubt mcp --sandbox work`,
		Args: i.ArgCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return errors.Join(s.run(cmd), s.close()) },
	}
	set := cmd.Flags()
	set.SortFlags = false
	set.StringVar(&s.name, "sandbox", "", "use the named sandbox of this `name`, which outlasts the client")
	set.StringVar(&s.listen, "listen", "", "serve HTTP at /mcp on this loopback `address`; port 0 takes any that is free")
	set.StringVar(&s.tokenFile, "token-file", "", "with --listen: read the token from this `file` (default its own)")
	s.options = i.PolicyFlags(cmd)
	return cmd
}

func (s *mcpServer) run(cmd *cobra.Command) error {
	ctx := cmd.Context()
	config, err := s.Config()
	if err != nil {
		return err
	}
	cmd.Flags().Visit(func(f *pflag.Flag) {
		switch {
		case !cmd.Flags().Changed("sandbox") || f.Name == "sandbox" || f.Name == "listen":
		case f.Name == "token-file":
			err = fault.New(fault.Invalid, "--token-file cannot be hidden from a sandbox that has been made already").
				WithHint("leave it out, for a token in the state folder, which no sandbox reaches")
		default:
			err = fault.New(fault.Invalid, "--%s cannot change a named sandbox", f.Name).WithHint("give it to redoubt sandbox create")
		}
	})
	open := func(config engine.Config) (mcp.Sandbox, error) { return s.open(ctx, config) }
	if cmd.Flags().Changed("sandbox") {
		open = func(engine.Config) (mcp.Sandbox, error) { return s.connect(ctx) }
	} else if !cmd.Flags().Changed("workspace") && !cmd.Flags().Changed("workdir") && isNoProject(config.Host) {
		refusal := fault.New(fault.Invalid, "redoubt mcp was started in %s, which is no project's folder", config.Host.Cwd).
			WithHint("add --workspace and a folder's path to its arguments in the MCP client's settings, and start it again")
		if s.listen != "" {
			return refusal
		}
		// Of a server that exits, a client says only that it failed. A model passes on why.
		s.Say("%s; %s", refusal, refusal.Hint)
		open = func(engine.Config) (mcp.Sandbox, error) {
			return func(context.Context, wire.ToolCall) (wire.ToolResult, error) { return wire.ToolResult{}, refusal }, nil
		}
	}
	switch {
	case err != nil:
		return err
	case s.listen != "":
		return gateway.ServeMCP(ctx, gateway.MCPOptions{
			Engine: config, Listen: s.listen, TokenFile: s.tokenFile, Open: open,
			Ready: func(url, tokenFile string) {
				s.Say("serving MCP at %s to clients with the token in %s", url, tokenFile)
			},
		})
	case s.tokenFile != "":
		return fault.New(fault.Invalid, "--token-file is for HTTP").WithHint("add --listen, or leave it out")
	}
	sandbox, err := open(config)
	if err != nil {
		return err
	}
	return mcp.ServeStreams(ctx, sandbox, os.Stdin, os.Stdout)
}

// isNoProject reports whether the current folder is the home or above it, where clients start a server for want of any other.
func isNoProject(host view.Host) bool {
	here, err := view.Workspace(host.Cwd, ".")
	home, homeErr := view.Workspace(host.Cwd, host.Env["HOME"])
	return err != nil || homeErr == nil && host.Env["HOME"] != "" && policy.Within(here, home)
}

// open makes a sandbox that ends with this process.
func (s *mcpServer) open(ctx context.Context, config engine.Config) (mcp.Sandbox, error) {
	p, err := options.Policy(s.options(), s.ConfigDir(), config.Host.Cwd)
	if err != nil {
		return nil, err
	}
	e := engine.New(config)
	sandbox, err := e.Open(ctx, p, engine.OpenOptions{Scratch: p.Container.Workdir != "" && p.Workspace == ".", Timeout: wire.DefaultTimeout})
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	tell := func() {
		for _, note := range sandbox.Notes() {
			s.Notice(note)
		}
	}
	s.close = func() error {
		defer tell()
		return errors.Join(sandbox.Close(), e.Close())
	}
	tell()
	return mcp.Calling(func(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
		result, err := sandbox.Call(ctx, method, params, engine.Streams{})
		if ctx.Err() == nil { // or else the model has not had them, and does with its next result
			tell()
		}
		return result, err
	}), nil
}

// connect reaches a named sandbox.
func (s *mcpServer) connect(ctx context.Context) (mcp.Sandbox, error) {
	binary, err := programs.Find(programs.Small)
	if err != nil {
		return nil, err
	}
	client, err := redoubt.Connect(ctx, "", &redoubt.ConnectOptions{Binary: binary, OnNotice: func(n redoubt.Notice) { s.Notice(wire.Note(n)) }})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	sandbox, err := client.Get(ctx, s.name)
	if err != nil {
		return nil, err
	}
	s.close = sandbox.Close
	return mcp.Calling(func(ctx context.Context, method string, params json.RawMessage) (result json.RawMessage, err error) {
		err = sandbox.Call(ctx, method, params, &result)
		return result, err
	}), nil
}
