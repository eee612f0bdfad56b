package gateway

import (
	"cmp"
	"net/http"
	"reflect"
	"slices"

	"github.com/redoubt-sandbox/redoubt/internal/gateway/feed"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const defaultPage = 100

type stepPage struct {
	Events []wire.TraceStep `json:"events"`
	Next   int64            `json:"next,omitempty" jsonschema:"Set if there are more: pass it as before."`
}

func eventRoutes() []route {
	steps := []parameter{{"sandbox_id", "string", "Only this sandbox's, by its id or name."}, {"method", "string", "Only those of this primitive."}}
	events := slices.Concat(steps, []parameter{{"type", "string", "Only those of this type."}})
	paging := []parameter{{"limit", "integer", "The most on a page: 100 by default, and never over 1000."}, {"before", "integer", "The last page's next."}}
	resuming := []parameter{{"after", "integer", "Start after the frame with this id, as the header Last-Event-ID does. By default only what is new is sent."}}
	trace := func(rest string) []string { return []string{api + "/trace" + rest, apiSandbox + "/trace" + rest} }
	return []route{
		{
			method: http.MethodGet, paths: []string{api + "/events"}, name: "listEvents", about: "List events, newest first.", access: anyToken,
			query: slices.Concat(events, paging), reply: reflect.TypeFor[feed.Page](), handle: (*gateway).listEvents,
		},
		{
			method: http.MethodGet, paths: []string{api + "/events/stream"}, name: "streamEvents", about: "Follow events, each in a frame named after its type.",
			access: anyToken, query: slices.Concat(events, resuming), gives: mediaEvents, endless: true, handle: (*gateway).streamEvents,
		},
		{
			method: http.MethodGet, paths: trace(""), name: "listSteps", about: "List the steps of calls, newest first.", access: anyToken,
			query: slices.Concat(steps, paging), reply: reflect.TypeFor[stepPage](), handle: (*gateway).listSteps,
		},
		{
			method: http.MethodGet, paths: trace("/{step}"), name: "getStep", about: "Describe one step.", access: anyToken,
			reply: reflect.TypeFor[wire.TraceStep](), handle: (*gateway).getStep,
		},
		{
			method: http.MethodGet, paths: trace("/stream"), name: "streamSteps", about: "Follow steps, each in a frame named trace.step.",
			access: anyToken, query: slices.Concat(steps, resuming), gives: mediaEvents, endless: true, handle: (*gateway).streamSteps,
		},
	}
}

// filter reads which events a request is for, among those that its caller may see. Typ overrides the query's.
func (g *gateway) filter(r *http.Request, typ string) (f feed.Filter, err error) {
	who, query := caller(r), r.URL.Query()
	f = feed.Filter{Sandbox: cmp.Or(r.PathValue("id"), query.Get("sandbox_id"), who.Sandbox), Method: query.Get("method"), Type: cmp.Or(typ, query.Get("type"))}
	if f.Sandbox, err = who.resolve(g, f.Sandbox); err != nil || f.Sandbox == "" || who.Sandbox != "" {
		return f, err
	}
	record, unknown := g.fleet.Get(f.Sandbox)
	if unknown == nil {
		f.Sandbox = record.ID
	} else if r.PathValue("id") != "" {
		// The events of one that was destroyed are still there.
		if past, err := feed.List(r.Context(), g.db, feed.Filter{Sandbox: f.Sandbox}, 0, 1); err != nil || len(past.Events) == 0 {
			return f, cmp.Or(err, unknown)
		}
	}
	return f, nil
}

func (g *gateway) page(r *http.Request, typ string) (feed.Page, error) {
	f, err := g.filter(r, typ)
	limit, badLimit := queryNumber(r, "limit", 0)
	before, badBefore := queryNumber(r, "before", 0)
	if err := cmp.Or(err, badLimit, badBefore); err != nil {
		return feed.Page{}, err
	}
	return feed.List(r.Context(), g.db, f, before, int(min(cmp.Or(limit, defaultPage), feed.MaxPage)))
}

func (g *gateway) listEvents(w http.ResponseWriter, r *http.Request) error {
	page, err := g.page(r, "")
	if err != nil {
		return err
	}
	return writeJSON(w, page)
}

func (g *gateway) streamEvents(w http.ResponseWriter, r *http.Request) error {
	f, err := g.filter(r, "")
	if err != nil {
		return err
	}
	return g.follow(w, r, f, func(e feed.Event) any { return e })
}

func (g *gateway) listSteps(w http.ResponseWriter, r *http.Request) error {
	page, err := g.page(r, feed.TypeStep)
	if err != nil {
		return err
	}
	steps := stepPage{[]wire.TraceStep{}, page.Next}
	for _, e := range page.Events {
		steps.Events = append(steps.Events, e.Data.(wire.TraceStep))
	}
	return writeJSON(w, steps)
}

func (g *gateway) getStep(w http.ResponseWriter, r *http.Request) error {
	f, err := g.filter(r, feed.TypeStep)
	if err != nil {
		return err
	}
	step, err := feed.Step(r.Context(), g.db, f.Sandbox, r.PathValue("step"))
	if err != nil {
		return err
	}
	return writeJSON(w, step)
}

func (g *gateway) streamSteps(w http.ResponseWriter, r *http.Request) error {
	f, err := g.filter(r, feed.TypeStep)
	if err != nil {
		return err
	}
	return g.follow(w, r, f, func(e feed.Event) any { return e.Data })
}
