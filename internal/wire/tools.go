package wire

import "encoding/json"

// The primitives that give a model its tools. The engine serves them, by way of the others.
var (
	// ListTools describes the tools.
	ListTools = Primitive[struct{}, ToolList]{"tools.list", Reads}
	// CallTool uses one. What a model should hear of, a failure too, is in the result.
	CallTool = Primitive[ToolCall, ToolResult]{"tools.call", Runs}
)

// ToolList is the result of ListTools.
type ToolList struct {
	// Instructions say how the tools work together, for a system prompt.
	Instructions string `json:"instructions"`
	Tools        []Tool `json:"tools"`
}

// Tool describes one, to a model.
type Tool struct {
	Name        string          `json:"name"`
	Title       string          `json:"title"`
	Description string          `json:"description"`
	InputSchema json.RawMessage `json:"input_schema"`
	ReadOnly    bool            `json:"read_only"`
	Destructive bool            `json:"destructive"`
	// OpenWorld says that it runs code, which reaches whatever hosts the policy allows.
	OpenWorld bool `json:"open_world"`
}

// ToolCall is what a model asked for.
type ToolCall struct {
	Name      string          `json:"name" jsonschema:"A tool that tools.list names."`
	Arguments json.RawMessage `json:"arguments,omitempty" jsonschema:"An object, or a string that holds one as JSON."`
}

// ToolResult is what to show the model.
type ToolResult struct {
	Text   string  `json:"text"`
	Images []Image `json:"images,omitempty"`
	// IsError says that the tool could not do as it was asked. A command that fails is no such case.
	IsError bool `json:"is_error,omitempty"`
	// CheckpointID, if the tool could change something, is from just before.
	CheckpointID string `json:"checkpoint_id,omitempty"`
}
