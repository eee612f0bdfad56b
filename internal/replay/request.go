package replay

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/timeline"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// request is a step as a call to make.
type request struct {
	method string
	params map[string]json.RawMessage
	input  []byte
}

func (q *request) set(name string, value any) {
	q.params[name], _ = json.Marshal(value) // it is a plain value, or a list of those
}

// lacking words why the log has not the whole of something.
func lacking(what, missing string) string {
	return map[string]string{
		timeline.TooLarge: fmt.Sprintf("its %s had more than the %v that are kept", what, policy.Size(eventlog.MaxAttachment)),
		timeline.Secret:   "its " + what + " held a secret, which the log leaves out",
		timeline.NotKept:  "its " + what + " was not kept",
		timeline.Expired:  "its " + what + " is no longer kept",
	}[missing]
}

// obstacle says why a step cannot be done again on any stage, if it cannot.
func (r *replayer) obstacle(s *timeline.Step) string {
	var ended struct {
		wire.ExecResult
		Interrupted bool `json:"interrupted"`
	}
	_ = json.Unmarshal(s.Result, &ended) // an app's may have any shape, and what fits is read
	signalled := slices.Contains([]syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}, syscall.Signal(ended.Signal))
	switch o := r.origins[s.Run]; {
	case o == nil || o.Policy == nil && s.Call != 0:
		return "the log does not say how its sandbox was set up"
	case r.stageName(s) == "":
		return "it ran under another tool's policy"
	case s.Status == timeline.Running:
		return "it has not ended"
	case s.Status == timeline.Lost || s.Error != nil && (s.Error.Code == fault.Cancelled || s.Error.Code == fault.Closed):
		return "it was cut off"
	case ended.Interrupted || signalled && !ended.TimedOut && s.Kind == timeline.Command:
		return "it was interrupted"
	case ended.StdinRead > 0 && s.Call == 0 && o.Terminal != nil:
		return "it was typed into, and that is not kept"
	case ended.StdinRead > 0 && s.Call == 0 && r.Inputs[s.ID] == nil:
		return fmt.Sprintf("it read its standard input, which is not kept; --input %d=FILE gives it", s.ID)
	}
	switch s.Method {
	case wire.Control.Name, wire.InterruptSession.Name:
		return "it acted on a call that was running"
	case wire.ForkSandbox.Name, wire.MergeFork.Name:
		return "a fork has a history of its own"
	case wire.AllowHosts.Name, wire.DenyHosts.Name, wire.PublishPort.Name:
		return "a replay's network is only what its flags say"
	case wire.Install.Name:
		if r.Policy.Network == policy.NetNone {
			return "it installs packages, and the network is off"
		}
	}
	return ""
}

// prepare returns the call that stands for a step on a stage, or else says why there is none.
func (r *replayer) prepare(s *timeline.Step, st *stage) (q request, obstacle string, err error) {
	params, missing := s.Whole(r.db, s.WholeParams, s.Params)
	if missing != "" {
		return q, lacking("command, code or content", missing), nil
	}
	if q.input = r.Inputs[s.ID]; q.input == nil {
		if q.input, missing = s.Whole(r.db, s.Input, nil); missing != "" {
			return q, fmt.Sprintf("%s; --input %d=FILE gives it", lacking("input", missing), s.ID), nil
		}
	}
	q.method = s.Method
	if _ = json.Unmarshal(bytes.ReplaceAll(params, []byte(st.was), []byte(st.is)), &q.params); q.params == nil { // a call may have none
		q.params = map[string]json.RawMessage{}
	}
	switch {
	case s.Method == timeline.MethodRun:
		if q.method = wire.RunCommand.Name; q.input != nil {
			q.set("stdin", true)
		}
		var argv wire.Texts
		if o := r.origins[s.Run]; o.Joined && o.Terminal == nil && s.Error == nil && json.Unmarshal(q.params["argv"], &argv) == nil {
			q.set("argv", append(wire.Texts{"/bin/sh", "-c", `exec "$@" 2>&1`, "sh"}, argv...))
		}
	case s.Method == wire.SaveState.Name:
		delete(q.params, "durable") // or it would outlast the replay
	case s.Target != "":
		obstacle, err = r.aim(s, st, &q)
	case s.Kind == timeline.Restore:
		obstacle = "it failed, and a checkpoint's name could mean another here"
	case strings.HasPrefix(s.Method, "shell.") && q.params["job"] != nil:
		var job int64
		if _ = json.Unmarshal(q.params["job"], &job); st.jobs[job] == 0 { // it was decoded when it was made
			obstacle = fmt.Sprintf("job %d was not started by a step that is replayed", job)
		}
		q.set("job", st.jobs[job])
	}
	return q, cmp.Or(obstacle, r.supplyEnv(st, &q)), err
}

// aim points a restore at what stands for its checkpoint. One from before the range has only its files.
func (r *replayer) aim(s *timeline.Step, st *stage, q *request) (obstacle string, err error) {
	if st.checkpoints[s.Target] == "" {
		target := r.engine.Recorded(s.Workspace, s.Target)
		if target == nil {
			return "checkpoint " + s.Target + " is not from a step that is replayed, and has been dropped", nil
		}
		imported, err := st.Import(target)
		if err != nil {
			return "", err
		}
		if st.checkpoints[s.Target] = imported.ID; target.Beside != nil && len(target.Beside.Sessions) > 0 {
			r.last().note("checkpoint %s is from before the replay, so its variables do not come back", s.Target)
		}
	}
	if s.Tool == "" {
		q.set("checkpoint_id", st.checkpoints[s.Target])
		return "", nil
	}
	arguments := map[string]any{}
	err = json.Unmarshal(timeline.ToolArguments(q.params["arguments"]), &arguments)
	arguments["checkpoint"] = st.checkpoints[s.Target]
	q.set("arguments", arguments)
	return "", err
}

// supplyEnv gives a command's own variables, of which the log has only the names, the values that the user passed.
func (r *replayer) supplyEnv(st *stage, q *request) (obstacle string) {
	var env map[string]wire.Text
	if json.Unmarshal(q.params["env"], &env) != nil || len(env) == 0 {
		return ""
	}
	var unknown []string
	passed := st.policy.Environment(r.engine.Host.Env, nil)
	for name := range env {
		if value, ok := passed[name]; ok && slices.ContainsFunc(st.policy.Env, func(entry string) bool { return entry == name || strings.HasPrefix(entry, name+"=") }) {
			env[name] = wire.Text(value)
		} else {
			unknown = append(unknown, name)
		}
	}
	if q.set("env", env); len(unknown) == 0 {
		return ""
	}
	slices.Sort(unknown)
	return "it set " + some(unknown) + ", and the log keeps no variable's value; --env gives one"
}
