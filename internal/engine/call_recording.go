package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/abridge"
	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/timeline"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// An event has a step's parameters and result abridged. Where that cuts something, the whole is attached,
// still without secrets, and so is a call's input. Nothing is attached for work that has no checkpoints.

// scribe writes down one call or run.
type scribe struct {
	db       *eventlog.DB
	redactor *strings.Replacer
	attaches bool
}

// attaches is false for a replay's copy too, unless that is kept: it would only push out the record that it replays.
func (s *Sandbox) attaches() bool {
	return s.box.policy.Checkpoints.Auto && (s.options.copyOf == nil || s.kept != nil)
}

// params returns what an event holds of some.
func (s scribe) params(encoded json.RawMessage) (json.RawMessage, timeline.Kept) {
	abridged, kept, secret := s.take(encoded, abridge.MaxArgument)
	if secret && kept.Missing == "" {
		kept.Missing = timeline.Secret
	}
	return abridged, kept
}

// result is params for a result. Only output is worth attaching.
func (s scribe) result(method string, encoded json.RawMessage) (json.RawMessage, timeline.Kept) {
	s.attaches = s.attaches && slices.Contains([]string{
		wire.RunCommand.Name, wire.WaitJob.Name, wire.RunCell.Name, wire.CallTool.Name,
		wire.VerifyCommand.Name, wire.VerifyTests.Name, wire.RunTests.Name, wire.RunRepoTests.Name,
	}, method)
	abridged, kept, _ := s.take(encoded, abridge.MaxOutput)
	return abridged, kept
}

func (s scribe) take(encoded json.RawMessage, limit int) (_ json.RawMessage, _ timeline.Kept, secret bool) {
	abridged, altered := abridge.JSON(encoded, limit, s.redactor)
	switch {
	case !altered:
		return abridged, timeline.Kept{}, false
	case len(encoded) > eventlog.MaxAttachment:
		return abridged, timeline.Kept{Missing: timeline.TooLarge}, false
	case !s.attaches && len(encoded) > abridge.MaxOutput:
		return abridged, timeline.Kept{Missing: timeline.NotKept}, false
	}
	whole, secret := abridge.RedactJSON(encoded, s.redactor)
	if bytes.Equal(whole, abridged) {
		return abridged, timeline.Kept{}, secret
	}
	return abridged, s.attach(whole), secret
}

func (s scribe) attach(data []byte) timeline.Kept {
	if len(data) > eventlog.MaxAttachment {
		return timeline.Kept{Missing: timeline.TooLarge}
	} else if s.attaches {
		if name, err := s.db.Attach(data); err == nil { // a full disk is no reason to fail the call
			return timeline.Kept{Attachment: name}
		}
	}
	return timeline.Kept{Missing: timeline.NotKept}
}

// input returns streams that copy their input, and what attaches that once the call is over.
// An input may be in any format, so one that has a secret cannot be kept without it.
func (s scribe) input(method string, streams Streams) (Streams, func(keep bool) timeline.Kept) {
	var data []byte
	var size int
	if next := streams.Input; next != nil {
		streams.Input = func(ctx context.Context) ([]byte, error) {
			piece, err := next(ctx)
			if size += len(piece); size > eventlog.MaxAttachment || !s.attaches {
				data = nil
			} else {
				data = append(data, piece...)
			}
			return piece, err
		}
	}
	return streams, func(keep bool) timeline.Kept {
		switch text := string(data); {
		case size == 0:
			return timeline.Kept{}
		case size > eventlog.MaxAttachment:
			return timeline.Kept{Missing: timeline.TooLarge}
		case !keep:
			return timeline.Kept{Missing: timeline.NotKept}
		case abridge.Redact(text, s.redactor) != text:
			return timeline.Kept{Missing: timeline.Secret}
		// A small file is worth no attachment, and fs.write's is in its event too. Other input should expire.
		case s.attaches && size <= abridge.MaxOutput && (method == wire.Upload.Name || method == wire.Attempt.Name):
			return timeline.Kept{Data: data}
		}
		return s.attach(data)
	}
}

