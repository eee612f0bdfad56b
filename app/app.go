// Package app lets a Go program inside a sandbox serve primitives of its own.
//
//	a := app.New("notes")
//	app.Handle(a, "add", app.Primitive[Note, int]{Description: "Add a note.", Do: add})
//	log.Fatal(a.Serve(ctx))
//
// The sandbox's owner then calls "notes.add" as it would any other. Calls run side by side.
package app

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// App is a set of primitives, whose names start with its id and a dot.
type App struct {
	id        string
	manifests []wire.AppManifest
	handlers  wire.LineHandlers
	err       error // from Handle, for Serve
}

// New returns an app without primitives.
func New(id string) *App { return &App{id: id, handlers: wire.LineHandlers{}} }

// Primitive describes one. Its schemas come from In, which is a struct, and Out, with their json and jsonschema tags.
type Primitive[In, Out any] struct {
	Description string
	// Do serves a call. Its context ends if the caller gives up.
	Do func(context.Context, In) (Out, error)
	// Verify, or else VerifyCommand, checks each call afterwards. An error fails the call.
	Verify        func(context.Context, In) error
	VerifyCommand string
	// Rollback takes back a call that failed its check. Without it, the workspace's files go back.
	Rollback func(context.Context, In, Out) error
	// Timeout is for each of those functions. Zero means 30 seconds.
	Timeout time.Duration
	// Category and Risk are told to callers. By default they are "mutation" and "high".
	Category, Risk string
}

// Handle adds a primitive, before Serve.
func Handle[In, Out any](a *App, name string, p Primitive[In, Out]) {
	m := wire.AppManifest{
		AppID: a.id, Name: a.id + "." + name, Description: p.Description, TimeoutS: p.Timeout.Seconds(),
		Intent: wire.AppIntent{Category: p.Category, RiskLevel: p.Risk, Reversible: p.Rollback != nil},
	}
	var inErr, outErr error
	m.InputSchema, inErr = schemaOf[In]()
	m.OutputSchema, outErr = schemaOf[Out]()
	if err := cmp.Or(inErr, outErr); err != nil {
		a.err = fmt.Errorf("describe %s: %w", m.Name, err)
	} else if p.Do == nil {
		a.err = fmt.Errorf("%s has no Do", m.Name)
	}
	wire.Primitive[In, Out]{Name: m.Name}.HandleLine(a.handlers, p.Do)
	if p.Verify != nil {
		m.VerifyEndpoint = m.Name + ".verify"
		wire.Primitive[In, verdict]{Name: m.VerifyEndpoint}.HandleLine(a.handlers, func(ctx context.Context, in In) (verdict, error) {
			if failure := p.Verify(ctx, in); failure != nil {
				return verdict{Message: failure.Error()}, nil //nolint:nilerr // the check itself worked
			}
			return verdict{Passed: true}, nil
		})
	} else if p.VerifyCommand != "" {
		m.Verify = &wire.AppHook{Strategy: wire.ByCommand, Command: p.VerifyCommand}
	}
	if p.Rollback != nil {
		m.RollbackEndpoint = m.Name + ".rollback"
		wire.Primitive[failedCall[In, Out], any]{Name: m.RollbackEndpoint}.HandleLine(a.handlers, func(ctx context.Context, c failedCall[In, Out]) (any, error) {
			return nil, p.Rollback(ctx, c.Params, c.Result)
		})
	}
	a.manifests = append(a.manifests, m)
}

type verdict struct {
	Passed  bool   `json:"passed"`
	Message string `json:"message,omitempty"`
}

type failedCall[In, Out any] struct {
	Params In  `json:"params"`
	Result Out `json:"result"`
}

func schemaOf[T any]() (json.RawMessage, error) {
	schema, err := jsonschema.For[T](nil)
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(schema)
	if string(encoded) == "true" { // anything fits
		return nil, nil
	}
	return encoded, err
}

// Serve registers the primitives, and serves them until ctx ends.
func (a *App) Serve(ctx context.Context) error {
	desk := os.Getenv(wire.AppSocketVariable)
	switch {
	case a.err != nil:
		return a.err
	case desk == "":
		return errors.New("an app runs inside a sandbox: start it with Sandbox.Start")
	case len(a.manifests) == 0:
		return errors.New("the app has no primitives: add one with Handle")
	}
	folder, err := os.MkdirTemp("", "app-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", filepath.Join(folder, "app"))
	if err != nil {
		return err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	if err := a.register(ctx, desk, listener.Addr().String()); err != nil {
		return fmt.Errorf("register %s: %w", a.id, err)
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		go a.handlers.Answer(ctx, conn)
	}
}

func (a *App) register(ctx context.Context, desk, socket string) error {
	for i := range a.manifests {
		a.manifests[i].SocketPath = socket
	}
	params, err := json.Marshal(a.manifests)
	if err != nil {
		return err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", desk)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = wire.CallLine(conn, wire.RegisterApp.Name, params)
	return err
}
