package gateway

import (
	"encoding/json"
	"reflect"
	"strconv"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// dialect is how a primitive differs over HTTP: where JSON must carry what frames
// otherwise do, and where PrimitiveBox's clients expect something else.
type dialect struct {
	// params and result are structs with the fields that it adds or describes anew.
	params, result reflect.Type
	before         func(x *exchange) error
	after          func(x *exchange, result object) error
}

func dialects() map[string]dialect {
	return map[string]dialect{
		wire.RunCommand.Name:    {reflect.TypeFor[inputParams](), reflect.TypeFor[outcomeFields](), takeStdin, completeOutcome},
		wire.VerifyCommand.Name: {after: markTimeout},
		wire.WriteJob.Name:      {params: reflect.TypeFor[inputParams](), before: takeInput},
		wire.WriteFile.Name:     {after: describeWrite},
		wire.Upload.Name:        {params: reflect.TypeFor[inputParams](), before: takeInput},
		wire.Download.Name:      {result: reflect.TypeFor[outputFields](), after: giveOutput},
		wire.Attempt.Name:       {before: mustStream},
		wire.SaveState.Name:     {before: labelCheckpoint},
		wire.ListStates.Name:    {result: reflect.TypeFor[checkpointsFields](), after: dateCheckpoints},

		wire.SetVariables.Name: {params: reflect.TypeFor[setParams](), before: takeValues},
		wire.GetVariable.Name:  {reflect.TypeFor[formatParams](), reflect.TypeFor[valueFields](), preferJSON, giveValue},
	}
}

type inputParams struct {
	Input wire.Text `json:"input,omitempty" jsonschema:"The call's input: for a command, its stdin."`
}

func takeInput(x *exchange) error {
	if raw := x.params["input"]; raw != nil {
		var input wire.Text
		if json.Unmarshal(raw, &input) != nil {
			return fault.New(fault.Invalid, "%s: input is not a text", x.name).WithHint(`give a string, or {"base64": "..."}`)
		}
		delete(x.params, "input")
		x.give([]byte(input))
	}
	return nil
}

func takeStdin(x *exchange) error {
	if stdin := x.params["stdin"]; stdin != nil && stdin[0] == '"' && x.params["input"] == nil {
		x.params["input"] = stdin // what else could it mean?
	}
	if x.params["input"] != nil {
		x.params.set("stdin", true)
	}
	return takeInput(x)
}

type outcomeFields struct {
	ExitCode   int    `json:"exit_code" jsonschema:"128+N after signal N, and -1 after a timeout."`
	Stdout     string `json:"stdout"`
	Stderr     string `json:"stderr"`
	TimedOut   bool   `json:"timed_out"`
	DurationMS int64  `json:"duration_ms"`
}

func completeOutcome(x *exchange, result object) error {
	result.otherwise("stdout", `""`)
	result.otherwise("stderr", `""`)
	result.otherwise("timed_out", "false")
	took, _ := strconv.ParseFloat(string(result["duration_ms"]), 64)
	result.set("duration_ms", int64(took))
	return markTimeout(x, result)
}

func markTimeout(_ *exchange, result object) error {
	if string(result["timed_out"]) == "true" {
		result.set("exit_code", -1)
	}
	return nil
}

func describeWrite(x *exchange, result object) error {
	x.Diff = result.text("diff")
	return nil
}

type outputFields struct {
	Output []byte `json:"output_base64,omitempty" jsonschema:"The call's output."`
}

func giveOutput(x *exchange, result object) error {
	result.set("output_base64", append([]byte{}, x.output...))
	return nil
}

func labelCheckpoint(x *exchange) error {
	if label := x.params["label"]; label == nil || string(label) == `""` {
		x.params.set("label", "checkpoint-"+strconv.FormatInt(time.Now().UnixMilli(), 10))
	}
	return nil
}

type checkpointsFields struct {
	Checkpoints []struct {
		wire.Checkpoint
		Timestamp string `json:"timestamp" jsonschema:"Such as 2026-03-28 01:02:03 +0000."`
	} `json:"checkpoints"`
}

func dateCheckpoints(_ *exchange, result object) error {
	var list []object
	if err := json.Unmarshal(result["checkpoints"], &list); err != nil {
		return err
	}
	for _, checkpoint := range list {
		made, err := time.Parse(time.RFC3339, checkpoint.text("timestamp"))
		if err != nil {
			return err
		}
		checkpoint.set("timestamp", made.UTC().Format(time.DateTime+" -0700"))
	}
	result.set("checkpoints", list)
	return nil
}

type formatParams struct {
	Format string `json:"format,omitempty" jsonschema:"By default json. The others are the Python SDK's."`
}

type setParams struct {
	Values map[string]any `json:"values,omitempty" jsonschema:"The variables' names and values."`
	formatParams
	inputParams
}

func preferJSON(x *exchange) error {
	x.params.otherwise("format", strconv.Quote(wire.FormatJSON))
	return nil
}

func takeValues(x *exchange) error {
	values := x.params["values"]
	if (values == nil) == (x.params["input"] == nil) {
		return fault.New(fault.Invalid, "values is required, or else input").WithHint(`write "values": {"x": 1}`)
	}
	delete(x.params, "values")
	x.give(values)
	_ = preferJSON(x)
	return takeInput(x)
}

type valueFields struct {
	Value any `json:"value,omitempty" jsonschema:"The variable's value, if the format is json."`
	outputFields
}

func giveValue(x *exchange, result object) error {
	if x.params.text("format") != wire.FormatJSON {
		return giveOutput(x, result)
	}
	// It comes from the sandbox, and must not be able to pass for more of the reply.
	value, err := json.Marshal(json.RawMessage(x.output))
	if err != nil {
		return fault.New(fault.Damaged, "the session's value is not JSON: %w", err)
	}
	result["value"] = value
	return nil
}
