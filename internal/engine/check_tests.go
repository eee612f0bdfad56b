package engine

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/verify"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxReports bounds the files that a glob of reports may match.
const maxReports = 5000

func (s *Sandbox) runTests(ctx context.Context, p wire.TestParams, _ Streams) (run wire.TestRun, err error) {
	if p.MinTests < 0 {
		return run, fault.New(fault.Invalid, "min_tests is negative").WithHint("give 0 for any number")
	}
	command := wire.Command{Command: cmp.Or(p.Command, "pytest"), Cwd: p.Cwd, Env: p.Env, Bounds: wire.Bounds{TimeoutS: p.TimeoutS}}
	var o wire.Outcome
	var tally verify.Tally
	if p.Report != "" {
		o, tally, err = s.countReports(ctx, command, string(p.Report))
	} else {
		o, tally, err = s.countOutput(ctx, command)
	}
	if err != nil {
		return run, err
	}
	run = wire.TestRun{ExitCode: o.ExitCode, TimedOut: o.TimedOut, Output: verify.JoinOutput(o.Stdout, o.Stderr), Denials: o.Denials}
	tally.Conclude(&run, p.MinTests)
	return run, nil
}

// countOutput runs a command with its test runners asked, through variables, to say more than they otherwise would.
func (s *Sandbox) countOutput(ctx context.Context, c wire.Command) (o wire.Outcome, tally verify.Tally, err error) {
	collecting, err := wire.CollectReports.Start(ctx, s.box.Conn(), wire.CollectParams{Name: verify.PipeName})
	if err != nil {
		return o, tally, err
	}
	defer collecting.Close()
	reports, pipe, collected := &verify.Reports{}, make(chan string, 1), make(chan error, 1)
	go func() {
		named := false
		_, err := collecting.Wait(func(_ wire.Kind, data []byte) error {
			if named {
				_, _ = reports.Write(data) // it takes all
			} else {
				named = true
				pipe <- string(data)
			}
			return nil
		})
		collected <- err
	}()
	var watcher *verify.Watcher
	select {
	case name := <-pipe:
		watcher = verify.NewWatcher(string(c.Command), name)
	case err := <-collected:
		return o, tally, cmp.Or(err, wire.Unexpected(wire.Result))
	}
	env := map[string]wire.Text{}
	maps.Copy(env, c.Env)
	for name, value := range watcher.Options() {
		given, ok := env[name]
		if !ok {
			given = wire.Text(s.record.env[name])
		}
		env[name] = wire.Text(value+" ") + given // the user's come last, and win
	}
	c.Env, c.Stream = env, true
	if o, err = s.exec(ctx, c, Streams{Output: func(kind wire.Kind, data []byte) error {
		watcher.Watch(kind == wire.Stderr, data)
		return nil
	}}); err != nil {
		return o, tally, err
	}
	_ = collecting.Send(wire.End, nil) // Wait meets any error too
	if err := <-collected; err != nil {
		return o, tally, err
	}
	tally = watcher.Tally(reports)
	o.Stdout = wire.Text(watcher.Tidy(string(o.Stdout)))
	return o, tally, nil
}

// countReports runs a command as it is, and reads the reports that it wrote.
func (s *Sandbox) countReports(ctx context.Context, c wire.Command, glob string) (o wire.Outcome, tally verify.Tally, err error) {
	if !path.IsAbs(glob) && glob[0] != '~' {
		glob = path.Join(string(c.Cwd), glob)
	}
	stale, err := s.findReports(ctx, glob)
	if err != nil {
		return o, tally, err
	}
	if o, err = s.exec(ctx, c, Streams{}); err != nil {
		return o, tally, err
	}
	found, err := s.findReports(ctx, glob)
	reports := &verify.Reports{}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		if was, now := stale[name], found[name]; err == nil && (!was.Modified.Equal(now.Modified) || was.Size != now.Size) {
			_, err = pass(ctx, s, wire.Download, wire.DownloadParams{Path: name}, Streams{Output: func(_ wire.Kind, data []byte) error {
				if _, _ = reports.Write(data); reports.Full() {
					return io.ErrShortBuffer
				}
				return nil
			}}, false)
			reports.EndFile(string(name))
		}
	}
	switch tally = reports.Tally(); {
	case ctx.Err() != nil:
		return o, tally, context.Cause(ctx)
	case err != nil && !reports.Full():
		tally = verify.Uncounted(err.Error())
	case reports.Empty():
		tally = verify.Uncounted(fmt.Sprintf("the command wrote no report at %s", glob))
	}
	return o, tally, nil
}

// findReports returns the files that a path or a glob names.
func (s *Sandbox) findReports(ctx context.Context, glob string) (found map[wire.Text]wire.FileEntry, err error) {
	var list wire.ListResult
	if policy.IsGlob(glob) {
		dir, pattern := doublestar.SplitPattern(glob)
		p := wire.ListParams{Path: wire.Text(dir), Pattern: pattern, Recursive: path.Base(pattern) != pattern, Limit: maxReports}
		list, err = pass(ctx, s, wire.ListFiles, p, Streams{}, false)
	} else {
		list.Entries = make([]wire.FileEntry, 1)
		list.Entries[0], err = pass(ctx, s, wire.StatFile, wire.StatParams{Path: wire.Text(glob)}, Streams{}, false)
	}
	switch {
	case fault.Is(err, fault.NotFound):
		return nil, nil
	case list.Truncated:
		return nil, fault.New(fault.TooLarge, "%s matches more than %d reports", glob, maxReports).WithHint("give a narrower glob")
	}
	found = map[wire.Text]wire.FileEntry{}
	for _, entry := range list.Entries {
		if entry.Kind == "file" {
			found[entry.Path] = entry
		}
	}
	return found, err
}

// exec runs a command as the work of the call in progress. One that is interrupted has proved nothing, and is an error.
func (s *Sandbox) exec(ctx context.Context, c wire.Command, streams Streams) (wire.Outcome, error) {
	beginWith(ctx, wire.RunCommand.Name)
	o, err := runBounded(ctx, s, wire.RunCommand, s.box.net.keys.concealCommand(c), streams)
	if noteResult(ctx, o); err == nil && o.Interrupted {
		err = fault.New(fault.Cancelled, "the call was cancelled")
	}
	return o, err
}

func (s *Sandbox) verifyCommand(ctx context.Context, p wire.VerifyParams, _ Streams) (wire.Verified, error) {
	if p.Command == "" {
		return wire.Verified{}, fault.New(fault.Invalid, "command is required").WithHint("give one that exits with 0 if all is well")
	}
	o, err := s.exec(ctx, wire.Command{Command: p.Command, Cwd: p.Cwd, Env: p.Env, Bounds: wire.Bounds{TimeoutS: p.TimeoutS}}, Streams{})
	j := verify.JudgeExit(o.ExitCode, o.TimedOut)
	return wire.Verified{
		Passed: j.Outcome == wire.Passed, ExitCode: o.ExitCode, TimedOut: o.TimedOut, Stdout: o.Stdout, Stderr: o.Stderr, Summary: j.Summary, Denials: o.Denials,
	}, err
}
