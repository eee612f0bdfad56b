package engine

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/abridge"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// While a step runs, the end of its output is posted beside the log, for whoever watches from another process.

// maxGlimpseFrame is what two streams can take in JSON, where a byte is at most six.
const maxGlimpseFrame = 2*6*wire.GlimpseSize + 1024

// glimpses posts those of one command or cell, one at a time.
type glimpses struct {
	db        *eventlog.DB
	run, call int64
	// policy has, among its variables, all those that are to be kept out.
	policy func() policy.Policy
	host   policy.Environ
	posted time.Time
}

func glimpseName(run, call int64) string { return fmt.Sprintf("%d-output-%d", run, call) }

// receive takes a guest's frame, and drops one that no honest guest would send, or not so soon.
func (g *glimpses) receive(frame []byte) {
	var glimpse wire.Glimpse
	if len(frame) > maxGlimpseFrame || time.Since(g.posted) < wire.GlimpseInterval/2 {
		return
	}
	if g.posted = time.Now(); json.Unmarshal(frame, &glimpse) == nil {
		g.post(glimpse)
	}
}

func (g *glimpses) post(glimpse wire.Glimpse) {
	p := g.policy()
	secrets, redactor := p.Redacted(g.host), p.Redactor(g.host)
	glimpse.Stdout = wire.Text(redactPart(string(glimpse.Stdout), glimpse.StdoutSize, secrets, redactor))
	glimpse.Stderr = wire.Text(redactPart(string(glimpse.Stderr), glimpse.StderrSize, secrets, redactor))
	encoded, _ := json.Marshal(glimpse) // it holds only strings and numbers
	g.posted = time.Now()
	_ = g.db.Post(glimpseName(g.run, g.call), encoded) // a full disk is no reason to fail the step
}

func (g *glimpses) withdraw() {
	if !g.posted.IsZero() {
		g.db.Unpost(glimpseName(g.run, g.call))
	}
}

// openAuthority matches the end of a text at which a URL's password may be half written.
var openAuthority = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`://[^/\s]*$`) })

// redactPart is abridge.Redact for the last bytes of a stream of that size, which goes on. Part of a secret
// would not be recognised, so it leaves out whatever could be one at either end.
func redactPart(text string, size int64, secrets []string, redactor *strings.Replacer) string {
	const slack, longestAuthority = 1 << 10, 4 << 10
	text = text[max(0, len(text)-wire.GlimpseSize):]
	whole := size < wire.GlimpseSize
	end, longest := len(text), 0
	from := max(0, end-longestAuthority)
	if at := openAuthority().FindStringIndex(text[from:]); at != nil {
		end = from + at[0] + len("://")
	}
	for _, secret := range secrets {
		longest = max(longest, len(secret))
		for at := max(0, len(text)-len(secret)+1); at < end; at++ {
			if strings.HasPrefix(secret, text[at:]) {
				end = at
			}
		}
	}
	// Nor may that cut go through a whole one.
	for slices.ContainsFunc(secrets, func(secret string) bool {
		from := max(0, end-len(secret)+1)
		at := strings.Index(text[from:min(len(text), end+len(secret)-1)], secret)
		if at >= 0 {
			end = from + at
		}
		return at >= 0
	}) {
	}
	if text = abridge.Redact(text[:end], redactor); whole {
		return text
	}
	text = text[min(len(text), longest+slack):]
	if at := strings.IndexByte(text[:min(len(text), longestAuthority)], '\n'); at >= 0 {
		text = text[at+1:]
	}
	return strings.ToValidUTF8(text, "\ufffd")
}

// glimpsesFor returns what posts the output of a call under its step.
func (s *Sandbox) glimpsesFor(call *activeCall) *glimpses {
	return &glimpses{db: s.engine.db, run: s.record.id, call: call.step, host: s.engine.Host.Env, policy: func() policy.Policy {
		return s.secrets.addedTo(s.box.policy)
	}}
}

// showOutput posts a plain run's, unless that may echo what was typed.
func (r *run) showOutput(job *Job, cmd Command) (stop func()) {
	g := &glimpses{db: r.engine.db, run: r.id, host: r.engine.Host.Env, policy: func() policy.Policy { return r.policy }}
	unwatch := job.recent.Watch(func(glimpse wire.Glimpse) {
		if cmd.Terminal != nil && job.fed.Load() > 0 {
			g.withdraw()
		} else {
			g.post(glimpse)
		}
	})
	return func() { unwatch(); g.withdraw() }
}

// Glimpse returns the end of a step's output so far, if it is running or its host was killed.
func (e *Engine) Glimpse(sandbox string, run, call int64) (g wire.Glimpse) {
	if e.openLog() == nil {
		_ = json.Unmarshal(e.db.Posted(sandbox, glimpseName(run, call)), &g) // there may be none
	}
	return g
}
