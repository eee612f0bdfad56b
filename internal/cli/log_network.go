package cli

import (
	"fmt"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
)

// describeNetwork returns "" unless the event is about the network.
func describeNetwork(event eventlog.Event) string {
	switch event.Type {
	case engine.EventConnected:
		return as(event, func(c engine.Connection) string {
			if c.Error != "" && c.Sent+c.Received == 0 {
				return fmt.Sprintf("run %d: could not reach %s: %s", c.Run, c.Target, c.Error)
			}
			return fmt.Sprintf("run %d: reached %s: sent %s, received %s", c.Run, c.Target, size(c.Sent), size(c.Received))
		})
	case engine.EventRefused:
		return as(event, func(c engine.Connection) string { return fmt.Sprintf("run %d: %s; %s", c.Run, c.Reason, c.Remedy) })
	case engine.EventUnlogged:
		return as(event, func(u engine.Unlogged) string {
			return fmt.Sprintf("run %d: too many to log: %s, and %s that sent %s and received %s",
				u.Run, plural(u.Denied, "more denial"), plural(u.Connected, "more connection"), size(u.Sent), size(u.Received))
		})
	case engine.EventPublished:
		return as(event, func(p engine.Published) string {
			return fmt.Sprintf("run %d: port %d is published at %s", p.Run, p.Port, p.Address)
		})
	case engine.EventRulesChanged:
		return as(event, func(c engine.RulesChanged) string {
			if len(c.Deny) > 0 {
				return fmt.Sprintf("run %d: its owner denied %s", c.Run, strings.Join(c.Deny, ", "))
			}
			return fmt.Sprintf("run %d: its owner allowed %s", c.Run, strings.Join(c.Allow, ", "))
		})
	}
	return ""
}
