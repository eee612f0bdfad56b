package wire

import (
	"encoding/json"
	"unicode/utf8"
)

// Text is a string of any bytes, such as an argument or a file name. JSON would
// replace what is not UTF-8, so such a Text is encoded as {"base64": "..."}.
type Text string

type rawText struct {
	Base64 []byte `json:"base64"`
}

// MarshalJSON implements json.Marshaler.
func (t Text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) && !t.swells() {
		return json.Marshal(string(t))
	}
	return json.Marshal(rawText{[]byte(t)})
}

// swells reports whether a long text is so full of what JSON escapes, in six
// bytes each, that it might no longer fit in a frame.
func (t Text) swells() bool {
	if len(t) <= 1<<20 {
		return false
	}
	escaped := 0
	for _, b := range []byte(t) {
		if b < ' ' && b != '\n' && b != '\r' && b != '\t' || b == '<' || b == '>' || b == '&' {
			escaped++
		}
	}
	return escaped > len(t)/8
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(t))
	}
	var raw rawText
	err := json.Unmarshal(data, &raw)
	*t = Text(raw.Base64)
	return err
}

// Texts is a list of strings that are each encoded as a Text.
type Texts []string

// MarshalJSON implements json.Marshaler.
func (ts Texts) MarshalJSON() ([]byte, error) {
	list := make([]Text, len(ts))
	for i, t := range ts {
		list[i] = Text(t)
	}
	return json.Marshal(list)
}

// UnmarshalJSON implements json.Unmarshaler.
func (ts *Texts) UnmarshalJSON(data []byte) error {
	var list []Text
	err := json.Unmarshal(data, &list)
	*ts = nil
	for _, t := range list {
		*ts = append(*ts, string(t))
	}
	return err
}