// AsLogged returns a result as the log would have it: without secrets and, unless whole is set, abridged.
func (s *Sandbox) AsLogged(result json.RawMessage, whole bool) json.RawMessage {
	if whole {
		result, _ = abridge.RedactJSON(result, s.redactor())
	} else {
		result, _ = abridge.JSON(result, abridge.MaxOutput, s.redactor())
	}
	return result
}

// transcript is a run's output, cut as a call's is.
type transcript map[wire.Kind]*capture.Buffer

func newTranscript() transcript {
	return transcript{wire.Stdout: capture.New(wire.DefaultOutput), wire.Stderr: capture.New(wire.DefaultOutput)}
}

// transcribe gives a run's result its output, unless that may echo what was typed.
func (r *run) transcribe(result *RunResult, cmd Command, t transcript) {
	if t == nil || cmd.Terminal != nil && result.StdinRead > 0 {
		result.Whole.Missing = timeline.NotKept
		return
	}
	out, errs := t[wire.Stdout], t[wire.Stderr]
	encoded, _ := json.Marshal(wire.Outcome{ExitCode: result.ExitCode, Signal: result.Signal, Report: wire.Report{ // it holds only strings and numbers
		Stdout: wire.Text(out.String()), Stderr: wire.Text(errs.String()), StdoutSize: out.Size(), StderrSize: errs.Size(),
		Truncated: out.Truncated() || errs.Truncated(), TimedOut: result.TimedOut, DurationMS: float64(result.Duration.Microseconds()) / 1000,
	}})
	result.Result, result.Whole = scribe{r.engine.db, r.redactor, true}.result(wire.RunCommand.Name, encoded)
}

// setUp notes what a replay needs of a run's command.
func (r *run) setUp(cmd Command) {
	r.setup.Terminal, r.setup.Joined, r.setup.Check = cmd.Terminal, cmd.Stderr == nil, wire.Text(abridge.Text(cmd.check, abridge.MaxArgument, r.redactor))
	if string(r.setup.Check) != cmd.check {
		r.setup.Whole.Missing = timeline.Secret
	} else if !slices.Equal(r.Argv, cmd.Argv) {
		encoded, _ := json.Marshal(wire.Command{Argv: cmd.Argv, Cwd: wire.Text(r.View().Dir), Terminal: cmd.Terminal}) // it holds only strings and numbers
		_, r.setup.Whole = scribe{r.engine.db, r.redactor, !cmd.NoCheckpoint}.params(encoded)
	}
}

// describeSetup adds to that what runs and lasting sandboxes share.
func (r *run) describeSetup() Setup {
	setup := r.setup
	setup.Policy, setup.Scratch = &r.policy, r.engine.Host.Scratch && !r.forked()
	if r.forked() {
		setup.Path = wire.Text(r.View().Workspace)
	}
	return setup
}

// maxCallSecrets bounds the variables of earlier calls that are kept out of the log.
const maxCallSecrets = 256

// secrets knows what to keep out of the log.
type secrets struct {
	mu       sync.Mutex
	given    []string // NAME=VALUE, of the latest calls that had variables of their own
	redactor *strings.Replacer
	// changed is told of each new given.
	changed func(given []string)
}

// with adds a call's variables for good, as a job or a file may show them much later.
func (s *secrets) with(env map[string]wire.Text, p policy.Policy, host policy.Environ) *strings.Replacer {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, value := range env {
		if pair := name + "=" + string(value); !slices.Contains(s.given, pair) {
			s.given, s.redactor = append(s.given, pair), nil
		}
	}
	if s.redactor == nil {
		p.Env = slices.Concat(p.Env, s.given)
		s.given, s.redactor = s.given[max(0, len(s.given)-maxCallSecrets):], p.Redactor(host)
		if len(env) > 0 {
			s.changed(slices.Clone(s.given))
		}
	}
	return s.redactor
}

// addedTo returns the policy with those variables among its own.
func (s *secrets) addedTo(p policy.Policy) policy.Policy {
	s.mu.Lock()
	defer s.mu.Unlock()
	p.Env = slices.Concat(p.Env, s.given)
	return p
}

func (s *Sandbox) redactor() *strings.Replacer {
	return s.secrets.with(nil, s.box.policy, s.engine.Host.Env)
}
