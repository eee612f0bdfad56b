package primitivebox

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// exitTimedOut is the status of a command that ran out of time, as for redoubt run.
const exitTimedOut = 124

// unwrap returns the data of a result's envelope, and passes on its warning.
func unwrap[Out any](p *pb, result json.RawMessage) (Out, error) {
	var envelope struct {
		Data    Out
		Warning string
	}
	err := json.Unmarshal(result, &envelope)
	for line := range strings.Lines(envelope.Warning) {
		p.Say("warning: %s", strings.TrimSpace(line))
	}
	return envelope.Data, err
}

// invoke makes a call and prints its result: as it is with --json, and otherwise by show.
func invoke[In, Out any](p *pb, c client, primitive wire.Primitive[In, Out], params In, show func(Out) error) error {
	result, _, err := c.call(primitive.Name, params)
	if err != nil {
		return err
	} else if p.json {
		return p.PrintJSON(result)
	}
	out, err := unwrap[Out](p, result)
	if err != nil {
		return err
	}
	return show(out)
}

func printLine(format string, args ...any) error {
	_, err := fmt.Println(printable.Line(fmt.Sprintf(format, args...)))
	return err
}

// printOutput writes a frame that holds a line of a command's output, and ignores any other.
func printOutput(name string, f frame, _ json.RawMessage) (err error) {
	if out := map[string]*os.File{"stdout": os.Stdout, "stderr": os.Stderr}[name]; out != nil {
		if !f.Data.Partial {
			f.Message += "\n"
		}
		_, err = out.WriteString(f.Message)
	}
	return err
}

func (p *pb) rpc() *cobra.Command {
	var params string
	var stream bool
	cmd := p.remote("rpc METHOD", "Call any primitive, and print its result", 1, 1, func(c client, args []string) error {
		var given json.RawMessage
		if err := json.Unmarshal([]byte(cmp.Or(params, "{}")), &given); err != nil {
			return fault.New(fault.Invalid, "--params is not JSON: %w", err).WithHint(`write it as '{"path": "README.md"}'`)
		}
		if stream {
			each := printOutput
			if p.json {
				each = func(_ string, _ frame, data json.RawMessage) error { return p.PrintJSONLine(data) }
			}
			result, err := c.stream(args[0], given, each)
			if err != nil || p.json {
				return err
			}
			return p.PrintJSON(result)
		}
		result, whole, err := c.call(args[0], given)
		if p.json && whole != nil {
			return cmp.Or(err, p.PrintJSON(whole))
		} else if err != nil {
			return err
		}
		return p.PrintJSON(result)
	})
	cmd.Example = `  pb rpc fs.read --params '{"path": "README.md"}'`
	cmd.Flags().StringVar(&params, "params", "", "its parameters, as a `JSON` object")
	cmd.Flags().BoolVar(&stream, "stream", false, "print its output as it comes; with --json, each frame")
	return p.withSandbox(p.withJSON(cmd))
}

func (p *pb) exec() *cobra.Command {
	var stream bool
	var timeout float64
	cmd := p.remote("exec CMD...", "Run a command with sh -c, and exit with its status", 1, math.MaxInt, func(c client, args []string) (err error) {
		command := wire.Command{Command: wire.Text(strings.Join(args, " "))}
		if timeout != 0 {
			command.TimeoutS = &timeout
		}
		var result json.RawMessage
		if stream {
			result, err = c.stream(wire.RunCommand.Name, command, printOutput)
		} else if result, _, err = c.call(wire.RunCommand.Name, command); err == nil {
			err = p.PrintJSON(result)
		}
		if err != nil {
			return err
		}
		outcome, err := unwrap[wire.Outcome](p, result)
		for _, denial := range outcome.Denials {
			p.Denied(denial)
		}
		if p.Exit(outcome.ExitCode); outcome.TimedOut {
			p.Say("the command timed out; --timeout gives it longer")
			p.Exit(exitTimedOut)
		}
		return err
	})
	cmd.Example = "  pb shell exec 'make test'\n  pb shell exec -- ls -l"
	cmd.Flags().BoolVar(&stream, "stream", true, "print its output as it comes, and not its result as JSON")
	cmd.Flags().Float64Var(&timeout, "timeout", 0, "stop it after so many `seconds`")
	return p.withSandbox(cmd)
}

