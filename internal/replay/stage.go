package replay

import (
	"cmp"
	"context"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/timeline"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// stage is a sandbox that stands for one lasting sandbox, or for all the plain runs of one policy.
type stage struct {
	*engine.Sandbox
	policy policy.Policy
	// was and is are its workspace's path in the record and here, as JSON spells them. They differ if that folder is gone.
	was, is string
	// These lead from what the record names to what stands for it here.
	checkpoints map[string]string
	jobs        map[int64]int64
	// temporary is what /tmp had as it opened.
	temporary []string
}

// stageName is the same for steps that share a stage. It is empty for a step that needs none.
func (p *Plan) stageName(s *timeline.Step) string {
	o := p.origins[s.Run]
	if o == nil || o.Policy != nil && o.Policy.Bare != nil {
		return ""
	} else if s.Call != 0 {
		return actor(s)
	}
	widest := policy.Default()
	widest.Network = policy.NetPublic                // so that denials count
	encoded, _ := json.Marshal(policyFor(widest, o)) // it holds only strings and numbers
	return string(encoded)
}

// policyFor adds to what was asked for the files, limits and container of a recorded policy, and of its network only the denials.
func policyFor(p policy.Policy, o *origin) policy.Policy {
	p.Workspace, p.Container, p.Checkpoints.Auto = o.path(), policy.Container{}, true
	p.Checkpoints.KeepRuns, p.Checkpoints.KeepDays = 0, 0 // a later step may go back to any
	was := o.Policy
	if was == nil {
		return p
	}
	p.Container = was.Container
	for list, more := range map[*[]string][]string{
		&p.ReadOnly: was.ReadOnly, &p.ReadWrite: was.ReadWrite, &p.Hide: was.Hide, &p.Protect: was.Protect,
		&p.Unhide: was.Unhide, &p.Unprotect: was.Unprotect, &p.CopyHome: was.CopyHome,
	} {
		*list, p.Optional = slices.Concat(*list, more), slices.Concat(p.Optional, more)
	}
	// A fork keeps its devices, and what is written to one is written for good.
	asked := p.ReadWrite[:len(p.ReadWrite)-len(was.ReadWrite)]
	p.ReadWrite = slices.Concat(asked, slices.DeleteFunc(slices.Clone(was.ReadWrite), func(name string) bool { return isDevice(p.Workspace, name) }))
	if p.Network.Proxied() {
		p.Reach.Deny, p.Reach.DenyAddresses = slices.Concat(p.Reach.Deny, was.Reach.Deny), slices.Concat(p.Reach.DenyAddresses, was.Reach.DenyAddresses)
	}
	if p.NoLinks = was.NoLinks; was.Install == policy.InstallNone || was.Install == policy.InstallWheels && p.Install == policy.InstallAny {
		p.Install = was.Install
	}
	p.ShareHome, p.GPU, p.SearchDepth = p.ShareHome || was.ShareHome, p.GPU || was.GPU, max(p.SearchDepth, was.SearchDepth)
	c, before := &p.Checkpoints, was.Checkpoints
	c.Exclude, c.MaxFiles, c.MaxSize = slices.Concat(c.Exclude, before.Exclude), max(c.MaxFiles, before.MaxFiles), max(c.MaxSize, before.MaxSize)
	p.Limits.Memory, p.Limits.CPUs = cmp.Or(p.Limits.Memory, was.Limits.Memory), cmp.Or(p.Limits.CPUs, was.Limits.CPUs)
	if p.Limits.Pids == policy.DefaultPids {
		p.Limits.Pids = was.Limits.Pids
	}
	p.Limits.Timeout = cmp.Or(p.Limits.Timeout, o.Timeout, was.Limits.Timeout)
	return p
}

func isDevice(workspace, name string) bool {
	if !filepath.IsAbs(name) {
		name = filepath.Join(workspace, name)
	}
	resolved, _ := filepath.EvalSymlinks(name) // it may be a glob, or gone
	name = cmp.Or(resolved, filepath.Clean(name))
	return policy.Within("/dev", name) && !policy.Within("/dev/shm", name)
}

// open starts a stage with a checkpoint's files, or with none.
func (r *replayer) open(ctx context.Context, o *origin, from *checkpoint.Checkpoint, keep bool) (st *stage, err error) {
	st = &stage{policy: policyFor(r.Policy, o), checkpoints: map[string]string{}, jobs: map[int64]int64{}}
	p, options := st.policy, engine.OpenOptions{Scratch: true, Timeout: st.policy.Limits.Timeout, CallerPython: string(o.Python)}
	if from == nil { // a scratch sandbox is no fork, and could write to its grants
		p.Workspace, p.ReadWrite = ".", nil
		for _, name := range st.policy.ReadWrite {
			if !filepath.IsLocal(name) || strings.HasPrefix(name, "~") {
				p.ReadOnly = append(slices.Clip(p.ReadOnly), name)
			}
		}
	}
	switch {
	case keep:
		st.Sandbox, err = r.Keep(ctx, p, options.CallerPython, from)
	case from == nil:
		st.Sandbox, err = r.engine.Open(ctx, p, options)
	default:
		st.Sandbox, err = r.engine.OpenCopy(ctx, p, options, from)
	}
	if err != nil {
		return nil, err
	}
	st.was, st.is = inJSON(o.path()), inJSON(string(st.Describe().Workspace))
	st.temporary = st.listTemporary(ctx)
	return st, nil
}

func inJSON(text string) string {
	encoded, _ := json.Marshal(text) // strings always can be
	return string(encoded[1 : len(encoded)-1])
}

func do[In, Out any](ctx context.Context, st *stage, p wire.Primitive[In, Out], in In) (out Out, err error) {
	encoded, err := json.Marshal(in)
	if err == nil {
		encoded, err = st.Call(ctx, p.Name, encoded, engine.Streams{})
	}
	if err == nil {
		err = json.Unmarshal(encoded, &out)
	}
	return out, err
}

func (st *stage) listTemporary(ctx context.Context) (paths []string) {
	list, _ := do(ctx, st, wire.ListFiles, wire.ListParams{Path: "/tmp"}) // a policy may hide it
	for _, entry := range list.Entries {
		paths = append(paths, "/tmp/"+string(entry.Name))
	}
	return paths
}

// endRun takes away what the end of a run would: its processes, and its /tmp. What stays shows as a later divergence.
func (st *stage) endRun(ctx context.Context) {
	const sigkill = 9
	list, _ := do(ctx, st, wire.ListJobs, struct{}{})
	for _, job := range list.Jobs {
		if job.Running {
			_, _ = do(ctx, st, wire.SignalJob, wire.SignalJobParams{Job: job.Job, Signal: sigkill})
		}
	}
	for _, name := range st.listTemporary(ctx) {
		if !slices.Contains(st.temporary, name) && !policy.Within(string(st.Describe().Workspace), name) {
			_, _ = do(ctx, st, wire.RemoveFile, wire.RemoveParams{Path: wire.Text(name), Recursive: true})
		}
	}
}

// learn pairs what a result names with what the recorded one did.
func (st *stage) learn(recorded, replayed json.RawMessage) {
	var was, is struct {
		Job          int64
		Saved        string
		CheckpointID string `json:"checkpoint_id"`
		Check        struct {
			Saved        string
			CheckpointID string `json:"checkpoint_id"`
		}
	}
	_, _ = json.Unmarshal(recorded, &was), json.Unmarshal(replayed, &is) // an app's may have any shape, and what fits is read
	st.jobs[was.Job] = is.Job
	for _, pair := range [][2]string{{was.Saved, is.Saved}, {was.CheckpointID, is.CheckpointID}, {was.Check.Saved, is.Check.Saved}, {was.Check.CheckpointID, is.Check.CheckpointID}} {
		if pair[0] != "" && pair[1] != "" {
			st.checkpoints[pair[0]] = pair[1]
		}
	}
}
