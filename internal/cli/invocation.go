package cli

import (
	"io"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Invocation is what a Large command shares with the others.
type Invocation struct{ app *app }

// Config describes this user, machine and state folder to an engine.
func (i Invocation) Config() (engine.Config, error) { return i.app.config() }

// ConfigDir is where the user's policy file is, or "".
func (i Invocation) ConfigDir() string { return i.app.configDir() }

// PolicyFlags gives a command the flags of run, and returns what reads them once they are parsed.
func (i Invocation) PolicyFlags(cmd *cobra.Command) func() wire.Options {
	i.app.flags.addAll(cmd)
	return func() wire.Options { return i.app.flags.options(cmd.Flags()) }
}

// ContainerFlags gives a command the flags that choose a driver and an image.
func (Invocation) ContainerFlags(cmd *cobra.Command, o *wire.Options) { addContainerFlags(cmd, o) }

// Exit sets the status to exit with, if the command returns no error.
func (i Invocation) Exit(status int) { i.app.status = status }

// ForwardSignals sends signals to forward, which would otherwise cancel the command's context. Nil undoes that.
func (i Invocation) ForwardSignals(forward func(syscall.Signal)) { i.app.signals.redirect(forward) }

// Say writes one line of Redoubt's own to stderr, escaped.
func (Invocation) Say(format string, args ...any) { say(format, args...) }

// ArgCount refuses too few or too many arguments.
func (Invocation) ArgCount(least, most int) cobra.PositionalArgs { return argCount(least, most) }

// JSONFlag gives a command --json, for Report.
func (i Invocation) JSONFlag(cmd *cobra.Command) { i.app.addJSON(cmd) }

// Report prints v as JSON if that was asked for, and otherwise the rows as a table. Both are escaped.
func (i Invocation) Report(v any, rows [][]string) error {
	return i.app.report(v, func(w io.Writer) { table(w, rows) })
}

// Notice tells the user what a sandbox's call had to say.
func (Invocation) Notice(note wire.Note) {
	if note.Level == wire.NoteAlarm {
		warn(note.Message)
	} else {
		say("%s", note.Message)
	}
}

// Denied tells the user what a rule kept from a command or a cell.
func (Invocation) Denied(d wire.Denial) {
	say("%s", describeDenial(engine.Denial{Reason: d.Reason, Remedy: d.Remedy, Guess: d.Guess}))
}

// Complain shows an error that does not end the command.
func (Invocation) Complain(err error) { complain(err) }

// Doctor returns redoubt doctor.
func (i Invocation) Doctor() *cobra.Command { return i.app.doctor() }

// PrintJSON writes a value to stdout, indented and escaped.
func (Invocation) PrintJSON(v any) error { return writeJSON(os.Stdout, v, "  ") }

// PrintJSONLine is PrintJSON on one line.
func (Invocation) PrintJSONLine(v any) error { return writeJSON(os.Stdout, v, "") }

// PrintText writes a sandbox's text to stdout: as it is, but for a terminal, for which it is escaped.
func (Invocation) PrintText(text string) error { return Show(os.Stdout, text) }
