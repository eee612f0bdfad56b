package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
)

// MainAs is Main for the command line of another tool, which exits with 1 on any failure of its own. Only redoubtd has drivers.
func MainAs(build Large, drivers Drivers, args []string) int {
	a := &app{env: policy.ParseEnviron(os.Environ()), drivers: drivers}
	return a.execute(build(Invocation{a}), args, func(error) int { return exitProblems })
}

// Doctor returns redoubt doctor.
func (i Invocation) Doctor() *cobra.Command { return i.app.doctor() }

// PrintJSON writes a value to stdout, indented and escaped.
func (Invocation) PrintJSON(v any) error { return writeJSON(os.Stdout, v, "  ") }

// PrintJSONLine is PrintJSON on one line.
func (Invocation) PrintJSONLine(v any) error { return writeJSON(os.Stdout, v, "") }

// PrintText writes a sandbox's text to stdout: as it is, but for a terminal, for which it is escaped.
func (Invocation) PrintText(text string) error { return Show(os.Stdout, text) }

// Show is PrintText for either of our streams.
func Show(to *os.File, text string) error {
	if isTerminal(to) {
		text = printable.Text(text)
	}
	_, err := to.WriteString(text)
	return err
}
