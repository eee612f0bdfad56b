package wire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// AppManifest describes one primitive of an app. It comes from the sandbox: use it only as Plain returns it.
type AppManifest struct {
	AppID        string          `json:"app_id" jsonschema:"The app that owns the primitive."`
	Name         string          `json:"name" jsonschema:"The primitive's name, such as notes.add."`
	SocketPath   string          `json:"socket_path" jsonschema:"The Unix socket, inside the sandbox, at which the app listens."`
	Description  string          `json:"description,omitempty" jsonschema:"What the primitive does."`
	InputSchema  json.RawMessage `json:"input_schema,omitempty" jsonschema:"A JSON Schema of its parameters, or a string that holds one."`
	OutputSchema json.RawMessage `json:"output_schema,omitempty" jsonschema:"A JSON Schema of its result, or a string that holds one."`
	UILayoutHint string          `json:"ui_layout_hint,omitempty" jsonschema:"How a viewer might show its result."`
	TimeoutS     float64         `json:"timeout_s,omitempty" jsonschema:"How many seconds a call may take: 30, up to 3600."`
	Intent       AppIntent       `json:"intent,omitzero" jsonschema:"What the app says of the primitive's effect."`
	Verify       *AppHook        `json:"verify,omitempty" jsonschema:"What checks each call afterwards."`
	Rollback     *AppHook        `json:"rollback,omitempty" jsonschema:"What takes back a call that fails that check."`
	// These two abbreviate the strategy "primitive".
	VerifyEndpoint   string `json:"verify_endpoint,omitempty" jsonschema:"The name of a primitive that verifies."`
	RollbackEndpoint string `json:"rollback_endpoint,omitempty" jsonschema:"The name of a primitive that rolls back."`
}

// AppIntent is an app's own account of a primitive. Nothing is enforced by it.
type AppIntent struct {
	Category       string   `json:"category,omitempty"`
	Reversible     bool     `json:"reversible"`
	RiskLevel      string   `json:"risk_level,omitempty"`
	AffectedScopes []string `json:"affected_scopes,omitempty"`
}

// AppHook says how a call is verified or rolled back.
type AppHook struct {
	Strategy  string `json:"strategy"`
	Primitive string `json:"primitive,omitempty"`
	Command   string `json:"command,omitempty"`
}

// The strategies of an AppHook.
const (
	ByPrimitive = "primitive"
	ByCommand   = "command"
	byNothing   = "none"
)

// Limits on a manifest.
const (
	maxAppName     = 128
	maxAppText     = 4096
	maxAppScopes   = 32
	maxSchema      = 32 << 10
	maxSchemaDepth = 64
	maxAppTimeoutS = 3600
)

// IsReserved reports whether a name is in a namespace that Redoubt has, or keeps for later.
func IsReserved(name string) bool {
	namespace, _, _ := strings.Cut(strings.ToLower(name), ".")
	return slices.Contains([]string{
		"app", "attempt", "browser", "call", "check", "checkpoint", "code", "db", "events", "fs", "gateway", "job", "macro", "network",
		"policy", "python", "redoubt", "repo", "rpc", "sandbox", "schema", "secret", "shell", "snapshot", "state", "test", "tools", "trace", "verify",
	}, namespace)
}

