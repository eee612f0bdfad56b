package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// Names and messages may come from a sandbox, so everything printed here is escaped.

// say writes one line of Redoubt's own.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "redoubt: "+printable.Line(fmt.Sprintf(format, args...)))
}

func complain(err error) { fmt.Fprintln(os.Stderr, "redoubt: "+Explain(err)) }

func soundAlarm(alarm engine.Alarm) {
	warn(fmt.Sprintf("run %d %s", alarm.Run, alarm.Advice()))
}

func warn(text string) {
	fmt.Fprintln(os.Stderr, paint(wantsColor(os.Stderr), boldRed, "redoubt: WARNING: "+printable.Line(text)))
}

// Colours, as ANSI codes.
const (
	red     = "31"
	green   = "32"
	yellow  = "33"
	boldRed = "1;31"
)

func paint(on bool, code, text string) string {
	if !on || text == "" {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[m"
}

func isTerminal(f *os.File) bool { return term.IsTerminal(descriptor(f)) }

// descriptor is f.Fd without its side effect, which is to make a shared file blocking.
func descriptor(f *os.File) (fd int) {
	fd = -1
	if conn, err := f.SyscallConn(); err == nil {
		_ = conn.Control(func(raw uintptr) { fd = int(raw) })
	}
	return fd
}

func wantsColor(f *os.File) bool {
	return os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && isTerminal(f)
}

func (a *app) addJSON(cmd *cobra.Command) { cmd.Flags().BoolVar(&a.json, "json", false, "print JSON") }

// report prints v as JSON if that was asked for, and otherwise what text writes.
func (a *app) report(v any, text func(w io.Writer)) error {
	w := bufio.NewWriter(os.Stdout)
	if !a.json {
		text(w)
	} else if err := writeJSON(w, v, "  "); err != nil {
		return err
	}
	return w.Flush()
}

// writeJSON also escapes the control characters that JSON allows and terminals act on.
func writeJSON(w io.Writer, v any, indent string) error {
	var encoded, escaped bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	for _, r := range encoded.String() {
		if r < 0x7f || unicode.IsGraphic(r) {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	_, err := escaped.WriteTo(w)
	return err
}

// table writes rows in aligned columns.
func table(w io.Writer, rows [][]string) {
	aligned := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = strings.ReplaceAll(printable.Line(cell), "\t", " ")
		}
		fmt.Fprintln(aligned, strings.TrimRight(strings.Join(row, "\t"), "\t"))
	}
	_ = aligned.Flush() // the caller's Flush reports it
}

func clock(t time.Time) string { return t.Local().Format(time.DateTime) }

func plural[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// size writes a number of bytes roughly.
func size[N int64 | policy.Size](n N) string {
	value := float64(n)
	for _, unit := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if value /= 1024; value >= 1 && (value < 1024 || unit == "TiB") {
			return fmt.Sprintf("%.1f %s", value, unit)
		}
	}
	return fmt.Sprintf("%d B", int64(n))
}

// summarize writes, for example, "2 added, 1 deleted".
func summarize(s tree.Summary) string {
	var parts []string
	for i, n := range []int{s.Added, s.Modified, s.Deleted} {
		if n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, []string{"added", "modified", "deleted"}[i]))
		}
	}
	if len(parts) == 0 {
		return "nothing changed"
	}
	return strings.Join(parts, ", ")
}

// Show is Invocation.PrintText for either of our streams.
func Show(to *os.File, text string) error {
	if isTerminal(to) {
		text = printable.Text(text)
	}
	_, err := to.WriteString(text)
	return err
}

// Explain returns an error and its hint as lines that are fit to print.
func Explain(err error) string {
	// Later lines are indented, so that none can pass for a message of its own.
	block := func(text string) string {
		return strings.ReplaceAll(printable.Text(strings.TrimSpace(text)), "\n", "\n  ")
	}
	failure := fault.From(err)
	if failure.Hint == "" {
		return block(failure.Message)
	}
	return block(failure.Message) + "\nhint: " + block(failure.Hint)
}
