// Package abridge makes texts and JSON fit for the log: without secrets, and within bounds.
package abridge

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/packages"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Bounds on what the log keeps of a call: of each text in its parameters, of each in
// its result, of each list, and of all the texts of one event.
const (
	MaxArgument = 16 << 10
	MaxOutput   = 4 << 10
	maxItems    = 100
	maxTexts    = 64 << 10
)

// Redact takes out the secrets that a redactor knows, and the passwords in URLs.
func Redact(text string, redactor *strings.Replacer) string {
	return packages.Redact(redactor.Replace(text))
}

// Text redacts a text, and keeps about limit bytes of its two ends.
func Text(text string, limit int, redactor *strings.Replacer) string {
	// Redacting comes first, or a cut could leave half a secret. The margins spare a long text's middle that work.
	const margin = 16 << 10
	redact := func(text string) string { return Redact(text, redactor) }
	if len(text) <= limit+2*margin {
		return capture.Clip(redact(text), limit)
	}
	head, tail := redact(text[:limit/2+margin]), redact(text[len(text)-limit/2-margin:])
	head, tail = head[:min(len(head), limit/2)], tail[max(0, len(tail)-limit/2):]
	return fmt.Sprintf("%s\n[... about %d bytes left out ...]\n%s", strings.ToValidUTF8(head, ""), len(text)-limit, strings.ToValidUTF8(tail, ""))
}

// JSON returns JSON of the same shape, without secrets, and with each text cut to limit.
func JSON(encoded json.RawMessage, limit int, redactor *strings.Replacer) (_ json.RawMessage, altered bool) {
	return abridger{redactor: redactor, limit: limit, left: maxTexts, items: maxItems}.all(encoded)
}

// RedactJSON is JSON without the cuts.
func RedactJSON(encoded json.RawMessage, redactor *strings.Replacer) (_ json.RawMessage, altered bool) {
	const none = 1 << 30
	return abridger{redactor: redactor, limit: none, left: none, items: none}.all(encoded)
}

func (a abridger) all(encoded json.RawMessage) (_ json.RawMessage, altered bool) {
	// Most are small, and without escapes a secret would stand in them as it is.
	if text := string(encoded); len(text) <= MaxOutput && !strings.ContainsAny(text, `\@`) && !strings.Contains(text, `"base64"`) && a.redactor.Replace(text) == text {
		return encoded, false
	}
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	var value any
	if decoder.Decode(&value) != nil {
		return nil, true
	}
	encoded, _ = json.Marshal(a.value(value)) // it came from JSON
	return encoded, a.altered
}

type abridger struct {
	redactor           *strings.Replacer
	limit, left, items int
	altered            bool
}

func (a *abridger) text(text string) string {
	short := Text(text, min(a.limit, max(a.left, 200)), a.redactor)
	a.left, a.altered = a.left-len(short), a.altered || short != text
	return short
}

func (a *abridger) value(value any) any {
	a.left -= 8
	switch v := value.(type) {
	case string:
		return a.text(v)
	case []any:
		for i := range v {
			if i == a.items || a.left < 0 {
				a.altered = true
				return v[:i]
			}
			v[i] = a.value(v[i])
		}
	case map[string]any:
		if encoded, ok := v["base64"].(string); ok && len(v) == 1 {
			var raw wire.Text
			if raw.UnmarshalJSON([]byte(`{"base64":"`+encoded+`"}`)) == nil {
				return wire.Text(a.text(string(raw)))
			}
		}
		kept := map[string]any{}
		for i, key := range slices.Sorted(maps.Keys(v)) {
			if i < a.items {
				kept[a.text(key)] = a.value(v[key])
			} else {
				a.altered = true
			}
		}
		return kept
	}
	return value
}
