package engine

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/packages"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Bounds on what the log keeps of a call: of each text in its result, of each
// list, and of all the texts of one event. Parameters have maxLoggedArg.
const (
	maxLoggedOutput = 4 << 10
	maxLoggedItems  = 100
	maxLoggedTexts  = 64 << 10
)

// maxCallSecrets bounds the variables of earlier calls that are kept out of the log.
const maxCallSecrets = 256

// secrets knows what to keep out of the log.
type secrets struct {
	mu       sync.Mutex
	given    []string // NAME=VALUE, of the latest calls that had variables of their own
	redactor *strings.Replacer
	// changed is told of each new given.
	changed func(given []string)
}

// with adds a call's variables for good, as a job or a file may show them much later.
func (s *secrets) with(env map[string]wire.Text, p policy.Policy, host policy.Environ) *strings.Replacer {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, value := range env {
		if pair := name + "=" + string(value); !slices.Contains(s.given, pair) {
			s.given, s.redactor = append(s.given, pair), nil
		}
	}
	if s.redactor == nil {
		p.Env = slices.Concat(p.Env, s.given)
		s.given, s.redactor = s.given[max(0, len(s.given)-maxCallSecrets):], p.Redactor(host)
		if len(env) > 0 {
			s.changed(slices.Clone(s.given))
		}
	}
	return s.redactor
}

// addedTo returns the policy with those variables among its own.
func (s *secrets) addedTo(p policy.Policy) policy.Policy {
	s.mu.Lock()
	defer s.mu.Unlock()
	p.Env = slices.Concat(p.Env, s.given)
	return p
}

func redactText(text string, redactor *strings.Replacer) string {
	return packages.Redact(redactor.Replace(text))
}

// shorten redacts a text, and keeps about limit bytes of its two ends.
func shorten(text string, limit int, redactor *strings.Replacer) string {
	// Redacting comes first, or a cut could leave half a secret. The margins spare a long text's middle that work.
	const margin = 16 << 10
	redact := func(text string) string { return redactText(text, redactor) }
	if len(text) <= limit+2*margin {
		return capture.Clip(redact(text), limit)
	}
	head, tail := redact(text[:limit/2+margin]), redact(text[len(text)-limit/2-margin:])
	head, tail = head[:min(len(head), limit/2)], tail[max(0, len(tail)-limit/2):]
	return fmt.Sprintf("%s\n[... about %d bytes left out ...]\n%s", strings.ToValidUTF8(head, ""), len(text)-limit, strings.ToValidUTF8(tail, ""))
}

// abridge returns JSON of the same shape, without secrets, and with each text cut to limit.
func abridge(encoded json.RawMessage, limit int, redactor *strings.Replacer) (_ json.RawMessage, altered bool) {
	return abridger{redactor: redactor, limit: limit, left: maxLoggedTexts, items: maxLoggedItems}.all(encoded)
}

// redact is abridge without the cuts.
func redact(encoded json.RawMessage, redactor *strings.Replacer) (_ json.RawMessage, altered bool) {
	const none = 1 << 30
	return abridger{redactor: redactor, limit: none, left: none, items: none}.all(encoded)
}

func (a abridger) all(encoded json.RawMessage) (_ json.RawMessage, altered bool) {
	// Most are small, and without escapes a secret would stand in them as it is.
	if text := string(encoded); len(text) <= maxLoggedOutput && !strings.ContainsAny(text, `\@`) && !strings.Contains(text, `"base64"`) && a.redactor.Replace(text) == text {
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
	short := shorten(text, min(a.limit, max(a.left, 200)), a.redactor)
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
