package catalog

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Schema describes how a type is encoded, or one object with the fields of several structs,
// of which a later one's replace an earlier one's. A list is never null in it, and an object may gain fields.
// It panics at a type that JSON Schema cannot express.
func Schema(types ...reflect.Type) *jsonschema.Schema {
	options := &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[json.RawMessage](): {},
		reflect.TypeFor[[]byte]():          {Type: "string", ContentEncoding: "base64"},
		reflect.TypeFor[time.Time]():       {Type: "string", Format: "date-time"},
		reflect.TypeFor[wire.Texts]():      {Type: "array", Items: &jsonschema.Schema{Type: "string"}},
	}}
	var whole *jsonschema.Schema
	for _, t := range types {
		if t == nil {
			continue
		}
		part, err := jsonschema.ForType(t, options)
		if err != nil {
			panic(fmt.Sprintf("describe %v: %v", t, err))
		}
		if whole == nil {
			whole = part
			continue
		}
		for _, name := range part.PropertyOrder {
			if whole.Properties[name] == nil {
				whole.PropertyOrder = append(whole.PropertyOrder, name)
			}
			whole.Required = slices.DeleteFunc(whole.Required, func(required string) bool { return required == name })
		}
		whole.Required = append(whole.Required, part.Required...)
		if whole.Properties == nil {
			whole.Properties = map[string]*jsonschema.Schema{}
		}
		maps.Copy(whole.Properties, part.Properties)
	}
	simplify(whole)
	return whole
}

// simplify leaves each schema one type, which is all that some models' tool formats take.
func simplify(s *jsonschema.Schema) {
	if s == nil {
		return
	}
	if types := slices.DeleteFunc(slices.Clone(s.Types), func(name string) bool { return name == "null" }); len(types) == 1 {
		s.Type, s.Types = types[0], nil
	} else if len(types) == 0 {
		s.Types = nil
	}
	if s.AdditionalProperties != nil && s.AdditionalProperties.Not != nil { // a struct's
		if s.AdditionalProperties = nil; s.Properties == nil {
			s.Properties = map[string]*jsonschema.Schema{}
		}
	}
	simplify(s.Items)
	simplify(s.AdditionalProperties)
	for _, property := range s.Properties {
		simplify(property)
	}
}
