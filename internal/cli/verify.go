package cli

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func addCheckFlags(flags *pflag.FlagSet) {
	flags.String("verify", "", "then run this shell `command`, and take the run back unless both succeed")
	flags.String("on-failure", wire.RollBack, "with --verify, the `action` if either fails: rollback, retry, or escalate to keep the changes")
	flags.Int("retries", 0, "with --verify, try up to this `number` of times more (2 with --on-failure retry)")
}

// checkFrom returns nil if the flags ask for none.
func checkFrom(flags *pflag.FlagSet) (*wire.Check, error) {
	command, _ := flags.GetString("verify") // addCheckFlags has declared all three
	check := &wire.Check{Command: wire.Text(command)}
	if flags.Changed("on-failure") {
		check.OnFailure, _ = flags.GetString("on-failure")
	}
	if retries, _ := flags.GetInt("retries"); flags.Changed("retries") {
		check.Retries = &retries
	}
	switch {
	case strings.TrimSpace(command) != "":
		return check, nil
	case flags.Changed("verify") || flags.Changed("on-failure") || flags.Changed("retries"):
		return nil, fault.New(fault.Invalid, "there is no check to run").WithHint("name one, as in --verify 'make test'")
	}
	return nil, nil
}

// askIfPossible is confirm where there is someone to ask. Elsewhere, reportCheck says why nothing was taken back.
func askIfPossible(ctx context.Context) func(*engine.Outcome) bool {
	return func(o *engine.Outcome) bool { return isTerminal(os.Stdin) && confirm(ctx, o) }
}

// reportCheck says what came of a run's check, and returns the status to exit with in place of the command's.
func reportCheck(c wire.Checked, status int) int {
	for _, warning := range c.Warnings {
		say("warning: %s", warning)
	}
	switch {
	case c.Passed:
		say("the check passed")
		return status
	case c.Outcome == wire.NotChecked:
		say("the check was not run, as %s", c.Summary)
	default:
		say("the check did not pass: %s", c.Summary)
		status = exitCheckFailed
	}
	switch files := c.RestoredFiles; {
	case c.NotRolledBack != "":
		say("the changes are kept: %s", c.NotRolledBack)
	case c.Escalated:
		say("the changes are kept, as asked")
	case len(files) > 0:
		more := ""
		if len(files) > maxNamed {
			files, more = files[:maxNamed], " and more"
		}
		say("rolled back %s%s; redoubt redo brings that back", strings.Join(files, ", "), more)
		say("no rollback covers %s", strings.Join(c.Uncovered, ", "))
	}
	return status
}

// maxNamed bounds the files that the report of a rollback names.
const maxNamed = 5
