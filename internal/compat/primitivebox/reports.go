package primitivebox

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/gateway/feed"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const api = "/api/v1"

type descriptor struct {
	Name, Description string
	SideEffect        string `json:"side_effect"`
}

func (p *pb) listPrimitives() *cobra.Command {
	return p.withSandbox(p.withJSON(p.remote("list", "List the primitives", 0, 0, func(c client, _ []string) error {
		var list struct{ Primitives []descriptor }
		raw, err := c.get(c.within("", "/primitives"), &list)
		rows := [][]string{{"NAME", "SIDE EFFECT", "DESCRIPTION"}}
		for _, d := range list.Primitives {
			rows = append(rows, []string{d.Name, d.SideEffect, d.Description})
		}
		return p.report(raw, rows, err)
	})))
}

// report prints a reply or, without --json, a table of it.
func (p *pb) report(raw json.RawMessage, rows [][]string, err error) error {
	if err != nil {
		return err
	} else if p.json {
		return p.PrintJSON(raw)
	}
	return p.Report(nil, rows)
}

func (p *pb) showPrimitive() *cobra.Command {
	return p.withSandbox(p.withJSON(p.remote("schema NAME", "Print a primitive's descriptor", 1, 1, func(c client, args []string) error {
		var list struct{ Primitives []json.RawMessage }
		if _, err := c.get(c.within("", "/primitives"), &list); err != nil {
			return err
		}
		for _, raw := range list.Primitives {
			if d := (descriptor{}); json.Unmarshal(raw, &d) == nil && d.Name == args[0] {
				return p.PrintJSON(raw)
			}
		}
		return fault.New(fault.NotFound, "there is no primitive %q", args[0]).WithHint("pb primitive list shows them")
	})))
}

func (p *pb) watch() *cobra.Command {
	var typ string
	cmd := p.remote("watch", "Print events as they happen", 0, 0, func(c client, _ []string) error {
		query := url.Values{"sandbox_id": {c.sandbox}, "type": {typ}}
		err := c.frames(http.MethodGet, api+"/events/stream?"+query.Encode(), nil, func(_ string, data json.RawMessage) error {
			var e feed.Event
			if err := json.Unmarshal(data, &e); err != nil {
				return err
			} else if p.json {
				return p.PrintJSONLine(data)
			}
			line := fmt.Sprintf("%s  %-11s  %-19s  %s  %s", e.Timestamp.Local().Format(time.TimeOnly), cmp.Or(e.SandboxID, "-"), e.Type, e.Method, e.Message)
			return printLine("%s", strings.TrimRight(line, " "))
		})
		return cmp.Or(err, error(fault.New(fault.Closed, "the gateway has ended the stream")))
	})
	cmd.Flags().StringVar(&typ, "type", "", "only events of this `type`, such as rpc.error")
	return p.withSandbox(p.withJSON(cmd))
}

func (p *pb) trace() *cobra.Command {
	var step string
	var limit int
	cmd := p.remote("inspect", "List the newest steps, or print one", 0, 0, func(c client, _ []string) error {
		if step != "" {
			raw, err := c.get(c.within(api, "/trace/"+url.PathEscape(step)), new(wire.TraceStep))
			if err != nil {
				return err
			}
			return p.PrintJSON(raw)
		}
		var list struct{ Events []wire.TraceStep }
		raw, err := c.get(c.within(api, fmt.Sprintf("/trace?limit=%d", limit)), &list)
		rows := [][]string{{"ID", "PRIMITIVE", "CHECKPOINT", "CHECK", "RECOVERY", "DURATION"}}
		for _, s := range list.Events {
			rows = append(rows, []string{
				s.ID, s.PrimitiveID, cmp.Or(s.CheckpointID, "-"), cmp.Or(s.StrategyOutcome, "-"), cmp.Or(s.RecoveryPath, "-"), fmt.Sprintf("%dms", s.DurationMS),
			})
		}
		return p.report(raw, rows, err)
	})
	cmd.Flags().StringVar(&step, "step", "", "print the step with this `id`")
	cmd.Flags().IntVar(&limit, "limit", 20, "list this `number` of steps")
	return p.withSandbox(p.withJSON(cmd))
}
