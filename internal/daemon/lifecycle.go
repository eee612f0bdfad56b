package daemon

import (
	"cmp"
	"context"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// identity is the flags that create and fork share.
type identity struct {
	name, ttl, idleTTL string
	labels             []string
}

func (i *identity) addFlags(cmd *cobra.Command) {
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&i.name, "name", "", "give it this `name`, which serves wherever its id does")
	cmd.Flags().StringArrayVar(&i.labels, "label", nil, "label it, to find it by: `KEY=VALUE`")
	cmd.Flags().StringVar(&i.ttl, "ttl", "", "stop it this `time` after it starts, such as 8h")
	cmd.Flags().StringVar(&i.idleTTL, "idle-ttl", "", "stop it this `time` after its last call, such as 30m")
}

func (i *identity) read() (labels map[string]string, _ wire.Lifecycle, _ error) {
	labels = map[string]string{}
	for _, label := range i.labels {
		key, value, ok := strings.Cut(label, "=")
		if !ok || key == "" {
			return nil, wire.Lifecycle{}, fault.New(fault.Invalid, "--label: %.60q is not KEY=VALUE", label).WithHint("write --label team=data")
		}
		labels[key] = value
	}
	ttl, err := parseDuration("ttl", i.ttl)
	idleTTL, idleErr := parseDuration("idle-ttl", i.idleTTL)
	return labels, wire.Lifecycle{TTLSeconds: ttl.Seconds(), IdleTTLSeconds: idleTTL.Seconds()}, cmp.Or(err, idleErr)
}

func (s *sandboxes) create() *cobra.Command {
	var (
		id      identity
		config  wire.SandboxConfig
		install string
		scratch bool
	)
	cmd := &cobra.Command{
		Use:   "create",
		Short: "Start a sandbox, and print its id",
		Long: `Start a sandbox on the current folder, which lasts until it is stopped, expires
or is destroyed. The policy flags are those of redoubt run. --timeout is the
default for its commands and cells.`,
		Example: `  redoubt sandbox create --name dev --allow api.example.com --idle-ttl 2h
  redoubt sandbox create --scratch --label job=42 --ttl 10m`,
		Args:              s.ArgCount(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	id.addFlags(cmd)
	cmd.Flags().BoolVar(&scratch, "scratch", false, "give it an empty workspace of its own, which goes when it is destroyed")
	cmd.Flags().StringVar((*string)(&config.Python), "python", "", "use this `interpreter`, in place of the virtual environment's or python3")
	cmd.Flags().StringVar(&install, "install", "", "which `packages` it may install: none, wheels (the default) or any")
	policyFlags := s.PolicyFlags(cmd)
	s.JSONFlag(cmd)
	cmd.RunE = s.do(func(ctx context.Context, c *redoubt.Client, _ []string) error {
		config.Options, config.Name = policyFlags(), id.name
		if config.Install = install; scratch && cmd.Flags().Changed("workspace") {
			return fault.New(fault.Invalid, "--scratch and --workspace exclude each other").WithHint("leave one out")
		} else if config.Workspace == "" {
			return fault.New(fault.Invalid, "--workspace is an empty path").WithHint("name a folder, or use --scratch")
		} else if scratch || config.Workdir != "" && !cmd.Flags().Changed("workspace") {
			config.Workspace = ""
		}
		here, err := caller()
		if err != nil {
			return err
		}
		if config.Labels, config.Lifecycle, err = id.read(); err != nil {
			return err
		}
		config.Place(here, s.isOwn())
		record, err := ask(ctx, c, wire.CreateSandbox, wire.CreateParams{Config: config, Keep: true})
		if err != nil {
			return err
		}
		return s.Report(record, [][]string{{record.ID}})
	})
	return cmd
}

func (s *sandboxes) fork() *cobra.Command {
	var id identity
	params := wire.ForkNamedParams{Keep: true}
	cmd := &cobra.Command{
		Use:               "fork SANDBOX",
		Short:             "Copy a sandbox, with its files and variables, and print the copy's id",
		Example:           "  redoubt sandbox fork dev --name try",
		Args:              s.ArgCount(1, 1),
		ValidArgsFunction: s.completeNames(1, wire.StatusRunning),
		RunE: s.do(func(ctx context.Context, c *redoubt.Client, args []string) (err error) {
			if params.Labels, params.Lifecycle, err = id.read(); err != nil {
				return err
			}
			sb, err := c.Get(ctx, args[0])
			if err != nil {
				return err
			}
			defer sb.Close()
			var forked wire.Forked
			params.Name = id.name
			if err := sb.Call(ctx, wire.ForkNamed.Name, params, &forked); err != nil {
				return err
			}
			s.warn(forked.Warnings)
			record, err := ask(ctx, c, wire.GetSandbox, wire.SandboxParams{Sandbox: forked.ID})
			if err != nil {
				return err
			}
			return s.Report(record, [][]string{{record.ID}})
		}),
	}
	id.addFlags(cmd)
	cmd.Flags().StringVar(&params.CheckpointID, "from", "", "start from this `checkpoint`, in place of the present")
	cmd.Flags().BoolVar(&params.Separate, "separate", false, "copy variables and not interpreters, so that neither sandbox could reach the other")
	s.JSONFlag(cmd)
	return cmd
}

func (s *sandboxes) warn(warnings []string) {
	for _, warning := range warnings {
		s.Say("%s", warning)
	}
}

func title(r wire.SandboxRecord) string { return cmp.Or(r.Name, r.ID) }

func workspaceOf(r wire.SandboxRecord) string {
	named := cmp.Or(r.Config.Workspace, r.Config.MountSource)
	switch {
	case r.Parent != "":
		return "a fork of " + r.Parent
	case r.Config.Workdir != "":
		return r.Config.Workdir + " of " + r.Config.Image
	case named == "":
		return "scratch"
	case r.Opened != nil:
		return string(r.Opened.Workspace)
	}
	return string(named)
}

func labelsOf(r wire.SandboxRecord) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(r.Labels)) {
		pairs = append(pairs, key+"="+r.Labels[key])
	}
	return strings.Join(pairs, ",")
}

