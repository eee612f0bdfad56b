package gateway

import (
	"net/http"
	"reflect"
	"slices"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/redoubt-sandbox/redoubt/internal/catalog"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// workspaceOnly is the parameter that keeps paths in the workspace. Over HTTP it is true unless it is given.
const workspaceOnly = "workspace_only"

// method is a built-in primitive, as HTTP has it.
type method struct {
	dialect
	descriptor    catalog.Descriptor
	input, output *jsonschema.Schema
	streams       bool // it can send stdout and stderr as they come
}

// verifyParams is what any call can carry.
type verifyParams struct {
	Verify *wire.Check `json:"verify,omitempty" jsonschema:"A check to run afterwards, and what to do if it fails. The result then has its outcome, as check."`
}

// checkedSchema is what the result of such a call gains.
var checkedSchema = sync.OnceValue(func() *jsonschema.Schema {
	return catalog.Schema(reflect.TypeFor[struct {
		Check wire.Checked `json:"check"`
	}]())
})

// methods returns them by name.
var methods = sync.OnceValue(func() map[string]*method {
	all, dialects := map[string]*method{}, dialects()
	for _, p := range engine.Primitives() {
		m := &method{dialect: dialects[p.Name]}
		m.input, m.output = catalog.Schema(p.Params, m.params), catalog.Schema(p.Result, m.result)
		if m.input.Properties[wire.CheckParam] == nil {
			m.input = catalog.Schema(p.Params, m.params, reflect.TypeFor[verifyParams]())
		}
		m.streams = m.input.Properties["stream"] != nil && p.Name != wire.DiffFiles.Name
		without(m.input, "stream")  // the route says that
		without(m.output, "bumped") // the guest's, which the engine takes off
		m.descriptor = catalog.Describe(p, m.input, m.output)
		all[p.Name] = m
	}
	return all
})

func without(schema *jsonschema.Schema, property string) {
	delete(schema.Properties, property)
	schema.PropertyOrder = slices.DeleteFunc(schema.PropertyOrder, func(name string) bool { return name == property })
}

type primitiveList struct {
	Primitives []catalog.Descriptor `json:"primitives"`
}

func (g *gateway) listPrimitives(w http.ResponseWriter, r *http.Request) error {
	var list primitiveList
	for _, p := range engine.Primitives() {
		list.Primitives = append(list.Primitives, methods()[p.Name].descriptor)
	}
	apps, err := g.describeApps(r)
	if err != nil {
		return err
	}
	return writeJSON(w, primitiveList{append(list.Primitives, apps...)})
}
