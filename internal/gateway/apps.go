package gateway

import (
	"cmp"
	"errors"
	"net/http"
	"reflect"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/catalog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func appRoutes() []route {
	return []route{{
		method: http.MethodGet, paths: []string{apiSandbox + "/app-primitives", sandbox + "/app-primitives", "/app-primitives"}, name: "listAppPrimitives",
		about: "List the primitives that apps have registered.", access: anyToken, reply: reflect.TypeFor[wire.AppList](), handle: (*gateway).listApps,
	}}
}

func (g *gateway) listApps(w http.ResponseWriter, r *http.Request) error {
	apps, err := g.apps(r)
	if err != nil {
		return err
	}
	return writeJSON(w, wire.AppList{Primitives: append([]wire.AppPrimitive{}, apps...)})
}

// apps returns those of the request's sandbox. The host workspace's is not started just to say that it has none.
func (g *gateway) apps(r *http.Request) ([]wire.AppPrimitive, error) {
	if ref := r.PathValue("id"); ref != "" {
		return g.fleet.Apps(r.Context(), ref)
	}
	g.host.mu.Lock()
	ref := cmp.Or(caller(r).Sandbox, g.host.id)
	g.host.mu.Unlock()
	if ref == "" {
		return nil, nil
	}
	apps, err := g.fleet.Apps(r.Context(), ref)
	if isAboutSandbox(err) {
		return nil, nil
	}
	return apps, err
}

// describeApps returns the descriptors of the request's sandbox's apps.
func (g *gateway) describeApps(r *http.Request) (list []catalog.Descriptor, err error) {
	apps, err := g.apps(r)
	for _, app := range apps {
		namespace, _, _ := strings.Cut(app.Name, ".")
		d := catalog.Descriptor{
			Name: app.Name, Namespace: namespace, Description: app.Description,
			InputSchema: app.InputSchema, Input: app.InputSchema, OutputSchema: app.OutputSchema, Output: app.OutputSchema,
			TimeoutMS: app.Timeout().Milliseconds(), Scope: "workspace", Source: "app", UILayoutHint: app.UILayoutHint,
			Adapter: app.AppID, Status: app.Status, Intent: app.Intended(),
		}
		if d.SideEffect = string(d.Intent.SideEffect); app.Verify != nil {
			d.VerifierHint = cmp.Or(app.Verify.Primitive, app.Verify.Command)
		}
		list = append(list, d)
	}
	return list, err
}

// refuseRegistration answers for app.register as if there were none, unless the request says that it speaks for a sandbox's app.
func refuseRegistration(r *http.Request, method string) *rpcError {
	if method != wire.RegisterApp.Name || r.PathValue("id") != "" && r.Header.Get("X-Pb-Origin") == "sandbox" {
		return nil
	}
	return newRPCError(codeMethod, fault.New(fault.NotFound, "unknown primitive: %s", method).
		WithHint("send it to %s/rpc, with the header X-PB-Origin: sandbox", sandbox))
}

// explainApp gives an error that is about an app its code and data, and reports whether it is one.
func (x *exchange) explainApp(err error, e *rpcError) bool {
	unavailable, isUnavailable := errors.AsType[*wire.Unavailable](err)
	switch invalid := fault.Is(err, fault.Invalid); {
	case isUnavailable:
		e.Data["app_id"], e.Data["primitive"] = unavailable.AppID, unavailable.Primitive
		if e.Data["socket_path"], e.Data["status"] = unavailable.SocketPath, unavailable.Status; unavailable.Cause != "" {
			e.Data["cause"] = unavailable.Cause
		}
	case invalid && x.name == wire.RegisterApp.Name:
		e.Code = codeRequest
	case invalid && x.method == nil:
		e.Code = codeParams
	default:
		return false
	}
	return true
}
