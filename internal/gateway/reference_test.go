package gateway

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/redoubt-sandbox/redoubt/internal/catalog"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

var update = flag.Bool("update", false, "write the reference in docs/api.md anew")

const (
	manual    = "../../docs/api.md"
	generated = "<!-- The rest is generated: go test ./internal/gateway -run Reference -update -->\n"
)

func TestTheReferenceIsCurrent(t *testing.T) {
	page, err := os.ReadFile(manual)
	if err != nil {
		t.Fatal(err)
	}
	written, have, found := strings.Cut(string(page), generated)
	switch want := reference(); {
	case !found:
		t.Fatalf("docs/api.md lacks the line %s", generated)
	case *update:
		if err := os.WriteFile(manual, []byte(written+generated+want), 0o644); err != nil {
			t.Fatal(err)
		}
	case have != want:
		t.Error("docs/api.md is out of date: run go test ./internal/gateway -run Reference -update")
	}
}

func TestEveryPrimitiveAndParameterIsDescribed(t *testing.T) {
	for name, m := range methods() {
		if m.descriptor.Description == "" {
			t.Errorf("%s needs .about on its row", name)
		}
		for param, schema := range m.input.Properties {
			if schema.Description == "" {
				t.Errorf("%s of %s needs a jsonschema tag", param, name)
			}
		}
	}
	for name := range dialects() {
		if methods()[name] == nil {
			t.Errorf("%s has a dialect, and is no primitive", name)
		}
	}
}

func reference() string {
	var b strings.Builder
	row := func(cells ...string) {
		for _, cell := range cells {
			b.WriteString("| " + strings.NewReplacer("|", `\|`, "*", `\*`, "<", "&lt;").Replace(cell) + " ")
		}
		b.WriteString("|\n")
	}
	fields := func(schema *jsonschema.Schema, leftOut ...string) {
		names := slices.DeleteFunc(slices.Clone(schema.PropertyOrder), func(name string) bool { return slices.Contains(leftOut, name) })
		if len(names) > 0 {
			b.WriteString("\n| Parameter | Type | Meaning |\n| --- | --- | --- |\n")
		}
		for _, name := range names {
			kind := typeOf(schema.Properties[name])
			if slices.Contains(schema.Required, name) {
				kind += ", required"
			}
			row("`"+name+"`", kind, schema.Properties[name].Description)
		}
	}

	b.WriteString("\n## Routes\n\nThe forms of `/rpc` and `/files` that name no sandbox are only for the owner.\n\n| Route | Does | Query | Who |\n| --- | --- | --- | --- |\n")
	for _, rt := range routes() {
		var query []string
		for _, p := range rt.query {
			query = append(query, p.name)
		}
		row(rt.method+" "+quoted(rt.paths), rt.about, quoted(query), [...]string{ownerOnly: "owner", anyToken: "any token", anyone: "anyone"}[rt.access])
	}
	b.WriteString("\n## A sandbox's config\n")
	fields(catalog.Schema(reflect.TypeFor[wire.SandboxConfig]()))

	b.WriteString("\n## Primitives\n\nEach also takes [`verify`](checks.md), which for `app.register` is [the manifest's](apps.md#the-protocol). Those marked † take `workspace_only`.\n")
	for _, p := range engine.Primitives() {
		m, mark := methods()[p.Name], ""
		if m.input.Properties[workspaceOnly] != nil {
			mark = " †"
		}
		fmt.Fprintf(&b, "\n### `%s`%s\n\n%s\n", p.Name, mark, p.About)
		if names := slices.DeleteFunc(slices.Clone(m.output.PropertyOrder), func(name string) bool { return name == wire.CheckField }); len(names) > 0 {
			fmt.Fprintf(&b, "Its result has %s.\n", quoted(names))
		}
		fields(m.input, wire.CheckParam, workspaceOnly)
	}
	return b.String()
}

func quoted(names []string) string {
	if len(names) == 0 {
		return ""
	}
	return "`" + strings.Join(names, "`, `") + "`"
}

func typeOf(schema *jsonschema.Schema) string {
	switch {
	case schema.Items != nil:
		return "list of " + typeOf(schema.Items)
	case len(schema.PropertyOrder) > 0:
		return "{" + quoted(schema.PropertyOrder) + "}"
	}
	return cmp.Or(schema.Type, "any")
}
