// Package catalog describes primitives to clients and to models. All that it says
// derives from their rows in engine.Primitives, and from their types.
//
//	for _, p := range engine.Primitives() {
//		d := catalog.Describe(p, catalog.Schema(p.Params), catalog.Schema(p.Result))
//	}
package catalog

import (
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Descriptor describes a primitive.
type Descriptor struct {
	Name        string `json:"name"`
	Namespace   string `json:"namespace"`
	Description string `json:"description"`
	// The schemas are whatever encodes as JSON Schema. Input and Output repeat them.
	InputSchema  any `json:"input_schema"`
	OutputSchema any `json:"output_schema"`
	Input        any `json:"input"`
	Output       any `json:"output"`

	SideEffect         string `json:"side_effect"`
	CheckpointRequired bool   `json:"checkpoint_required,omitempty"`
	// TimeoutMS is how long a client should expect to wait. Only a call's timeout_s ends it.
	TimeoutMS    int64       `json:"timeout_ms"`
	Scope        string      `json:"scope"`
	Source       string      `json:"source"` // system or app
	VerifierHint string      `json:"verifier_hint,omitempty"`
	UILayoutHint string      `json:"ui_layout_hint,omitempty"`
	Adapter      string      `json:"adapter,omitempty"`
	Status       string      `json:"status,omitempty"`
	Intent       wire.Intent `json:"intent"`
}

// Describe makes a built-in primitive's descriptor, given the schemas that a face takes and gives.
func Describe(p engine.Primitive, input, output *jsonschema.Schema) Descriptor {
	namespace, _, _ := strings.Cut(p.Name, ".")
	d := Descriptor{
		Name: p.Name, Namespace: namespace, Description: p.About,
		InputSchema: input, Input: input, OutputSchema: output, Output: output,
		CheckpointRequired: p.Name == wire.WriteFile.Name || p.Name == "repo.patch_symbol",
		TimeoutMS:          15_000, Scope: "workspace", Source: "system", Intent: p.Intent,
	}
	d.Intent.SideEffect = sideEffect(p)
	d.SideEffect = string(d.Intent.SideEffect)
	switch {
	case p.Name == wire.Install.Name:
		d.TimeoutMS = 600_000
	case input.Properties["timeout_s"] != nil && namespace != "browser":
		d.TimeoutMS = wire.DefaultTimeout.Milliseconds()
	}
	return d
}

// sideEffect is a primitive's effect, except where PrimitiveBox has it otherwise.
func sideEffect(p engine.Primitive) wire.Effect {
	switch p.Name {
	case wire.SaveState.Name, wire.ForkSandbox.Name, wire.Attempt.Name: // they write, though not in the workspace
		return wire.Writes
	case wire.SafeEdit.Name, "browser.screenshot":
		return "none"
	case "db.execute", "browser.click":
		return wire.Runs
	}
	return p.Effect
}
