package gateway

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"reflect"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/fleet"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

type stopRequest struct {
	Cloudpickle string `json:"cloudpickle,omitempty" jsonschema:"That module's source, to save variables with if the sandbox may lack it."`
}

func sandboxRoutes() []route {
	record, all, one := reflect.TypeFor[wire.SandboxRecord](), []string{api + "/sandboxes", "/sandboxes"}, []string{apiSandbox, sandbox}
	return []route{
		{
			method: http.MethodPost, paths: all, name: "createSandbox", about: "Make a sandbox and start it.",
			body: reflect.TypeFor[wire.SandboxConfig](), reply: record, handle: (*gateway).createSandbox,
		},
		{
			method: http.MethodGet, paths: all, name: "listSandboxes", about: "List the sandboxes, oldest first.", access: anyToken,
			query: []parameter{{"status", "string", "Only those with this status."}, {"label", "string", "Only those with this KEY or KEY=VALUE. It may be repeated."}},
			reply: reflect.TypeFor[wire.SandboxList](), handle: (*gateway).listSandboxes,
		},
		{method: http.MethodGet, paths: one, name: "getSandbox", about: "Describe a sandbox.", access: anyToken, reply: record, handle: (*gateway).getSandbox},
		{
			method: http.MethodPost, paths: []string{apiSandbox + "/stop"}, name: "stopSandbox", about: "End its processes, and keep its files and the variables that can be saved.",
			access: anyToken, body: reflect.TypeFor[stopRequest](), reply: record, handle: (*gateway).stopSandbox,
		},
		{
			method: http.MethodPost, paths: []string{apiSandbox + "/start"}, name: "startSandbox", about: "Start it again.",
			access: anyToken, reply: record, handle: (*gateway).startSandbox,
		},
		{
			method: http.MethodPost, paths: []string{apiSandbox + "/fork"}, name: "forkSandbox", about: "Make another with copies of its files and variables.",
			body: reflect.TypeFor[wire.ForkRequest](), reply: reflect.TypeFor[wire.Forked](), handle: (*gateway).forkSandbox,
		},
		{
			method: http.MethodDelete, paths: one, name: "destroySandbox", about: "Destroy it. A workspace of your own is left as it is.", access: anyToken,
			query:  []parameter{{"purge", "boolean", "Erase its checkpoints and events too. Only the owner may."}},
			status: http.StatusNoContent, handle: (*gateway).destroySandbox,
		},
	}
}

// locate adds to a record where this client reaches the sandbox.
func locate(r *http.Request, record *wire.SandboxRecord) {
	scheme := "http://"
	if r.TLS != nil {
		scheme = "https://"
	}
	record.RPCEndpoint = scheme + r.Host + "/sandboxes/" + record.ID
	if local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); ok {
		record.RPCPort = local.Port
	}
}

func writeRecord(w http.ResponseWriter, r *http.Request, record wire.SandboxRecord, err error) error {
	if err != nil {
		return err
	}
	locate(r, &record)
	return writeJSON(w, record)
}

func (g *gateway) createSandbox(w http.ResponseWriter, r *http.Request) error {
	body, err := readJSON(r)
	if err != nil {
		return err
	}
	config, err := wire.DecodeSandboxConfig(body)
	if err != nil {
		return err
	}
	record, err := g.fleet.Create(r.Context(), config)
	if fault.Is(err, fault.NotFound) { // something that the config names, and not this route
		err = withStatus(http.StatusInternalServerError, err)
	}
	return writeRecord(w, r, record, err)
}

// list returns those that a caller may see.
func (g *gateway) list(who Caller, filter fleet.Filter) ([]wire.SandboxRecord, error) {
	records, err := g.fleet.List(filter)
	return slices.DeleteFunc(append([]wire.SandboxRecord{}, records...), func(record wire.SandboxRecord) bool {
		return record.ID != cmp.Or(who.Sandbox, record.ID) || who.Sandbox == "" && isHost(record)
	}), err
}

func (g *gateway) listSandboxes(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	records, err := g.list(caller(r), fleet.Filter{Status: query.Get("status"), Labels: query["label"]})
	if err != nil {
		return err
	}
	for i := range records {
		locate(r, &records[i])
	}
	return writeJSON(w, wire.SandboxList{Sandboxes: records})
}

func (g *gateway) getSandbox(w http.ResponseWriter, r *http.Request) error {
	record, err := g.fleet.Get(r.PathValue("id"))
	return writeRecord(w, r, record, err)
}

func (g *gateway) stopSandbox(w http.ResponseWriter, r *http.Request) error {
	asked, err := decodeBody[stopRequest](r, "stop")
	if err != nil {
		return err
	}
	record, err := g.fleet.Stop(r.Context(), r.PathValue("id"), asked.Cloudpickle)
	return writeRecord(w, r, record, err)
}

func (g *gateway) startSandbox(w http.ResponseWriter, r *http.Request) error {
	if _, err := decodeBody[struct{}](r, "start"); err != nil {
		return err
	}
	record, err := g.fleet.Start(caller(r).confine(r.Context()), r.PathValue("id"))
	return writeRecord(w, r, record, err)
}

func (g *gateway) forkSandbox(w http.ResponseWriter, r *http.Request) error {
	asked, err := decodeBody[wire.ForkRequest](r, "fork")
	if err != nil {
		return err
	}
	forked, err := g.fleet.Fork(r.Context(), r.PathValue("id"), asked, false)
	if err != nil {
		return err
	}
	return writeJSON(w, forked)
}

func (g *gateway) destroy(ctx context.Context, who Caller, ref string, purge bool) (fleet.Ended, error) {
	if err := who.mustOwn(); purge && err != nil { // the log is the owner's record of what a token did
		return fleet.Ended{}, err
	}
	ended, err := g.fleet.Destroy(ctx, ref, purge)
	if who.Sandbox != "" {
		g.logAlarms(ref, ended.Notes)
	}
	return ended, err
}

func (g *gateway) destroySandbox(w http.ResponseWriter, r *http.Request) error {
	purge, err := queryBool(r, "purge", false)
	if err != nil {
		return err
	}
	ended, err := g.destroy(r.Context(), caller(r), r.PathValue("id"), purge)
	if errors.Is(err, fleet.ErrNoSandbox) {
		return withStatus(http.StatusInternalServerError, err) // as PrimitiveBox has it
	} else if err != nil {
		return err
	}
	addNotices(w, ended.Notes)
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// addNotices puts notes in the headers of a reply that has no envelope. The log has every alarm.
func addNotices(w http.ResponseWriter, notes []wire.Note) {
	const most = 20 // clients bound a reply's headers
	for _, note := range notes[:min(len(notes), most)] {
		w.Header().Add("Redoubt-Notice", note.Level+": "+note.Message)
	}
}