func (p *pb) readFile() *cobra.Command {
	return p.withSandbox(p.withJSON(p.remote("read PATH", "Print a file", 1, 1, func(c client, args []string) error {
		return invoke(p, c, wire.ReadFile, wire.ReadParams{Path: wire.Text(args[0])}, func(file wire.ReadResult) error {
			return p.PrintText(string(file.Content))
		})
	})))
}

func (p *pb) writeFile() *cobra.Command {
	var content string
	cmd := p.remote("write PATH --content TEXT", "Write a file", 1, 1, func(c client, args []string) error {
		return invoke(p, c, wire.WriteFile, wire.WriteParams{Path: wire.Text(args[0]), Content: wire.Text(content)}, func(wire.WriteResult) error {
			return printLine("Written successfully.")
		})
	})
	cmd.Flags().StringVar(&content, "content", "", "its whole `text`")
	_ = cmd.MarkFlagRequired("content") // it has just been declared
	return p.withSandbox(cmd)
}

func (p *pb) listFiles() *cobra.Command {
	return p.withSandbox(p.withJSON(p.remote("list [PATH]", "List a folder", 0, 1, func(c client, args []string) (err error) {
		params := wire.ListParams{Path: wire.Text(strings.Join(args, ""))}
		for more := true; more && err == nil; {
			more = false
			err = invoke(p, c, wire.ListFiles, params, func(page wire.ListResult) (err error) {
				for _, entry := range page.Entries {
					if more, params.After = page.Truncated, entry.Path; entry.IsDir {
						entry.Name += "/"
					}
					err = cmp.Or(err, printLine("%s", entry.Name))
				}
				return err
			})
		}
		return err
	})))
}

func (p *pb) checkpoint() *cobra.Command {
	var params wire.CheckpointParams
	cmd := p.remote("create", "Save the workspace", 0, 0, func(c client, _ []string) error {
		return invoke(p, c, wire.SaveState, params, func(cp wire.Checkpoint) error { return printLine("Checkpoint created: %s", cp.ID) })
	})
	cmd.Flags().StringVar(&params.Label, "label", "", "a `name` for it")
	return p.withSandbox(cmd)
}

func (p *pb) checkpoints() *cobra.Command {
	return p.withSandbox(p.withJSON(p.remote("list", "List the checkpoints", 0, 0, func(c client, _ []string) error {
		// Over HTTP their times are in a format of PrimitiveBox's.
		type listed struct {
			Checkpoints []struct{ ID, Label, Timestamp string }
		}
		return invoke(p, c, wire.Primitive[struct{}, listed]{Name: wire.ListStates.Name}, struct{}{}, func(list listed) error {
			rows := [][]string{{"ID", "LABEL", "CREATED"}}
			for _, cp := range list.Checkpoints {
				rows = append(rows, []string{cp.ID, cp.Label, cp.Timestamp})
			}
			return p.Report(nil, rows)
		})
	})))
}

func (p *pb) restore() *cobra.Command {
	return p.withSandbox(p.remote("restore ID", "Go back to a checkpoint", 1, 1, func(c client, args []string) error {
		return invoke(p, c, wire.RestoreState, wire.RestoreParams{CheckpointID: args[0]}, func(r wire.Restored) error {
			for _, warning := range r.Warnings {
				p.Say("warning: %s", warning)
			}
			p.Say("the workspace as it was is checkpoint %s", r.Saved)
			return printLine("Restored to checkpoint: %s", r.RestoredTo)
		})
	}))
}
