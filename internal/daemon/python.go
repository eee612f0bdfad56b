package daemon

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/fleet"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	maxPipedCode = 16 << 20
	// maxFigures is how many of a sandbox's figures are kept.
	maxFigures = 200

	exitRaised   = 1
	exitTimedOut = 124
	exitSignal   = 128
)

// cells runs code in one session, and shows what comes of it.
type cells struct {
	*sandboxes
	session *redoubt.Session
	folder  string // for its history and figures
	timeout time.Duration
	midLine bool // the last output had no newline at its end
}

func (s *sandboxes) python() *cobra.Command {
	var session, code, timeout string
	cmd := &cobra.Command{
		Use:   "python SANDBOX",
		Short: "Open a prompt on a sandbox's Python session",
		Long: `Open a prompt on a Python session, whose variables last from one visit to the
next. An empty line ends a block. Ctrl-C interrupts the code and keeps the
variables. Ctrl-D leaves, and the session lives on.

Piped input, or -c, runs as one cell, and the exit status is 1 if that raises.
Figures are saved in Redoubt's state folder, and their paths are printed.`,
		Example: `  redoubt sandbox python dev
  redoubt sandbox python dev -c 'df.describe()'
  redoubt sandbox python dev < clean.py`,
		Args:              s.ArgCount(1, 1),
		ValidArgsFunction: s.completeNames(1, wire.StatusRunning),
	}
	cmd.RunE = s.do(func(ctx context.Context, c *redoubt.Client, args []string) error {
		sb, limit, err := enter(ctx, c, args[0], timeout)
		if err != nil {
			return err
		}
		defer sb.Close()
		py := &cells{sandboxes: s, session: sb.Python(session), timeout: limit}
		if py.folder, err = s.promptFolder(sb.Info().ID); err != nil {
			return err
		}
		switch {
		case cmd.Flags().Changed("command"):
		case term.IsTerminal(0):
			// A sandbox that takes no calls is better refused now than after the first line.
			if _, err := sb.Sessions(ctx); err != nil {
				return err
			}
			s.Say("the session %s of %s; Ctrl-D leaves it running", py.session.Name, cmp.Or(sb.Info().Name, sb.Info().ID))
			return py.converse(ctx)
		default:
			if code, err = readCode(ctx); err != nil {
				return err
			}
		}
		cell, err := py.run(ctx, code)
		if err == nil {
			s.Exit(statusOf(cell))
		}
		return err
	})
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVarP(&code, "command", "c", "", "run this `code`, in place of a prompt")
	cmd.Flags().StringVar(&session, "session", wire.DefaultSession, "use the session of this `name`")
	cmd.Flags().StringVar(&timeout, "timeout", "", "interrupt each cell after this `time`, such as 30s")
	return cmd
}

// promptFolder is out of every sandbox's reach. The id is a gateway's word, so it may be any text.
func (s *sandboxes) promptFolder(id string) (string, error) {
	if plain, _ := regexp.MatchString(`^sb-[0-9a-f]{1,32}$`, id); !plain {
		id = fmt.Sprintf("%x", sha256.Sum256([]byte(id)))
	}
	config, err := s.Config()
	return fleet.PromptFolder(config.StateDir, id), err
}

func readCode(ctx context.Context) (string, error) {
	var data []byte
	read := make(chan error, 1)
	go func() {
		var err error
		data, err = io.ReadAll(io.LimitReader(os.Stdin, maxPipedCode+1))
		read <- err
	}()
	select {
	case <-ctx.Done():
		return "", context.Cause(ctx)
	case err := <-read:
		if len(data) > maxPipedCode {
			err = fault.New(fault.TooLarge, "the code is over %d MiB", maxPipedCode>>20).WithHint("put its data in a file")
		}
		return strings.TrimPrefix(string(data), "\ufeff"), err
	}
}

func exits(cell *redoubt.Cell) bool {
	return cell.Exception != nil && cell.Exception.Type == "SystemExit"
}

// statusOf is what python itself would exit with.
func statusOf(cell *redoubt.Cell) int {
	switch {
	case cell.TimedOut:
		return exitTimedOut
	case cell.Exception == nil:
		return 0
	case exits(cell):
		if status, err := strconv.Atoi(cmp.Or(cell.Exception.Message, "0")); err == nil {
			return status & 0xff
		}
	}
	return exitRaised
}