var appWords = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9_][\w-]*(\.[\w-]+)*$`) })

func isAppWords(s string) bool { return len(s) <= maxAppName && appWords().MatchString(s) }

// IsAppName reports whether an app could have a primitive of that name.
func IsAppName(name string) bool {
	return strings.Contains(name, ".") && !IsReserved(name) && isAppWords(name)
}

func badManifest(format string, args ...any) *fault.Error {
	return fault.New(fault.Invalid, "invalid app manifest: "+format, args...).WithHint("docs/apps.md describes a manifest")
}

func checkAppName(field, name string) error {
	switch {
	case name == "":
		return badManifest("%s is required", field)
	case !isAppWords(name):
		return badManifest("%s is %.60q", field, name).WithHint("use up to %d letters, digits, _ and -, in words that are joined by dots", maxAppName)
	case field != "app_id" && strings.Contains(name, ".") && IsReserved(name):
		return fault.New(fault.Conflict, "app_primitive_reserved_namespace: %s is in a namespace of Redoubt's own", name).
			WithHint("start the name with your app's")
	}
	return nil
}

// Plain checks a manifest, and returns it with its schemas as objects, its defaults
// filled in, and each hook either spelled out or nil.
func (m AppManifest) Plain() (_ AppManifest, err error) {
	if err := cmp.Or(checkAppName("app_id", m.AppID), checkAppName("name", m.Name)); err != nil {
		return m, err
	}
	switch {
	case !strings.Contains(m.Name, "."):
		return m, badManifest("the name %s has no namespace", m.Name).WithHint("call it %s.%s", m.AppID, m.Name)
	case m.SocketPath == "":
		return m, badManifest("socket_path is required")
	case m.TimeoutS < 0 || m.TimeoutS > maxAppTimeoutS:
		return m, badManifest("timeout_s is %g, and can be up to %d", m.TimeoutS, maxAppTimeoutS)
	case len(m.Intent.AffectedScopes) > maxAppScopes:
		return m, badManifest("there are more than %d affected_scopes", maxAppScopes)
	}
	m.Intent.Category, m.Intent.RiskLevel = cmp.Or(m.Intent.Category, IntentMutation), cmp.Or(m.Intent.RiskLevel, RiskHigh)
	var errs [4]error
	m.InputSchema, errs[0] = plainSchema("input_schema", m.InputSchema)
	m.OutputSchema, errs[1] = plainSchema("output_schema", m.OutputSchema)
	m.Verify, errs[2] = plainHook("verify", m.Verify, m.VerifyEndpoint)
	m.Rollback, errs[3] = plainHook("rollback", m.Rollback, m.RollbackEndpoint)
	return m, cmp.Or(
		cmp.Or(errs[:]...),
		checkAppText("description", maxAppText, m.Description),
		checkAppText("socket_path", maxAppText, m.SocketPath),
		checkAppText("ui_layout_hint", maxAppName, m.UILayoutHint),
		checkAppText("a part of intent", maxAppName, append([]string{m.Intent.Category, m.Intent.RiskLevel}, m.Intent.AffectedScopes...)...),
	)
}

// Intended returns its intent, with the side effect that its category implies.
func (m AppManifest) Intended() Intent {
	i := Intent{Category: m.Intent.Category, SideEffect: Runs, Reversible: m.Intent.Reversible, RiskLevel: m.Intent.RiskLevel, AffectedScopes: m.Intent.AffectedScopes}
	if i.Category == IntentQuery {
		i.SideEffect = Reads
	}
	return i
}

// Timeout returns how long a call may take.
func (m AppManifest) Timeout() time.Duration { return cmp.Or(Seconds(&m.TimeoutS), AppTimeout) }

func checkAppText(field string, limit int, texts ...string) error {
	for _, text := range texts {
		if len(text) > limit {
			return badManifest("%s is longer than %d bytes", field, limit)
		} else if strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && !strings.ContainsRune("\t\n\r", r) }) {
			return badManifest("%s holds a control character", field)
		}
	}
	return nil
}

func plainSchema(field string, given json.RawMessage) (json.RawMessage, error) {
	var text string
	if json.Unmarshal(given, &text) == nil { // null too
		given = json.RawMessage(text)
	}
	if given = bytes.TrimSpace(given); len(given) == 0 {
		return json.RawMessage("{}"), nil
	}
	var compact bytes.Buffer
	if json.Compact(&compact, given) != nil || given[0] != '{' || !utf8.Valid(given) {
		return nil, badManifest("%s is not a JSON object", field)
	} else if compact.Len() > maxSchema {
		return nil, badManifest("%s is longer than %d bytes", field, maxSchema)
	}
	tokens := json.NewDecoder(bytes.NewReader(compact.Bytes()))
	tokens.UseNumber()
	for depth := 0; depth <= maxSchemaDepth; {
		switch token, _ := tokens.Token(); token { // it is valid, so it fails only at its end
		case json.Delim('{'), json.Delim('['):
			depth++
		case json.Delim('}'), json.Delim(']'):
			if depth--; depth == 0 {
				return compact.Bytes(), nil
			}
		}
	}
	return nil, badManifest("%s is nested more than %d deep", field, maxSchemaDepth)
}

func plainHook(field string, given *AppHook, endpoint string) (*AppHook, error) {
	var hook AppHook
	if given != nil {
		hook = *given
	} else if endpoint != "" {
		hook.Strategy = ByPrimitive
	}
	if endpoint != "" && (hook.Strategy != ByPrimitive || cmp.Or(hook.Primitive, endpoint) != endpoint) {
		return nil, badManifest("%s and %s_endpoint disagree", field, field)
	}
	switch {
	case hook.Strategy == ByPrimitive:
		name := cmp.Or(hook.Primitive, endpoint)
		return &AppHook{Strategy: ByPrimitive, Primitive: name}, checkAppName(field+".primitive", name)
	case hook.Strategy == ByCommand && field == "verify":
		if strings.TrimSpace(hook.Command) == "" {
			return nil, badManifest("verify.command is required")
		}
		return &AppHook{Strategy: ByCommand, Command: hook.Command}, checkAppText("verify.command", maxAppText, hook.Command)
	case hook.Strategy == byNothing || hook == AppHook{}:
		return nil, nil
	}
	return nil, badManifest("%s has the strategy %.20q", field, hook.Strategy).WithHint(`give "primitive", "none" or, to verify, "command"`)
}
