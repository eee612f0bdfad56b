package gateway

import (
	"bytes"
	"encoding/json"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// rawText starts a wire.Text that is not encoded as a string. Inside a string, its quotes would be escaped.
var rawText = []byte(`{"base64":`)

// plainly makes a result what its schema says, so that no client need test a value's type.
// A list is never null. A text is always a string, in which U+FFFD replaces what is not
// UTF-8; its exact bytes are then beside it, as NAME_base64.
func plainly(value json.RawMessage, schema *jsonschema.Schema) json.RawMessage {
	if schema == nil || !bytes.Contains(value, rawText) && !bytes.Contains(value, []byte("null")) {
		return value
	}
	var fields object
	var items []json.RawMessage
	switch {
	case schema.Type == "array" && json.Unmarshal(value, &items) == nil:
		for i, item := range items {
			items[i] = plainly(item, schema.Items)
		}
		return encode(append([]json.RawMessage{}, items...))
	case schema.Properties != nil && json.Unmarshal(value, &fields) == nil && fields != nil:
		for name, field := range schema.Properties {
			if old := fields[name]; old != nil {
				if exact := exactly(old, field); exact != nil {
					fields.set(name+"_base64", exact)
				}
				fields[name] = plainly(old, field)
			}
		}
		return fields.encode()
	case schema.Type == "string" && bytes.HasPrefix(value, rawText):
		var text wire.Text
		if json.Unmarshal(value, &text) == nil {
			return encode(string(text))
		}
	}
	return value
}

// exactly returns the bytes of a text, or of each in a list, if plainly would change any.
func exactly(value json.RawMessage, schema *jsonschema.Schema) any {
	var text wire.Text
	var texts wire.Texts
	switch {
	case !bytes.Contains(value, rawText):
	case schema.Type == "string" && json.Unmarshal(value, &text) == nil:
		return []byte(text)
	case schema.Items != nil && schema.Items.Type == "string" && json.Unmarshal(value, &texts) == nil:
		var list [][]byte
		for _, text := range texts {
			list = append(list, []byte(text))
		}
		return list
	}
	return nil
}
