package execserver

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"github.com/redoubt-sandbox/redoubt/internal/gateway"
)

const (
	maxID   = 200     // bytes
	maxCode = 2 << 20 // bytes: escaped twice, it still fits in a cell
	maxText = 4096    // of a path, or of packages' names
)

// Routes implements gateway.Face.
func (s *server) Routes() []gateway.FaceRoute {
	return []gateway.FaceRoute{
		{Method: http.MethodGet, Path: "/health", Handle: func(context.Context, []byte) (int, any) {
			ids, preloaded := s.list()
			return http.StatusOK, map[string]any{
				"status": "healthy", "sandbox_dir": s.path(), "active_sessions": len(ids), "preloaded_files": preloaded, "warm_sandboxes": s.pool.Ready(),
			}
		}},
		{Method: http.MethodGet, Path: "/sessions", Handle: func(context.Context, []byte) (int, any) {
			ids, preloaded := s.list()
			return http.StatusOK, map[string]any{"sessions": ids, "count": len(ids), "preloaded_files": preloaded}
		}},
		post("/execute", func(b *body) action {
			code, id := b.text("code", maxCode), b.session()
			return func(ctx context.Context) (int, any) { return http.StatusOK, s.execute(ctx, id, code) }
		}),
		post("/install", func(b *body) action {
			names := b.text("package_name", maxText)
			return func(ctx context.Context) (int, any) { return http.StatusOK, s.install(ctx, names) }
		}),
		post("/reset", func(b *body) action {
			id := b.session()
			return func(context.Context) (int, any) {
				return http.StatusOK, map[string]any{"success": true, "message": s.reset(id)}
			}
		}),
		post("/preload", func(b *body) action {
			path, id, shared := b.text("file_path", maxText), b.session(), b.flag("shared")
			return func(context.Context) (int, any) {
				r, err := s.preload(id, path, shared)
				if err != nil {
					return http.StatusTooManyRequests, map[string]string{"detail": explain(err)}
				}
				return http.StatusAccepted, r
			}
		}),
	}
}

func (s *server) list() (ids []string, preloaded int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]string{}, slices.Sorted(maps.Keys(s.sessions))...), s.countPreloads()
}

type action func(context.Context) (status int, reply any)

// post makes a route of a function that reads a body's fields. Its action is taken only if all are valid.
func post(path string, read func(*body) action) gateway.FaceRoute {
	return gateway.FaceRoute{Method: http.MethodPost, Path: path, Handle: func(ctx context.Context, data []byte) (int, any) {
		b := new(body)
		if err := json.Unmarshal(data, &b.fields); err != nil || b.fields == nil {
			b.problems = []problem{{"json_invalid", []string{"body"}, "The body must be one JSON object"}}
		} else if act := read(b); b.problems == nil {
			return act(ctx)
		}
		return http.StatusUnprocessableEntity, map[string]any{"detail": b.problems}
	}}
}

// body is a request's fields, and what is wrong with those that were read.
type body struct {
	fields   map[string]json.RawMessage
	problems []problem
}

// problem is in FastAPI's form.
type problem struct {
	Type     string   `json:"type"`
	Location []string `json:"loc"`
	Message  string   `json:"msg"`
}

func (b *body) refuse(name, kind, message string) {
	b.problems = append(b.problems, problem{kind, []string{"body", name}, message})
}

func (b *body) has(name string) bool {
	return b.fields[name] != nil && !bytes.Equal(b.fields[name], []byte("null"))
}

func (b *body) text(name string, limit int) (text string) {
	switch {
	case !b.has(name):
		b.refuse(name, "missing", "Field required")
	case json.Unmarshal(b.fields[name], &text) != nil:
		b.refuse(name, "string_type", "Input should be a valid string")
	case len(text) > limit:
		b.refuse(name, "string_too_long", fmt.Sprintf("The limit is %d bytes", limit))
	}
	return text
}

func (b *body) flag(name string) (value bool) {
	if b.has(name) && json.Unmarshal(b.fields[name], &value) != nil {
		b.refuse(name, "bool_type", "Input should be true or false")
	}
	return value
}

// session returns an id that can be the name of a folder, and of nothing else.
func (b *body) session() string {
	const name = "session_id"
	if !b.has(name) {
		return "default"
	}
	before := len(b.problems)
	id := b.text(name, maxID)
	odd := func(r rune) bool { return !unicode.IsPrint(r) || r == '/' || r == '\\' || r == unicode.ReplacementChar }
	if len(b.problems) == before && (id == "" || id[0] == '.' || strings.ContainsFunc(id, odd)) {
		b.refuse(name, "value_error", "A session's id names its folder: it cannot be empty, start with a dot, or hold a slash or a control character")
	}
	return id
}
