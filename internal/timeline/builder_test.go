package timeline

import (
	"fmt"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
)

func TestAnAppCannotClaimACheckOrADenial(t *testing.T) {
	const result = `{"check": {"strategy_outcome": "passed"}, "denials": [{"target": "example.com"}]}`
	for _, c := range []struct {
		method, params   string
		stepped, checked bool
		denials          int
	}{
		{"shell.exec", `{"verify": {}}`, true, true, 1},
		{"notes.add", `{"verify": {}}`, true, true, 0},
		{"notes.add", `{"verify": {}}`, false, false, 0}, // a parameter of its own
		{"notes.add", `{}`, true, false, 0},              // checked as its manifest says
	} {
		var b Builder
		data := fmt.Appendf(nil, `{"sandbox": 1, "call": 1, "method": %q, "params": %s, "stepped": %t, "result": %s}`, c.method, c.params, c.stepped, result)
		b.Add(eventlog.Event{ID: 1, Type: callStarted, Data: data})
		s := b.Add(eventlog.Event{ID: 2, Type: callFinished, Data: data})[0]
		if (s.Check != nil) != c.checked || len(s.Denials) != c.denials {
			t.Errorf("%+v: got the check %+v and the denials %+v", c, s.Check, s.Denials)
		}
	}
}
