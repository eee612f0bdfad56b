package daemon

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (s *sandboxes) merge() *cobra.Command {
	var (
		params wire.MergeParams
		into   string
	)
	cmd := &cobra.Command{
		Use:   "merge FORK",
		Short: "Bring the files that a fork changed into its parent, and list them",
		Long: `Bring the files that a fork changed into its parent, which must be running. If
both changed a file, nothing is touched. The parent's files are saved first.
Variables are not merged, and the fork stays as it is.`,
		Example: `  redoubt sandbox merge try --dry-run
  redoubt sandbox merge try --path src`,
		Args:              s.ArgCount(1, 1),
		ValidArgsFunction: s.completeNames(1),
		RunE: s.do(func(ctx context.Context, c *redoubt.Client, args []string) error {
			fork, err := ask(ctx, c, wire.GetSandbox, wire.SandboxParams{Sandbox: args[0]})
			if err != nil {
				return err
			}
			if fork.Parent == "" {
				return fault.New(fault.Invalid, "%s is not a fork", title(fork)).WithHint("name the fork, not the sandbox to merge it into")
			}
			sb, err := c.Get(ctx, cmp.Or(into, fork.Parent))
			if err != nil {
				return err
			}
			defer sb.Close()
			var merged wire.Merged
			params.Fork = fork.ID
			if err := sb.Call(ctx, wire.MergeFork.Name, params, &merged); err != nil {
				return err
			}
			return s.reportMerge(merged, params.DryRun)
		}),
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&into, "into", "", "merge into this `sandbox` of the same family, in place of the parent")
	cmd.Flags().BoolVar(&params.DryRun, "dry-run", false, "list what would change, and change nothing")
	cmd.Flags().StringArrayVar((*[]string)(&params.Paths), "path", nil, "touch only this `path` or glob, which starts at the workspace")
	cmd.Flags().BoolVar(&params.All, "ignored", false, "take in .git, and what git ignores")
	cmd.Flags().BoolVar(&params.Force, "force", false, "where both changed a file, take the fork's")
	s.JSONFlag(cmd)
	return cmd
}

func (s *sandboxes) reportMerge(merged wire.Merged, dryRun bool) error {
	s.warn(merged.Warnings)
	var rows [][]string
	for _, name := range merged.Files {
		rows = append(rows, []string{name})
	}
	err := s.Report(merged, rows)
	if more := merged.FilesChanged - len(merged.Files); more > 0 {
		s.Say("and %d more", more)
	}
	if merged.FilesChanged == 0 {
		s.Say("there is nothing to merge")
	} else if !dryRun {
		s.Say("the workspace as it was is checkpoint %s; restore that to take the merge back", merged.Saved)
	}
	return err
}
