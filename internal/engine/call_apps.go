package engine

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/verify"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// The registry of apps is the guest's, and so outlasts any host. All that comes from it is checked again here.

const (
	// appEventInterval is the least time for which each logged change of the registry holds up the next.
	appEventInterval = 10 * time.Millisecond
	maxAppText       = 4096
)

// AppChanged is the data of the events adapter.registered, .unregistered, .reactivated and .unavailable.
type AppChanged struct {
	Sandbox    int64  `json:"sandbox"`
	AppID      string `json:"app_id"`
	Method     string `json:"method"`
	SocketPath string `json:"socket_path"`
}

// followApps logs the registry's changes, for as long as the sandbox lives.
func (s *Sandbox) followApps() {
	types := []string{wire.EventAppRegistered, wire.EventAppUnregistered, wire.EventAppReactivated, wire.EventAppUnavailable}
	for {
		events, err := wire.WatchApps.Do(s.life, s.box.Conn(), struct{}{})
		if err != nil {
			return
		}
		events = events[:min(len(events), wire.MaxAppPrimitives)]
		for _, e := range events {
			if slices.Contains(types, e.Type) && wire.IsAppName(e.Primitive) {
				changed := AppChanged{s.record.id, capture.Clip(e.AppID, maxAppText), e.Primitive, capture.Clip(e.SocketPath, maxAppText)}
				if err := s.log(e.Type, changed); err != nil {
					s.engine.notify("could not log a change of the apps: %v", err)
				}
			}
		}
		select {
		case <-s.life.Done():
		case <-time.After(time.Duration(max(1, len(events))) * appEventInterval):
		}
	}
}

// Apps returns the registered primitives. Unlike a call of app.list, it is not logged.
func (s *Sandbox) Apps(ctx context.Context) ([]wire.AppPrimitive, error) {
	list, err := s.listApps(ctx, wire.ListAppsParams{}, Streams{})
	if err != nil {
		return nil, s.classify(ctx, err)
	}
	return list.Primitives, nil
}

func (s *Sandbox) listApps(ctx context.Context, p wire.ListAppsParams, _ Streams) (wire.AppList, error) {
	list, err := pass(ctx, s, wire.ListApps, p, Streams{}, false)
	list.Primitives = list.Primitives[:min(len(list.Primitives), wire.MaxAppPrimitives)]
	for i := range list.Primitives {
		err = cmp.Or(err, vetApp(&list.Primitives[i]))
	}
	return list, err
}

// appStates is for a checkpoint's manifest.
func (s *Sandbox) appStates(ctx context.Context) (states []wire.AppState) {
	apps, _ := s.Apps(ctx) // whatever is wrong, the call will meet it
	for _, app := range apps {
		if state := (wire.AppState{AppID: app.AppID, Status: app.Status}); !slices.Contains(states, state) {
			states = append(states, state)
		}
	}
	return states
}

func vetApp(app *wire.AppPrimitive) (err error) {
	if app.Status != wire.AppActive {
		app.Status = wire.AppUnavailable
	}
	app.AppManifest, err = app.Plain()
	return err
}

func (s *Sandbox) registerApp(ctx context.Context, m wire.AppManifest, _ Streams) (wire.AppRegistered, error) {
	m, err := m.Plain()
	if err != nil {
		return wire.AppRegistered{}, err
	}
	return pass(ctx, s, wire.RegisterApp, m, Streams{}, false)
}

// findApp returns a row for a registered primitive, or nil.
func (s *Sandbox) findApp(ctx context.Context, method string) (*Primitive, error) {
	if !wire.IsAppName(method) {
		return nil, nil
	}
	app, err := wire.FindApp.Do(ctx, s.box.Conn(), method)
	if err != nil {
		return nil, s.classify(ctx, err)
	} else if app == nil {
		return nil, nil
	}
	if app.Name = method; vetApp(app) != nil {
		return nil, fault.New(fault.Internal, "the sandbox has a malformed manifest for %s", method)
	}
	// Whatever it says that it does, it is the sandbox's code, and gets a checkpoint first.
	p := hosted(wire.Primitive[json.RawMessage, json.RawMessage]{Name: method, Effect: wire.Runs},
		func(s *Sandbox, ctx context.Context, params json.RawMessage, _ Streams) (json.RawMessage, error) {
			return s.callApp(ctx, app.AppManifest, params)
		})
	p.About, p.Params, p.Intent = app.Description, reflect.TypeFor[map[string]any](), app.Intended()
	p.has = func(param string) bool {
		var schema struct{ Properties map[string]json.RawMessage }
		return json.Unmarshal(app.InputSchema, &schema) == nil && schema.Properties[param] != nil
	}
	p.decode = func(params json.RawMessage) (any, error) {
		if params = bytes.TrimSpace(params); len(params) == 0 || string(params) == "null" {
			return json.RawMessage("{}"), nil
		} else if params[0] != '{' || !json.Valid(params) {
			return nil, fault.New(fault.Invalid, "%s: params must be an object", method).WithHint("give each parameter by its name")
		}
		return params, nil
	}
	return &p, nil
}

