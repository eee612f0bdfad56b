// Package tools is a sandbox as a model sees it: a few tools, described for it,
// whose results are text of a size that it can take in. The MCP server and the
// SDKs only reshape them.
//
//	box := tools.New(sandbox, timeout)
//	result, err := box.Call(ctx, wire.ToolCall{Name: "run", Arguments: arguments})
//
// A tool works by the sandbox's primitives, and names only those that leave the
// policy as it is. What a tool returns may hold text that tries to instruct the
// model; nothing here detects that.
package tools

import (
	"bytes"
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const instructions = `These tools work in a sandbox, in the user's project folder: the workspace. Relative paths start there.
A checkpoint is taken before each change, and the result gives its id: to undo the change and all since, restore that id. Checkpoints cover the workspace and Python's variables, and nothing else: not /tmp, the home folder, or what was sent over the network.
The user's policy decides which other files and hosts can be reached. You cannot change it: if it denies something that you need, tell the user what the result says would allow it.`

// table returns the one list of tools.
var table = sync.OnceValue(func() []tool {
	return []tool{
		define("run", "Run a command", runs, (*Box).run,
			"Run a shell command in the workspace (in bash, or else sh), and get its exit code and output. Each call has a new shell: "+
				"cd and variables do not carry over. It gets no input. A command that outlasts the wait goes on as a job: use jobs to follow or stop it. "+
				"To start a server, set wait_s to 1 or so."),
		define("python", "Run Python", runs, (*Box).python,
			"Run Python code in an interpreter that keeps its variables between calls, as a notebook does. You get what it prints, the value "+
				"of its last expression, any traceback, and matplotlib figures as images. Code that outlasts the wait goes on as a job."),
		define("read", "Read a file", reads, (*Box).read,
			"Read a text file with line numbers, or some lines of it, or one function or class. A PNG, JPEG, GIF or WebP file is shown as an image, "+
				"and a folder is listed."),
		define("write", "Write a file", writes, (*Box).write,
			"Create a file, with any folders that it needs, or replace all of its content. To change a part of a file, use edit."),
		define("edit", "Edit a file", writes, (*Box).edit,
			"Replace a passage of a file, and get the diff. The passage must be in the file exactly once. The file keeps its encoding and line ends."),
		define("search", "Search files", reads, (*Box).search,
			"Find the lines that contain a text or match a regular expression, in every text file that git does not ignore. Each is given as path:line:text."),
		define("jobs", "Follow background jobs", writes, (*Box).jobs,
			"Without a job, list the commands and Python code that are running or ran lately. With one, wait for it to end and get its new output; "+
				"or stop it; or, with offset, read output that was left out of a result."),
		define("checkpoint", "Take a checkpoint", adds, (*Box).checkpoint,
			"Save the workspace's files and Python's variables under a label, as a point to go back to or compare with. Unlike those "+
				"taken before each change, it is not removed in time."),
		define("diff", "Show changes", reads, (*Box).diff,
			"Show how the workspace's files differ from a checkpoint, as a unified diff."),
		define("history", "List recent steps", reads, (*Box).history,
			"List your last steps, oldest first: what each ran, how it ended, which files it changed, what it was denied, and the checkpoint "+
				"from just before it. Use it to find where things went wrong, and then restore that checkpoint."),
		define("restore", "Go back to a checkpoint", writes, (*Box).restore,
			"Undo: make the workspace's files and Python's variables what they were at a checkpoint. That takes back every change since, the user's own too, "+
				"unless you name paths. The present is saved first, so a restore can itself be undone."),
	}
})

// effect is the most that a tool can do.
type effect int

const (
	reads effect = iota
	adds
	writes
	runs
)

type tool struct {
	wire.Tool
	use func(b *Box, ctx context.Context, arguments json.RawMessage, r *reply) error
}

// define declares a tool. The tags of its arguments' fields give their names and descriptions; one without omitempty is required.
func define[In any](name, title string, e effect, use func(*Box, context.Context, In, *reply) error, description string) tool {
	schema, required := schemaOf(reflect.TypeFor[In]())
	return tool{
		wire.Tool{Name: name, Title: title, Description: description, InputSchema: schema, ReadOnly: e == reads, Destructive: e >= writes, OpenWorld: e == runs},
		func(b *Box, ctx context.Context, arguments json.RawMessage, r *reply) error {
			var given map[string]json.RawMessage
			if err := json.Unmarshal(arguments, &given); err != nil {
				return fault.New(fault.Invalid, "%s: the arguments are not a JSON object: %.200s", name, err)
			}
			in, err := wire.Primitive[In, struct{}]{Name: name}.Decode(arguments)
			if err != nil {
				return err
			}
			for _, key := range required {
				if value, ok := given[key]; !ok || string(value) == "null" {
					return fault.New(fault.Invalid, "%s: %s is missing", name, key).WithHint("it needs %s", strings.Join(required, ", "))
				}
			}
			return use(b, ctx, in, r)
		},
	}
}

// schemaOf keeps to the little of JSON Schema that every model's API takes, and to the fields' order, in which a model writes them.
func schemaOf(t reflect.Type) (schema json.RawMessage, required []string) {
	types := map[reflect.Kind]string{
		reflect.String: `"string"`, reflect.Bool: `"boolean"`, reflect.Int: `"integer"`, reflect.Int64: `"integer"`, reflect.Float64: `"number"`,
		reflect.Slice: `"array","items":{"type":"string"}`,
	}
	var properties []string
	required = []string{}
	for _, field := range reflect.VisibleFields(t) {
		name, optional := strings.CutSuffix(field.Tag.Get("json"), ",omitempty")
		if !optional {
			required = append(required, name)
		}
		if field.Type.Kind() == reflect.Pointer {
			field.Type = field.Type.Elem()
		}
		description, _ := json.Marshal(field.Tag.Get("jsonschema")) // strings always can be
		properties = append(properties, `"`+name+`":{"type":`+types[field.Type.Kind()]+`,"description":`+string(description)+`}`)
	}
	names, _ := json.Marshal(required)
	return []byte(`{"type":"object","properties":{` + strings.Join(properties, ",") + `},"required":` + string(names) + `,"additionalProperties":false}`), required
}

// List describes the tools.
func List() wire.ToolList {
	list := wire.ToolList{Instructions: instructions}
	for _, t := range table() {
		list.Tools = append(list.Tools, t.Tool)
	}
	return list
}

// Sandbox is what the tools work on.
type Sandbox interface {
	// Call makes a call as a client would. Its output goes to the function, if that is not nil.
	Call(ctx context.Context, method string, params json.RawMessage, output func(wire.Kind, []byte) error) (json.RawMessage, error)
	// SaveBefore makes an automatic checkpoint of files and memory. The id is empty if the policy wants none.
	SaveBefore(ctx context.Context, label string) (id string, err error)
	// ChangedSince returns the first few of the paths that differ from a checkpoint, and how many do.
	ChangedSince(ctx context.Context, id string, few int) (paths []string, total int, err error)
	// Notes returns what its user is about to be told.
	Notes() []wire.Note
}

// Box is the tools of one sandbox. Its calls may come from any number of goroutines.
type Box struct {
	sandbox Sandbox
	timeout float64 // in seconds, for each command and cell; or 0

	mu    sync.Mutex // guards the rest
	tasks []*task    // oldest first
	cells int
	first string // the checkpoint from before the first change
}

// New returns the tools of a sandbox. Its commands and cells end after the timeout, unless that is zero.
func New(sandbox Sandbox, timeout time.Duration) *Box {
	return &Box{sandbox: sandbox, timeout: timeout.Seconds()}
}

// Call uses a tool. It fails only if ctx or the sandbox has ended: all else is for the model to hear.
func (b *Box) Call(ctx context.Context, c wire.ToolCall) (wire.ToolResult, error) {
	var quoted string
	if json.Unmarshal(c.Arguments, &quoted) == nil {
		c.Arguments = []byte(quoted)
	}
	if len(bytes.TrimSpace(c.Arguments)) == 0 {
		c.Arguments = []byte("{}")
	}
	r := &reply{began: time.Now()}
	t, err := find(c.Name)
	if err == nil {
		err = t.use(b, ctx, c.Arguments, r)
	}
	if ctx.Err() != nil {
		return wire.ToolResult{}, context.Cause(ctx)
	} else if fault.Is(err, fault.Closed) {
		return wire.ToolResult{}, err
	}
	r.fail(err)
	r.notes(b.sandbox.Notes())
	return r.result(), nil
}

func find(name string) (tool, error) {
	if i := slices.IndexFunc(table(), func(t tool) bool { return t.Name == name }); i >= 0 {
		return table()[i], nil
	}
	var names []string
	for _, t := range table() {
		names = append(names, t.Name)
	}
	return tool{}, fault.New(fault.NotFound, "there is no tool %.60q", name).WithHint("the tools are %s", strings.Join(names, ", "))
}

func call[In, Out any](ctx context.Context, b *Box, p wire.Primitive[In, Out], in In) (Out, error) {
	return stream(ctx, b, p, in, nil)
}

func stream[In, Out any](ctx context.Context, b *Box, p wire.Primitive[In, Out], in In, output func(wire.Kind, []byte) error) (out Out, err error) {
	encoded, err := json.Marshal(in)
	if err == nil {
		encoded, err = b.sandbox.Call(ctx, p.Name, encoded, output)
	}
	if err == nil {
		err = json.Unmarshal(encoded, &out)
	}
	return out, err
}