func when(seconds int64) string {
	if seconds == 0 {
		return ""
	}
	return time.Unix(seconds, 0).Format(time.DateTime)
}

func (s *sandboxes) list() *cobra.Command {
	var params wire.ListSandboxesParams
	cmd := &cobra.Command{
		Use:               "list",
		Aliases:           []string{"ls"},
		Short:             "List the sandboxes, oldest first",
		Example:           "  redoubt sandbox list --label team=data",
		Args:              s.ArgCount(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: s.do(func(ctx context.Context, c *redoubt.Client, _ []string) error {
			listed, err := ask(ctx, c, wire.ListSandboxes, params)
			if err != nil {
				return err
			}
			rows := [][]string{{"ID", "NAME", "STATUS", "LAST USED", "EXPIRES", "WORKSPACE", "LABELS"}}
			for _, r := range listed.Sandboxes {
				rows = append(rows, []string{r.ID, cmp.Or(r.Name, "-"), r.Status, when(r.LastAccessedAt), cmp.Or(when(r.ExpiresAt), "-"), workspaceOf(r), cmp.Or(labelsOf(r), "-")})
			}
			return s.Report(listed.Sandboxes, rows)
		}),
	}
	cmd.Flags().StringArrayVar(&params.Labels, "label", nil, "list only those with this label: `KEY[=VALUE]`")
	s.JSONFlag(cmd)
	return cmd
}

func (s *sandboxes) inspect() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "inspect SANDBOX",
		Short:             "Describe a sandbox; with --json, all of its record",
		Example:           "  redoubt sandbox inspect dev --json",
		Args:              s.ArgCount(1, 1),
		ValidArgsFunction: s.completeNames(1),
		RunE: s.do(func(ctx context.Context, c *redoubt.Client, args []string) error {
			r, err := ask(ctx, c, wire.GetSandbox, wire.SandboxParams{Sandbox: args[0]})
			if err != nil {
				return err
			}
			rows := [][]string{
				{"id", r.ID}, {"name", r.Name}, {"status", r.Status}, {"reason", r.Reason}, {"workspace", workspaceOf(r)},
				{"python", string(cmp.Or(r.Opened, &wire.Opened{}).Python)}, {"labels", labelsOf(r)},
				{"created", when(r.CreatedAt)}, {"last used", when(r.LastAccessedAt)}, {"expires", when(r.ExpiresAt)},
			}
			for _, warning := range r.Warnings {
				rows = append(rows, []string{"warning", warning})
			}
			return s.Report(r, slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
		}),
	}
	s.JSONFlag(cmd)
	return cmd
}

// each makes a command that acts on several sandboxes, and goes on after one that fails.
func (s *sandboxes) each(name, short string, act func(context.Context, *redoubt.Client, wire.SandboxParams) error, statuses ...string) *cobra.Command {
	return &cobra.Command{
		Use:               name + " SANDBOX...",
		Short:             short,
		Example:           "  redoubt sandbox " + name + " dev try",
		Args:              s.ArgCount(1, math.MaxInt),
		ValidArgsFunction: s.completeNames(math.MaxInt, statuses...),
		RunE: s.do(func(ctx context.Context, c *redoubt.Client, args []string) (last error) {
			for _, ref := range args {
				if err := act(ctx, c, wire.SandboxParams{Sandbox: ref}); ctx.Err() != nil {
					return err
				} else if err != nil {
					if last != nil {
						s.Complain(asFault(last))
					}
					last = err
				}
			}
			return last
		}),
	}
}

func (s *sandboxes) stop() *cobra.Command {
	return s.each("stop", "End a sandbox's processes, and keep its files and variables", func(ctx context.Context, c *redoubt.Client, which wire.SandboxParams) error {
		record, err := ask(ctx, c, wire.StopSandbox, wire.StopParams{SandboxParams: which})
		s.warn(record.Warnings)
		return err
	}, wire.StatusRunning)
}

func (s *sandboxes) start() *cobra.Command {
	return s.each("start", "Start a sandbox again, after it was stopped, expired or died", func(ctx context.Context, c *redoubt.Client, which wire.SandboxParams) error {
		record, err := ask(ctx, c, wire.StartSandbox, which)
		s.warn(record.Warnings)
		return err
	}, wire.StatusStopped, wire.StatusError)
}

func (s *sandboxes) destroy() *cobra.Command {
	var purge bool
	cmd := s.each("destroy", "End a sandbox for good; a folder of yours stays as it is", func(ctx context.Context, c *redoubt.Client, which wire.SandboxParams) error {
		id := which.Sandbox
		if record, err := ask(ctx, c, wire.GetSandbox, which); err == nil {
			id = record.ID // otherwise it may be gone already, and still have something to purge
		}
		if _, err := ask(ctx, c, wire.DestroySandbox, wire.DestroyParams{SandboxParams: wire.SandboxParams{Sandbox: id}, Purge: purge}); err != nil || !purge {
			return err
		}
		folder, err := s.promptFolder(id) // which a gateway on another state folder has not erased
		if err != nil {
			return err
		}
		return os.RemoveAll(folder)
	})
	cmd.Flags().BoolVar(&purge, "purge", false, "also erase its checkpoints, its logged output, and its prompt's history and figures")
	return cmd
}
