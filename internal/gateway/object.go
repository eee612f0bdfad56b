package gateway

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// object is a JSON object whose values are left as they came.
type object map[string]json.RawMessage

func (o object) set(name string, value any) { o[name] = encode(value) }

// text returns a string, or "" if the value is none.
func (o object) text(name string) string {
	var text wire.Text
	_ = json.Unmarshal(o[name], &text) // whoever decodes the whole reports it
	return string(text)
}

// otherwise gives a value to a name that has none.
func (o object) otherwise(name, value string) {
	if o[name] == nil {
		o[name] = json.RawMessage(value)
	}
}

// encode is json.Marshal, without a second pass over the values.
func (o object) encode() json.RawMessage {
	out := []byte{'{'}
	for _, name := range slices.Sorted(maps.Keys(o)) {
		out = append(append(append(append(out, encode(name)...), ':'), o[name]...), ',')
	}
	return append(bytes.TrimSuffix(out, []byte{','}), '}')
}

// encode is json.Marshal for the gateway's own types, for which it cannot fail.
func encode(value any) json.RawMessage {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}
