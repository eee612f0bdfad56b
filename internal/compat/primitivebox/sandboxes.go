package primitivebox

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/daemon"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// local declares a command that is a client of the user's own gateway, which it starts if need be.
// Its one argument, if it takes one, is the client's sandbox.
func (p *pb) local(use, short string, run func(client) error) *cobra.Command {
	count := strings.Count(use, " ID")
	return &cobra.Command{Use: use, Short: short, Args: p.ArgCount(count, count), RunE: func(cmd *cobra.Command, args []string) error {
		config, err := p.Config()
		if err != nil {
			return err
		}
		own, err := daemon.OwnGateway(cmd.Context(), config.StateDir)
		if err != nil {
			return err
		}
		return run(client{ctx: cmd.Context(), http: own, base: "http://localhost", sandbox: strings.Join(args, ""), say: p.Say})
	}}
}

func (p *pb) printRecord(c client, method, path string, body any) error {
	var record wire.SandboxRecord
	if _, err := c.do(method, path, body, &record); err != nil {
		return err
	}
	for _, warning := range record.Warnings {
		p.Say("warning: %s", warning)
	}
	record.RPCEndpoint = p.endpointOf(record)
	return p.PrintJSON(record)
}

// endpointOf returns where pb server start serves a sandbox. The user's own gateway has only a socket.
func (p *pb) endpointOf(record wire.SandboxRecord) string {
	return strings.TrimRight(p.server(), "/") + "/sandboxes/" + record.ID
}

func (p *pb) create() *cobra.Command {
	var config wire.SandboxConfig
	var mount string
	cmd := p.local("create", "Make a sandbox, and print its record", func(c client) (err error) {
		flags := config.Options
		if config.Options, err = p.optionsFor(mount); err != nil {
			return err
		}
		config.Driver, config.Image, config.Namespace = flags.Driver, flags.Image, flags.Namespace
		usual := p.file.Sandbox
		config.Image, config.User = cmp.Or(config.Image, usual.Image), cmp.Or(config.User, usual.User)
		config.CPULimit, config.MemoryLimit = cmp.Or(config.CPULimit, usual.CPULimit), cmp.Or(config.MemoryLimit, usual.MemoryLimit)
		config.MountSource, config.Workspace = config.Workspace, ""
		config.Caller = &wire.Caller{Cwd: config.MountSource, Env: os.Environ()}
		return p.printRecord(c, http.MethodPost, "/sandboxes", config)
	})
	cmd.Example = "  pb sandbox create --mount ./my-project --ttl 3600 --network-mode none"
	set, network := cmd.Flags(), &config.NetworkPolicy
	set.SortFlags = false
	set.StringVar(&mount, "mount", ".", "its workspace `folder`")
	set.Float64Var(&config.CPULimit, "cpu", 0, "limit it to this `number` of CPUs")
	set.Int64Var(&config.MemoryLimit, "memory", 0, "limit it to so many `MiB`")
	set.Float64Var(&config.Lifecycle.TTLSeconds, "ttl", 0, "stop it after so many `seconds`")
	set.Float64Var(&config.Lifecycle.IdleTTLSeconds, "idle-ttl", 0, "stop it after so many `seconds` without a call")
	set.StringVar(&network.Mode, "network-mode", "", "the `mode`: none, full or policy (by default there is no network but for the hosts that are named)")
	set.StringSliceVar(&network.AllowHosts, "network-host", nil, "allow this `host`")
	set.StringSliceVar(&network.AllowCIDRs, "network-cidr", nil, "allow this `range` of addresses")
	set.IntSliceVar(&network.AllowPorts, "network-port", nil, "allow those only on this `port`")
	set.StringVar(&config.Driver, "driver", "", "the driver's `name`: local (the default), docker or kubernetes")
	set.StringVar(&config.Image, "image", "", "the container's `image`")
	set.StringVar(&config.User, "user", "", "its `uid:gid`, which are your own")
	set.StringVar(&config.Namespace, "namespace", "", "a pod's `namespace`")
	return cmd
}

func (p *pb) list() *cobra.Command {
	return p.local("list", "List them: id, status, health, image and endpoint, between tabs", func(c client) error {
		var list struct{ Sandboxes []wire.SandboxRecord }
		_, err := c.get("/sandboxes", &list)
		for _, r := range list.Sandboxes {
			_, failed := fmt.Println(printable.Line(strings.Join([]string{r.ID, r.Status, r.HealthStatus, cmp.Or(r.Config.Image, "-"), p.endpointOf(r)}, "\t")))
			err = cmp.Or(err, failed)
		}
		return err
	})
}

func (p *pb) inspect() *cobra.Command {
	return p.local("inspect ID", "Print a sandbox's record", func(c client) error {
		return p.printRecord(c, http.MethodGet, c.within(api, ""), nil)
	})
}

func (p *pb) stop() *cobra.Command {
	return p.local("stop ID", "End its processes; redoubt sandbox start brings it back", func(c client) error {
		var record wire.SandboxRecord
		if _, err := c.do(http.MethodPost, c.within(api, "/stop"), nil, &record); err != nil {
			return err
		}
		for _, warning := range record.Warnings {
			p.Say("warning: %s", warning)
		}
		return printLine("Stopped sandbox %s", record.ID)
	})
}

func (p *pb) destroy() *cobra.Command {
	return p.local("destroy ID", "Remove it; the folder that it mounted stays", func(c client) error {
		if _, err := c.do(http.MethodDelete, c.within(api, ""), nil, nil); err != nil {
			return err
		}
		return printLine("Destroyed sandbox %s", c.sandbox)
	})
}
