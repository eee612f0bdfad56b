package engine

import (
	"context"
	"encoding/json"
	"reflect"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

var table struct {
	once sync.Once
	rows []Primitive
}

// Primitives returns the one table of what a lasting sandbox can be asked to do.
func Primitives() []Primitive {
	table.once.Do(func() { table.rows = declare() })
	return table.rows
}

func declare() []Primitive {
	return []Primitive{
		running(wire.RunCommand, func(c *wire.Command) bool { return c.Stdin }).about("Run a command to its end, and return its output and exit code."),
		hosted(wire.Control, (*Sandbox).control).idle().about("Signal, suspend or resize a command that shell.exec is running."),
		hosted(wire.StartJob, (*Sandbox).startJob).about("Start a command in the background, as a job."),
		relayed(wire.ListJobs).about("List the background jobs."),
		relayed(wire.ReadJob).idle().about("Read a job's output from an offset."),
		fed(wire.WriteJob).about("Send the call's input to a job's standard input."),
		hosted(wire.WaitJob, (*Sandbox).waitJob).idle().about("Wait for a job to end, and return its result."),
		relayed(wire.SignalJob).about("Send a signal to a job."),
		relayed(wire.ResizeJob).about("Resize a job's terminal."),

		relayed(wire.ReadFile).about("Read a text file, or some of its lines."),
		relayed(wire.WriteFile).about("Write a text file, or replace a passage of it."),
		relayed(wire.ListFiles).about("List a folder."),
		relayed(wire.StatFile).about("Describe a file, folder or link."),
		relayed(wire.Mkdir).about("Make a folder."),
		relayed(wire.MoveFile).about("Move or rename a file or folder."),
		relayed(wire.RemoveFile).about("Remove a file or folder."),
		fed(wire.Upload).about("Store the call's input as a file, or unpack it as a folder."),
		relayed(wire.Download).about("Send a file, or a folder as an archive, as the call's data."),
		hosted(wire.DiffFiles, (*Sandbox).diff).idle().about("Show how the files differ from a checkpoint."),

		relayed(wire.SearchCode).about("Find the lines that match a text or a regular expression."),
		relayed(wire.ListSymbols).about("List the functions, methods and types that a file declares."),
		relayed(wire.SearchRepo).about("The same as code.search."),
		relayed(wire.ReadSymbol).about("Read one function, method or type."),
		hosted(wire.PatchSymbol, (*Sandbox).patchSymbol).about("Replace one function, method or type, run tests, and take it back if they fail."),
		hosted(wire.RunRepoTests, (*Sandbox).runTests).verifies().about("The same as verify.test."),

		hosted(wire.ListTools, (*Sandbox).listTools).idle().about("Describe the tools for a model, which redoubt mcp also serves."),
		hosted(wire.CallTool, (*Sandbox).callTool).idle().about("Use one of those tools, and return what to show the model."),

		hosted(wire.AllowHosts, (*Sandbox).allow).idle().about("Let the sandbox reach more hosts."),
		hosted(wire.DenyHosts, (*Sandbox).deny).idle().about("Stop the sandbox from reaching hosts."),
		hosted(wire.PublishPort, (*Sandbox).publish).idle().about("Make a port of the sandbox reachable on the host's loopback."),

		hosted(wire.SaveState, (*Sandbox).checkpoint).idle().intends(wire.IntentMutation, true, wire.RiskLow).about("Take a checkpoint of the files and the Python sessions."),
		hosted(wire.ListStates, (*Sandbox).checkpoints).idle().about("List the checkpoints, newest first."),
		hosted(wire.ReadHistory, (*Sandbox).account).idle().about("List the last steps, with their changes, denials and checks, and the checkpoints to go back to."),
		hosted(wire.RestoreState, (*Sandbox).restore).idle().intends(wire.IntentRollback, true, wire.RiskHigh).about("Go back to a checkpoint."),
		hosted(wire.ForkSandbox, (*Sandbox).fork).idle().intends(wire.IntentMutation, true, wire.RiskLow).about("Make copies of the sandbox, with its files and variables."),
		hosted(wire.MergeFork, (*Sandbox).merge).idle().about("Bring a fork's changes into this sandbox."),
		hosted(wire.Pull, (*Sandbox).pull).idle().about("Bring a pod's changes back to the local folder that it was filled from."),

		hosted(wire.VerifyCommand, (*Sandbox).verifyCommand).verifies().about("Run a command, and say whether it passed."),
		hosted(wire.VerifyTests, (*Sandbox).runTests).verifies().about("Run tests, count them, and name those that fail."),
		hosted(wire.RunTests, (*Sandbox).runTests).verifies().about("The same as verify.test."),
		hosted(wire.SafeEdit, (*Sandbox).safeEdit).about("Write or edit a file, run tests, and take the edit back if they fail."),
		hosted(wire.Attempt, (*Sandbox).attempt).idle().intends(wire.IntentMutation, false, wire.RiskHigh).
			about("Hold several calls in one step, which is rolled back if it is given up or its check fails."),

		hosted(wire.RunCell, (*Sandbox).runCell).about("Run Python code in a session that keeps its variables."),
		relayed(wire.ListVariables).about("List a Python session's variables."),
		fed(wire.SetVariables).about("Set variables of a Python session."),
		relayed(wire.GetVariable).about("Get the value of a variable of a Python session."),
		relayed(wire.ListSessions).idle().about("List the Python sessions."),
		relayed(wire.InterruptSession).idle().about("Interrupt the code that a Python session is running."),
		relayed(wire.ResetSession).about("Start a Python session afresh, without its variables."),
		relayed(wire.CloseSession).about("End a Python session."),
		hosted(wire.Install, (*Sandbox).install).about("Install Python packages for this sandbox alone."),

		hosted(wire.RegisterApp, (*Sandbox).registerApp).idle().intends(wire.IntentMutation, true, wire.RiskLow).about("Register a primitive that a program in the sandbox serves."),
		relayed(wire.UnregisterApp).idle().intends(wire.IntentMutation, true, wire.RiskLow).about("Remove an app's primitives. Its program runs on."),
		hosted(wire.ListApps, (*Sandbox).listApps).idle().about("List the primitives that programs in the sandbox have registered."),
		querying(wire.DescribeDB).about("List the tables, views and indexes of a SQLite or PostgreSQL database."),
		querying(wire.QueryDB).about("Run a read-only SQL statement, and return its rows."),
		querying(wire.ReadDB).about("Run a read-only SQL statement, and return its rows and columns."),
		querying(wire.ExecuteDB).about("Run one SQL statement that changes a database."),
		browsing(wire.OpenPage).about("Load a web page in Chromium, and return it as Markdown and text."),
		browsing(wire.ReadPage).about("Return a browser session's page as it is now."),
		browsing(wire.ExtractText).about("Return the text of an element of the page."),
		browsing(wire.ClickElement).about("Click an element of the page."),
		browsing(wire.TakeScreenshot).about("Take a PNG image of the page."),
	}
}

// Primitive is a row of that table.
type Primitive struct {
	Name           string
	Effect         wire.Effect
	Params, Result reflect.Type
	// About says what it does, to a person or a model. Its parameters are described by their jsonschema tags.
	About string
	// Intent decides, among other things, what a failed check leads to.
	Intent wire.Intent

	// sharesRestore is set if a restore cannot pull the files from under it.
	sharesRestore bool
	// has, if set, reports whether a parameter is its own. One that has wire.CheckParam cannot carry a check.
	has    func(param string) bool
	decode func(json.RawMessage) (params any, err error)
	handle func(s *Sandbox, ctx context.Context, params any, streams Streams) (result any, err error)
}

// idle marks a primitive that only waits, or that takes turns with a restore anyway.
func (p Primitive) idle() Primitive {
	p.sharesRestore = true
	return p
}

// intends gives a primitive another intent than its effect implies.
func (p Primitive) intends(category string, reversible bool, risk string) Primitive {
	p.Intent.Category, p.Intent.Reversible, p.Intent.RiskLevel = category, reversible, risk
	return p
}

// verifies marks a primitive that judges, and so may be a check.
func (p Primitive) verifies() Primitive {
	return p.intends(wire.IntentVerification, true, wire.RiskMedium)
}

// about gives a primitive its description.
func (p Primitive) about(text string) Primitive {
	p.About = text
	return p
}

// hosted declares a primitive that a method serves.
func hosted[In, Out any](p wire.Primitive[In, Out], handler func(*Sandbox, context.Context, In, Streams) (Out, error)) Primitive {
	return Primitive{
		Name: p.Name, Effect: p.Effect, Intent: wire.IntentOf(p.Effect), Params: reflect.TypeFor[In](), Result: reflect.TypeFor[Out](),
		has:    p.Has,
		decode: func(params json.RawMessage) (any, error) { return p.Decode(params) },
		handle: func(s *Sandbox, ctx context.Context, params any, streams Streams) (result any, err error) {
			if call := passageOf(p.Name, p.Effect, params); call != nil {
				if ctx, err = s.join(ctx, call, 0); err != nil {
					return nil, err
				}
				defer s.junction.leave(call)
			}
			if result, err = handler(s, ctx, params.(In), streams); err == nil {
				noteResult(ctx, result)
			}
			return result, err
		},
	}
}

// relayed exposes one of the guest's primitives, with the Data, Stdout and
// Stderr that it sends. Cancelling the call abandons it.
func relayed[In, Out any](p wire.Primitive[In, Out]) Primitive {
	return hosted(p, func(s *Sandbox, ctx context.Context, in In, streams Streams) (Out, error) {
		return relay(ctx, s, p, in, Streams{Output: streams.Output}, false)
	})
}

// fed is relayed for one that takes Data and End.
func fed[In, Out any](p wire.Primitive[In, Out]) Primitive {
	return hosted(p, func(s *Sandbox, ctx context.Context, in In, streams Streams) (Out, error) {
		return relay(ctx, s, p, in, streams.withInput(true), false)
	})
}

// running is relayed for a command: see runBounded. takesInput says whether a call does.
func running[In, Out any, PIn bounded[In], POut ran[Out]](p wire.Primitive[In, Out], takesInput func(PIn) bool) Primitive {
	return hosted(p, func(s *Sandbox, ctx context.Context, in In, streams Streams) (Out, error) {
		return runBounded[In, Out, PIn, POut](ctx, s, p, in, streams.withInput(takesInput(&in)))
	})
}
