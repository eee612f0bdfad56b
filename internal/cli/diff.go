package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/diff"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/patch"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (a *app) diff() *cobra.Command {
	var stat, binary bool
	var color string
	cmd := &cobra.Command{
		Use:   "diff [FROM [TO]]",
		Short: "Show what a run changed",
		Long: `Show what the last run that changed something did, as a patch that git apply
accepts. With one checkpoint, compare it with the present; with two, compare them.`,
		Example: `  redoubt diff --stat
  redoubt diff --binary > run.patch
  redoubt diff before-upgrade`,
		Args:              argCount(0, 2),
		ValidArgsFunction: a.completeCheckpoints,
		RunE: a.do(func(ctx context.Context, e *engine.Engine, p policy.Policy, args []string) error {
			colored, ok := map[string]bool{"auto": wantsColor(os.Stdout), "always": true, "never": false}[color]
			if !ok {
				return fault.New(fault.Invalid, "--color: unknown value %.40q", color).WithHint("use auto, always or never")
			}
			d, err := e.Diff(ctx, p, args...)
			if err != nil {
				return err
			}
			defer d.Close()
			if d.Subject != "" && !a.json {
				say("%s", d.Subject)
			}
			if !stat && !a.json {
				if d.Summary.Total() == 0 {
					say("nothing changed")
				}
				w := bufio.NewWriter(os.Stdout)
				return cmp.Or(d.WritePatch(w, patch.Options{Color: colored, Escape: colored || isTerminal(os.Stdout), Binary: binary}), w.Flush())
			}
			files, err := d.Stat()
			if err != nil {
				return err
			}
			return a.report(struct {
				From    string          `json:"from"`
				To      string          `json:"to"`
				Summary tree.Summary    `json:"summary"`
				Files   []diff.FileStat `json:"files"`
			}{d.From, d.To, d.Summary, files}, func(w io.Writer) { writeStat(w, files, d.Summary, colored) })
		}),
	}
	cmd.Flags().BoolVar(&stat, "stat", false, "list the files, with counts of lines")
	cmd.Flags().BoolVar(&binary, "binary", false, "write binary changes in full, for git apply")
	cmd.Flags().StringVar(&color, "color", "auto", "`when` to colour: auto, always or never")
	a.addJSON(cmd)
	a.flags.addScope(cmd)
	return cmd
}

// writeStat gives each path a line, and each .git folder one for all that is in it.
func writeStat(w io.Writer, files []diff.FileStat, summary tree.Summary, colored bool) {
	var lines []diff.FileStat
	inGit, width, added, removed := map[string]int{}, 0, 0, 0
	for _, f := range files {
		if f.InGit != "" && f.InGit != string(f.Path) {
			if inGit[f.InGit]++; inGit[f.InGit] > 1 {
				continue
			}
			f.FileChange = diff.FileChange{Path: wire.Text(f.InGit), Status: "modified", Folder: true}
		}
		lines, added, removed = append(lines, f), added+f.Added, removed+f.Removed
		width = max(width, min(utf8.RuneCountInString(fileName(f.FileChange)), 60))
	}
	for _, f := range lines {
		var parts []string
		if f.Added > 0 {
			parts = append(parts, paint(colored, green, fmt.Sprintf("+%d", f.Added)))
		}
		if f.Removed > 0 {
			parts = append(parts, paint(colored, red, fmt.Sprintf("-%d", f.Removed)))
		}
		if n := inGit[f.InGit]; n > 0 {
			f.Note = plural(n, "path")
		}
		if f.Note != "" {
			parts = append(parts, "("+printable.Line(f.Note)+")")
		}
		line := fmt.Sprintf("%s %-*s  %s", statusLetter(f.Status, colored), width, fileName(f.FileChange), strings.Join(parts, " "))
		fmt.Fprintln(w, strings.TrimRight(line, " "))
	}
	if fmt.Fprint(w, summarize(summary)); added+removed > 0 {
		fmt.Fprintf(w, "; +%d -%d lines", added, removed)
	}
	fmt.Fprintln(w)
}

func fileName(f diff.FileChange) string {
	if f.Folder {
		return patch.Quote(string(f.Path) + "/")
	}
	return patch.Quote(string(f.Path))
}

func statusLetter(status string, colored bool) string {
	code := map[string]string{"added": green, "modified": yellow, "deleted": red}[status]
	return paint(colored, code, strings.ToUpper(status[:1]))
}
