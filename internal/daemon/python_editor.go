package daemon

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/redoubt-sandbox/redoubt/internal/printable"
)

const (
	maxHistory = 1000
	// pollMillis is how soon the editor notices a new size, or that it is to end.
	pollMillis = 100
	indent     = "    "

	ctrlC, ctrlE = 'C' & 0x1f, 'E' & 0x1f
)

// editor reads Python code from the terminal, and is that terminal's input, output and history.
type editor struct {
	ctx      context.Context
	terminal *term.Terminal
	names    func(context.Context) []string

	file    string
	history []string // oldest first

	cols, rows int
	last       byte // the key before
	abandoned  bool // Ctrl-C has ended the line
}

func newEditor(ctx context.Context, historyFile string, names func(context.Context) []string) *editor {
	e := &editor{ctx: ctx, names: names, file: historyFile}
	e.terminal = term.NewTerminal(e, "")
	e.terminal.History, e.terminal.AutoCompleteCallback = e, e.complete
	if data, err := os.ReadFile(historyFile); err == nil {
		e.history = strings.FieldsFunc(printable.Text(string(data)), func(r rune) bool { return r == '\n' })
	}
	if len(e.history) > 2*maxHistory {
		e.history = e.history[len(e.history)-maxHistory:]
		_ = os.WriteFile(historyFile, []byte(strings.Join(e.history, "\n")+"\n"), 0o600) // as in Add
	}
	return e
}

// readBlock returns a whole statement, or all that was pasted. At Ctrl-D it returns io.EOF.
func (e *editor) readBlock() (string, error) {
	cooked, err := term.MakeRaw(0)
	if err != nil {
		return "", err
	}
	defer term.Restore(0, cooked) //nolint:errcheck // it fails only if the terminal has hung up
	e.terminal.SetBracketedPasteMode(true)
	defer e.terminal.SetBracketedPasteMode(false)
	for code := ""; ; {
		if e.terminal.SetPrompt(">>> "); code != "" {
			e.terminal.SetPrompt("... ")
		}
		line, err := e.terminal.ReadLine()
		switch code += line + "\n"; {
		case e.abandoned:
			code, e.abandoned = "", false
			_, _ = e.Write([]byte("KeyboardInterrupt\r\n"))
		case errors.Is(err, term.ErrPasteIndicator):
		case err != nil:
			_, _ = e.Write([]byte("\r\n"))
			return "", err
		case strings.TrimSpace(code) == "":
			code = ""
		case isComplete(code):
			return code, nil
		}
	}
}

// Read takes one key at a time, so that what is typed after the last line is left for the shell.
func (e *editor) Read(p []byte) (int, error) {
	if e.abandoned {
		return copy(p, "\r"), nil
	}
	for e.ctx.Err() == nil {
		if cols, rows, err := term.GetSize(0); err == nil && cols > 0 && (cols != e.cols || rows != e.rows) {
			e.cols, e.rows = cols, rows
			_ = e.terminal.SetSize(cols, rows) // it only writes
		}
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: 0, Events: unix.POLLIN}}, pollMillis); ready <= 0 {
			continue
		}
		if n, err := os.Stdin.Read(p[:1]); n == 0 {
			return 0, err
		}
		before := e.last
		switch e.last = p[0]; {
		case p[0] == '\n' && before == '\r':
			continue
		case p[0] == ctrlC: // which the terminal would take for Ctrl-D
			p[0], e.abandoned = ctrlE, true
		}
		return 1, nil
	}
	return 0, io.EOF
}

// Write goes to stderr, which leaves stdout to the code.
func (*editor) Write(p []byte) (int, error) { return os.Stderr.Write(p) }

// Add implements term.History. A history that cannot be saved is no reason to stop.
func (e *editor) Add(line string) {
	if e.abandoned || strings.TrimSpace(line) == "" || e.Len() > 0 && e.At(0) == line {
		return
	}
	e.history = append(e.history, line)
	_ = os.MkdirAll(filepath.Dir(e.file), 0o700)
	if file, err := os.OpenFile(e.file, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
		_, _ = file.WriteString(line + "\n")
		_ = file.Close()
	}
}

// Len implements term.History.
func (e *editor) Len() int { return len(e.history) }

// At implements term.History.
func (e *editor) At(back int) string { return e.history[len(e.history)-1-back] }

func notInName(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }

// complete makes Tab indent, or finish a variable's name as far as that is certain.
func (e *editor) complete(line string, pos int, key rune) (string, int, bool) {
	if key != '\t' {
		return "", 0, false
	}
	before, more := line[:pos], indent
	if strings.TrimSpace(before) != "" {
		lead := strings.TrimRightFunc(before, func(r rune) bool { return !notInName(r) })
		start := before[len(lead):]
		if start == "" || strings.HasSuffix(lead, ".") {
			return line, pos, true
		}
		// The names come from the sandbox, and must not be able to type anything else.
		more = strings.TrimPrefix(commonPrefix(slices.DeleteFunc(e.names(e.ctx), func(name string) bool {
			return !strings.HasPrefix(name, start) || strings.ContainsFunc(name, notInName)
		})), start)
	}
	return before + more + line[pos:], pos + len(more), true
}

func commonPrefix(names []string) string {
	if len(names) == 0 {
		return ""
	}
	first, last := slices.Min(names), slices.Max(names)
	for i, r := range first {
		if !strings.HasPrefix(last[i:], string(r)) {
			return first[:i]
		}
	}
	return first
}