// converse is the prompt.
func (c *cells) converse(ctx context.Context) error {
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	var interrupt atomic.Pointer[context.CancelFunc]
	var ending atomic.Int32
	c.ForwardSignals(func(sig syscall.Signal) {
		switch sig {
		case syscall.SIGINT:
			if cancel := interrupt.Load(); cancel != nil {
				(*cancel)()
			}
		case syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT:
			ending.Store(exitSignal + int32(sig))
			leave()
		default:
		}
	})
	editor := newEditor(ctx, filepath.Join(c.folder, "history"), c.names)
	for {
		code, err := editor.readBlock()
		if ctx.Err() != nil || errors.Is(err, io.EOF) || slices.Contains([]string{"exit", "exit()", "quit", "quit()"}, strings.TrimSpace(code)) {
			c.Exit(int(ending.Load()))
			return nil
		} else if err != nil {
			return err
		}
		running, cancel := context.WithCancel(ctx)
		interrupt.Store(&cancel)
		cell, err := c.run(running, code)
		switch cancel(); {
		case cell != nil && exits(cell):
			c.Exit(statusOf(cell))
			return nil
		case errors.Is(err, redoubt.ErrClosed) || errors.Is(err, syscall.EPIPE):
			return err
		case err != nil && !errors.Is(err, redoubt.ErrCancelled):
			c.Complain(asFault(err))
		}
	}
}

// names are what the Tab key completes. A session that is busy has none.
func (c *cells) names(ctx context.Context) (names []string) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	variables, _ := c.session.Variables(ctx)
	for _, v := range variables {
		names = append(names, v.Name)
	}
	return names
}

// watched notes whether output has left the cursor in the middle of a line.
type watched struct {
	file    *os.File
	midLine *bool
}

func (w watched) Write(data []byte) (int, error) {
	if len(data) > 0 && term.IsTerminal(int(w.file.Fd())) {
		*w.midLine = data[len(data)-1] != '\n'
	}
	return w.file.Write(data)
}

// run passes on what the code prints, as a command's output is. All else is escaped.
func (c *cells) run(ctx context.Context, code string) (*redoubt.Cell, error) {
	cell, err := c.session.Run(ctx, code, &redoubt.RunOptions{Timeout: c.timeout, Stdout: watched{os.Stdout, &c.midLine}, Stderr: watched{os.Stderr, &c.midLine}})
	if c.midLine || ctx.Err() != nil { // the terminal has echoed ^C
		fmt.Fprintln(os.Stderr)
	}
	if c.midLine = false; cell == nil {
		return nil, err
	}
	show := func(w io.Writer, text string) {
		if text != "" {
			fmt.Fprintln(w, printable.Text(strings.TrimSuffix(text, "\n")))
		}
	}
	show(os.Stderr, cell.Background)
	show(os.Stdout, cell.Value)
	if e := cell.Exception; e != nil && !exits(cell) {
		show(os.Stderr, cmp.Or(e.Traceback, e.Type+": "+e.Message))
	} else if _, notNumber := strconv.Atoi(cmp.Or(e, &redoubt.Exception{}).Message); e != nil && notNumber != nil {
		show(os.Stderr, e.Message)
	}
	for _, image := range cell.Images {
		if name, err := c.save(image); err != nil {
			c.Say("cannot save a figure: %v", err)
		} else {
			c.Say("figure: %s", name)
		}
	}
	if c.explain(cell.Report); cell.StateLost {
		c.Say("the interpreter died, and its variables with it")
	}
	return cell, err
}

func (c *cells) save(image redoubt.Image) (string, error) {
	extension, known := map[string]string{"image/png": ".png", "image/jpeg": ".jpg"}[image.MIME]
	if !known {
		return "", fault.New(fault.Unsupported, "its type is %.40q", image.MIME)
	} else if err := os.MkdirAll(c.folder, 0o700); err != nil {
		return "", err
	}
	const prefix = "figure-"
	entries, _ := os.ReadDir(c.folder) // by name, and so by age
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool { return !strings.HasPrefix(e.Name(), prefix) })
	for _, old := range entries[:max(0, len(entries)-maxFigures+1)] {
		_ = os.Remove(filepath.Join(c.folder, old.Name())) // another prompt may have
	}
	name := filepath.Join(c.folder, prefix+time.Now().UTC().Format("20060102-150405.000000")+extension)
	return name, os.WriteFile(name, image.Data, 0o600)
}