// askApp calls a registered primitive or one of its hooks.
func (s *Sandbox) askApp(ctx context.Context, call wire.AppCall) (json.RawMessage, error) {
	answer, err := relay(ctx, s, wire.CallApp, call, Streams{}, false)
	adoptJob(ctx, answer.Job)
	switch {
	case err != nil:
		return nil, err
	case answer.Unavailable != nil:
		return nil, fault.New(fault.Unreachable, "%w", answer.Unavailable).
			WithHint("start it again, which registers it; it must listen at %.200s, inside the sandbox", answer.Unavailable.SocketPath)
	case answer.Failure != nil:
		answer.Failure.Target = nil
		wire.Vet(answer.Failure)
		return nil, answer.Failure
	}
	return answer.Result, nil
}

// callApp calls a primitive and, if its manifest has a check, makes that.
func (s *Sandbox) callApp(ctx context.Context, m wire.AppManifest, params json.RawMessage) (json.RawMessage, error) {
	call := wire.AppCall{Name: m.Name, Params: params}
	if m.Verify == nil {
		beginWith(ctx, wire.CallApp.Name)
		return s.askApp(ctx, call)
	}
	w := work{do: func(ctx context.Context) (any, error) { return s.askApp(ctx, call) }}
	check := wire.Check{Command: wire.Text(m.Verify.Command), OnFailure: wire.RollBack}
	var verdict json.RawMessage // if the app gave one
	if m.Verify.Strategy == wire.ByPrimitive {
		check.Primitive = m.Verify.Primitive
		w.verify = func(ctx context.Context, _ any) wire.Judgement {
			var err error
			verdict, err = s.askApp(ctx, wire.AppCall{Name: m.Name, Hook: m.Verify.Primitive, Params: params})
			if fault.Is(err, fault.TimedOut) {
				return wire.Judgement{Outcome: wire.CheckTimeout, Summary: err.Error()}
			} else if err != nil {
				return wire.Judgement{Outcome: wire.CheckError, Summary: err.Error()}
			}
			return verify.JudgeResult(m.Verify.Primitive, verdict)
		}
	}
	if m.Rollback != nil {
		w.rollBack = func(ctx context.Context, result any, found wire.Judgement) error {
			if verdict == nil {
				verdict, _ = json.Marshal(map[string]any{"passed": false, "outcome": found.Outcome, "summary": found.Summary, "output": found.Output}) // it holds only text
			}
			undo, err := json.Marshal(map[string]any{"primitive": m.Name, "params": params, "result": result, "verify": verdict})
			if err == nil {
				_, err = s.askApp(ctx, wire.AppCall{Name: m.Name, Hook: m.Rollback.Primitive, Params: undo})
			}
			return err
		}
	}
	result, checked, err := s.checked(ctx, check, w)
	if err != nil {
		return nil, err
	} else if !checked.Passed {
		return nil, verifyFailure(checked)
	}
	encoded, _ := result.(json.RawMessage)
	return encoded, nil
}

func verifyFailure(c wire.Checked) error {
	kind, what := "app_primitive_verify_error", c.Summary
	if c.Outcome == wire.Failed {
		kind = "app_primitive_verify_failed"
	}
	if output := strings.TrimSpace(string(c.Output)); output != "" {
		what += ": " + capture.Clip(output, maxAppText)
	}
	failure := fault.New(fault.Conflict, "%s: %s", kind, what)
	if c.RolledBack {
		return failure.WithHint("the call was rolled back; the trace has it as %s", c.StepID)
	}
	return failure.WithHint("the call was not rolled back: %s; checkpoint %s has the files from before it", c.NotRolledBack, c.CheckpointID)
}
