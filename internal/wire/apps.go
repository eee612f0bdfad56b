package wire

import (
	"encoding/json"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// The primitives for apps: programs in the sandbox that serve primitives of their own.
var (
	// RegisterApp adds a primitive, or replaces one of the same app.
	RegisterApp = Primitive[AppManifest, AppRegistered]{"app.register", Writes}
	// UnregisterApp removes all of an app's primitives.
	UnregisterApp = Primitive[UnregisterParams, AppUnregistered]{"app.unregister", Writes}
	// ListApps lists the registered primitives, by name.
	ListApps = Primitive[ListAppsParams, AppList]{"app.list", Reads}

	// FindApp returns the registered primitive of that name, or nil.
	FindApp = Primitive[string, *AppPrimitive]{"app.find", Reads}
	// CallApp calls a registered primitive, or its verify or rollback.
	CallApp = Primitive[AppCall, AppAnswer]{"app.call", Runs}
	// WatchApps waits for changes to the registry, and hands each out once.
	WatchApps = Primitive[struct{}, []AppEvent]{"app.watch", Reads}
)

// The variables of a lasting sandbox that concern apps.
const (
	// AppSocketVariable names the socket at which an app registers.
	AppSocketVariable = "REDOUBT_APP_SOCKET"
	// AppEndpointVariable has the URL at which it can do so by HTTP.
	AppEndpointVariable = "REDOUBT_APP_ENDPOINT"
	// AppIdleVariable, if the user sets it, takes the place of AppIdle.
	AppIdleVariable = "REDOUBT_APP_IDLE"
)

// AppPort is where the guest takes registrations by HTTP, on the sandbox's own loopback.
const AppPort = 1019

// BuiltinFlag makes redoubtd the built-in app whose name follows. Each call's
// connection then arrives on descriptor 3, with one byte.
const BuiltinFlag = "--builtin-app"

// Limits and defaults for apps.
const (
	MaxAppPrimitives = 256
	MaxAppLine       = 32 << 20
	AppTimeout       = 30 * time.Second
	// AppIdle is how long a built-in app or a browser's session lasts unused.
	AppIdle = 5 * time.Minute
)

// The statuses of an app.
const (
	AppActive      = "active"
	AppUnavailable = "unavailable"
)

// AppRegistered is the result of RegisterApp.
type AppRegistered struct {
	Registered bool   `json:"registered"`
	Name       string `json:"name"`
}

// UnregisterParams names an app.
type UnregisterParams struct {
	AppID string `json:"app_id" jsonschema:"The app whose primitives are to go."`
}

// AppUnregistered is the result of UnregisterApp.
type AppUnregistered struct {
	Removed []string `json:"removed"`
}

// AppPrimitive is a manifest in its plain form, and the status of its app.
type AppPrimitive struct {
	AppManifest
	Status string `json:"status"`
}

// ListAppsParams chooses an app, and may wait for it.
type ListAppsParams struct {
	AppID string  `json:"app_id,omitempty" jsonschema:"List only this app's primitives."`
	WaitS float64 `json:"wait_s,omitempty" jsonschema:"How many seconds to wait for an active primitive, if there is none."`
}

// AppList is the result of ListApps.
type AppList struct {
	Primitives []AppPrimitive `json:"app_primitives"`
}

// AppCall is a call of the registered primitive Name.
type AppCall struct {
	Name string `json:"name"`
	// Hook, if set, is called in its place: the name of its verify or rollback.
	Hook   string          `json:"hook,omitempty"`
	Params json.RawMessage `json:"params"`
}

// AppAnswer has an app's result, unless it failed or could not be reached.
type AppAnswer struct {
	Result      json.RawMessage `json:"result,omitempty"`
	Failure     *fault.Error    `json:"failure,omitempty"`
	Unavailable *Unavailable    `json:"unavailable,omitempty"`
	// Job is the one that the app is part of, if any.
	Job int64 `json:"job,omitempty"`
}

// Unavailable is the error of a call whose app cannot be reached.
type Unavailable struct {
	AppID      string `json:"app_id"`
	Primitive  string `json:"primitive"`
	SocketPath string `json:"socket_path"`
	Status     string `json:"status"`
	// Cause is set for the call that found it so.
	Cause string `json:"cause,omitempty"`
}

func (u *Unavailable) Error() string { return "adapter " + u.AppID + " is unavailable" }

// The types of an AppEvent.
const (
	EventAppRegistered   = "adapter.registered"
	EventAppUnregistered = "adapter.unregistered"
	EventAppReactivated  = "adapter.reactivated"
	EventAppUnavailable  = "adapter.unavailable"
)

// AppEvent is a change to the registry.
type AppEvent struct {
	Type       string `json:"type"`
	AppID      string `json:"app_id"`
	Primitive  string `json:"primitive"`
	SocketPath string `json:"socket_path"`
}

// SchemaCheck asks the built-in app "schema" whether a value fits a JSON Schema.
type SchemaCheck struct {
	Schema json.RawMessage `json:"schema"`
	Value  json.RawMessage `json:"value"`
}

// CheckSchema returns what is wrong with the value, or "".
var CheckSchema = Primitive[SchemaCheck, string]{"schema.check", Reads}
