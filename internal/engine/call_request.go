package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// request is a call's parameters, taken apart.
type request struct {
	*Primitive
	params any
	check  *wire.Check // or nil
	// env are the variables of its command. As for a run, logged has their names and never their values.
	env    map[string]wire.Text
	logged json.RawMessage
	// withheld says that logged lacks something else.
	withheld bool
}

func (s *Sandbox) readRequest(p *Primitive, params json.RawMessage) (r request, err error) {
	r.Primitive, r.logged = p, params
	var fields map[string]json.RawMessage
	var check json.RawMessage
	if bytes.Contains(params, []byte(`"`+wire.CheckParam+`"`)) && (p.has == nil || !p.has(wire.CheckParam)) && json.Unmarshal(params, &fields) == nil {
		check = fields[wire.CheckParam]
		delete(fields, wire.CheckParam)
		params, _ = json.Marshal(fields) // they have just been decoded
	}
	if check != nil && string(check) != "null" {
		decoded, err := wire.DecodeCheck(check)
		if r.check = &decoded; err != nil {
			return r, err
		}
	}
	if r.params, err = p.decode(params); err != nil {
		return r, err
	}
	var concealed any
	switch in := r.params.(type) {
	case wire.Command:
		r.params, r.env = s.box.net.keys.concealCommand(in), in.Env
		in.Env = withoutValues(in.Env)
		concealed = in
	case wire.VerifyParams:
		r.env, in.Env = in.Env, withoutValues(in.Env)
		concealed = in
	case wire.TestParams:
		r.env, in.Env = in.Env, withoutValues(in.Env)
		concealed = in
	}
	if in, ok := r.params.(interface{ Concealed() any }); ok {
		concealed = in.Concealed()
		shown, _ := json.Marshal(concealed) // both have just been decoded
		given, _ := json.Marshal(in)
		r.withheld = !bytes.Equal(shown, given)
	} else if len(r.env) == 0 {
		return r, nil
	}
	if r.logged, err = json.Marshal(concealed); r.check != nil && err == nil {
		r.logged = withField(r.logged, wire.CheckParam, check)
	}
	return r, err
}

func withoutValues(env map[string]wire.Text) map[string]wire.Text {
	names := make(map[string]wire.Text, len(env))
	for name := range env {
		names[name] = ""
	}
	return names
}

// withField adds a field to an object. Any other value, or one that has the field, becomes "result" beside it.
func withField(encoded json.RawMessage, name string, value json.RawMessage) json.RawMessage {
	var fields map[string]json.RawMessage
	switch {
	case json.Unmarshal(encoded, &fields) != nil || fields == nil || fields[name] != nil:
		return fmt.Appendf(nil, `{"result":%s,%q:%s}`, []byte(encoded), name, []byte(value))
	case len(fields) == 0:
		return fmt.Appendf(nil, `{%q:%s}`, name, []byte(value))
	}
	return fmt.Appendf(nil, `%s,%q:%s}`, []byte(encoded[:len(encoded)-1]), name, []byte(value))
}

// serve makes the call, within the loop if it has a check.
func (r request) serve(ctx context.Context, s *Sandbox, streams Streams) (json.RawMessage, error) {
	if r.check == nil {
		result, err := r.handle(s, ctx, r.params, streams)
		if err != nil {
			return nil, err
		}
		return json.Marshal(result)
	}
	streams, flowed := streams.watched()
	w := work{do: func(ctx context.Context) (any, error) { return r.handle(s, ctx, r.params, streams) }}
	w.once = func() string {
		if flowed.Load() {
			return "its input or its data cannot be sent twice"
		}
		return ""
	}
	switch in := r.params.(type) {
	case wire.WriteParams:
		w.paths = []string{string(in.Path)}
	case wire.UploadParams:
		if !in.Archive {
			w.paths = []string{string(in.Path)}
		}
	case wire.CellParams:
		w.session = sessionName(in.Session)
	case wire.SetParams:
		w.session = sessionName(in.Session)
	}
	result, checked, err := s.checked(ctx, *r.check, w)
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(result)
	if err != nil {
		return nil, err
	}
	outcome, err := json.Marshal(checked)
	return withField(encoded, wire.CheckField, outcome), err
}

// watched returns streams that note whether any input was asked for, or any Data sent.
func (s Streams) watched() (Streams, *atomic.Bool) {
	flowed, inner := new(atomic.Bool), s
	if inner.Input != nil {
		s.Input = func(ctx context.Context) ([]byte, error) {
			flowed.Store(true)
			return inner.Input(ctx)
		}
	}
	if inner.Output != nil {
		s.Output = func(kind wire.Kind, data []byte) error {
			if kind == wire.Data {
				flowed.Store(true)
			}
			return inner.Output(kind, data)
		}
	}
	return s, flowed
}
