package gateway

import (
	"cmp"
	"net/http"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/redoubt-sandbox/redoubt/internal/catalog"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// node is an object of the OpenAPI document.
type node = map[string]any

func (g *gateway) serveOpenAPI(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, openAPI())
}

// openAPI describes every route and, among its schemas, every built-in primitive.
func openAPI() node {
	paths, schemas := map[string]node{}, node{"Checked": checkedSchema().Properties[wire.CheckField]}
	for _, rt := range routes() {
		for i, path := range rt.paths {
			if paths[path] == nil {
				paths[path] = node{}
			}
			operation := rt.operation(path, schemas)
			if paths[path][strings.ToLower(rt.method)] = operation; i > 0 {
				operation["operationId"] = rt.name + strconv.Itoa(i+1)
			}
		}
	}
	for name, m := range methods() {
		schemas[name+".input"], schemas[name+".output"] = m.input, m.output
	}
	return node{
		"openapi": "3.1.0",
		"info": node{
			"title": "Redoubt", "version": "1",
			"description": "Sandboxes that can be rewound and forked. A primitive's parameters are the schema NAME.input, and the data in its envelope is NAME.output. " +
				"If the call had verify, that data also has check, which is a Checked.",
		},
		"security": []node{{"token": []string{}}},
		"paths":    paths,
		"components": node{
			"schemas":         schemas,
			"securitySchemes": node{"token": node{"type": "http", "scheme": "bearer"}},
			"responses": node{"Failure": node{
				"description": "A line with the cause, and perhaps one with a hint.",
				"headers":     node{"Redoubt-Error": node{"description": "The failure's code.", "schema": node{"type": "string"}}},
				"content":     content(mediaText, nil, nil),
			}},
		},
	}
}

// operation describes a route at one of its paths, and adds the types that it names to schemas.
func (rt *route) operation(path string, schemas node) node {
	parameters := []node{}
	for _, match := range regexp.MustCompile(`\{(\w+)\}`).FindAllStringSubmatch(path, -1) {
		p := node{"name": match[1], "in": "path", "required": true, "schema": node{"type": "string"}}
		if parameters = append(parameters, p); match[1] == "id" {
			p["description"] = "A sandbox's id or name."
		}
	}
	for _, p := range rt.query {
		parameters = append(parameters, node{"name": p.name, "in": "query", "description": p.about, "schema": node{"type": p.kind}})
	}
	status := cmp.Or(rt.status, http.StatusOK)
	success := node{"description": http.StatusText(status)}
	if rt.reply != nil || rt.gives != "" {
		success["content"] = content(rt.gives, rt.reply, schemas)
	}
	operation := node{
		"operationId": rt.name, "summary": rt.about, "parameters": parameters,
		"responses": node{strconv.Itoa(status): success, "default": node{"$ref": "#/components/responses/Failure"}},
	}
	if rt.body != nil || rt.takes != "" {
		operation["requestBody"] = node{"required": rt.body == nil || len(catalog.Schema(rt.body).Required) > 0, "content": content(rt.takes, rt.body, schemas)}
	}
	if rt.access == anyone {
		operation["security"] = []node{}
	}
	return operation
}

// content describes a body: JSON of a type, or else some media.
func content(media string, t reflect.Type, schemas node) node {
	if t == nil || media != "" {
		return node{media: node{"schema": node{"type": "string"}}}
	}
	schema := catalog.Schema(t)
	if t == reflect.TypeFor[wire.SandboxConfig]() { // see wire.DecodeSandboxConfig
		env := schema.Properties["env"]
		env.Type, env.Types, env.AdditionalProperties = "", []string{"array", "object"}, &jsonschema.Schema{Type: "string"}
	}
	if t.Name() == "" || strings.Contains(t.Name(), "[") {
		return node{mediaJSON: node{"schema": schema}}
	}
	name := strings.ToUpper(t.Name()[:1]) + t.Name()[1:]
	schemas[name] = schema
	return node{mediaJSON: node{"schema": node{"$ref": "#/components/schemas/" + name}}}
}
