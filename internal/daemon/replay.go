package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/cli"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/fleet"
	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/replay"
	"github.com/redoubt-sandbox/redoubt/internal/timeline"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// replayer is one invocation of redoubt replay.
type replayer struct {
	cli.Invocation
	options                        func() wire.Options
	sandbox, from, to, until, name string
	ignore, ignoreOutput, inputs   []string
	list, keepGoing, json          bool

	engine *engine.Engine
	fleet  *fleet.Fleet // once a named sandbox needs one
	left   string       // the id of the sandbox that --until leaves
}

func replayCommand(i cli.Invocation) *cobra.Command {
	r := &replayer{Invocation: i}
	cmd := &cobra.Command{
		Use: "replay",
		Long: `Run recorded commands, cells and file calls again, in a fork of the checkpoint
that they began from, and compare each step's exit status, output and files with
the record. Your workspace is not touched.

By default it takes the workspace's steps since the last change from outside.
The fork has the recorded policy's files and limits, and no network unless a
flag gives it one. The exit status is 1 if a step diverges. See docs/history.md.`,
		Example: `  redoubt replay
  redoubt replay --list
  redoubt replay --from 120 --to 164 --ignore-output 'in [0-9.]+s'
  redoubt replay --sandbox dev --until last --keep-going --name dev2`,
		Args: i.ArgCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := r.Config()
			if err != nil {
				return err
			}
			r.engine = engine.New(config)
			if err = r.run(cmd); r.fleet != nil {
				err = errors.Join(err, r.fleet.Close())
			}
			return errors.Join(err, r.engine.Close())
		},
	}
	set := cmd.Flags()
	set.SortFlags = false
	set.BoolVar(&r.list, "list", false, "list the steps with their numbers, and run nothing")
	set.StringVar(&r.sandbox, "sandbox", "", "take the steps of the sandbox with this `name`, id or number")
	set.StringVar(&r.from, "from", "", "begin with this `step`")
	set.StringVar(&r.to, "to", "", "end with this `step`")
	set.StringVar(&r.until, "until", "", "end with this `step`, or the last, and leave the fork running as a named sandbox")
	set.StringVar(&r.name, "name", "", "with --until: that sandbox's `name`")
	set.BoolVar(&r.keepGoing, "keep-going", false, "go on after a divergence, from the recorded files")
	set.StringArrayVar(&r.ignore, "ignore", nil, "do not compare the files at this `path` or glob")
	set.StringArrayVar(&r.ignoreOutput, "ignore-output", nil, "do not compare the output that this regular `expression` matches")
	set.StringArrayVar(&r.inputs, "input", nil, "give a step the input that the log lacks, as `STEP=FILE`")
	set.BoolVar(&r.json, "json", false, "print JSON")
	r.options = i.PolicyFlags(cmd)
	return cmd
}

func parseStep(flag, text string) (int64, error) {
	if text == "" || text == "last" && flag != "from" {
		return 0, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n <= 0 || n >= 1<<62 {
		return 0, fault.New(fault.Invalid, "--%s: %.40q is not a step's number", flag, text).WithHint("redoubt replay --list shows them")
	}
	return n, nil
}

// maxInput bounds each file of --input.
const maxInput = 256 << 20

func readInputs(pairs []string) (map[int64][]byte, error) {
	inputs := map[int64][]byte{}
	for _, pair := range pairs {
		number, name, _ := strings.Cut(pair, "=")
		step, err := parseStep("input", number)
		if err != nil || step == 0 || name == "" {
			return nil, fault.New(fault.Invalid, "--input: %.200q is not STEP=FILE", pair).WithHint("redoubt replay --list shows the steps' numbers")
		}
		file, err := os.Open(name)
		if err == nil {
			inputs[step], err = io.ReadAll(io.LimitReader(file, maxInput+1))
			_ = file.Close() // it was only read
		}
		if err != nil {
			return nil, fault.New(fault.Invalid, "--input: %w", err).WithHint("name a file with what step %d read", step)
		} else if len(inputs[step]) > maxInput {
			return nil, fault.New(fault.TooLarge, "--input: %s has more than %v", name, policy.Size(maxInput)).WithHint("leave it out, and the step's files are taken from the record")
		}
	}
	return inputs, nil
}

// read turns the flags into what to replay, and how.
func (r *replayer) read(cmd *cobra.Command) (span replay.Range, o replay.Options, err error) {
	flags, cwd := r.options(), r.engine.Host.Cwd
	switch {
	case r.to != "" && r.until != "":
		return span, o, fault.New(fault.Invalid, "--to and --until both name the last step").WithHint("use --until to keep the sandbox, and --to otherwise")
	case r.name != "" && r.until == "":
		return span, o, fault.New(fault.Invalid, "--name is for the sandbox that --until leaves").WithHint("add --until last")
	case options.Container(flags).Used():
		return span, o, fault.New(fault.Unsupported, "each step is replayed on the driver and the image that it ran on").WithHint("leave --driver and --image out")
	}
	if o.Policy, err = options.Policy(flags, r.ConfigDir(), cwd); err != nil {
		return span, o, err
	}
	if p := &o.Policy; flags.Net == nil || p.Network == policy.NetNone { // only --net asks for what a policy file or a profile opens
		p.Network, p.Reach = policy.NetNone, policy.Reach{Deny: p.Reach.Deny, DenyAddresses: p.Reach.DenyAddresses}
		flags.Deny = nil // it has them
		if err := options.ExtendNetwork(p, flags); err != nil {
			return span, o, err
		}
	}
	for _, text := range r.ignoreOutput {
		pattern, err := regexp.Compile(text)
		if o.IgnoreOutput = append(o.IgnoreOutput, pattern); err != nil {
			return span, o, fault.New(fault.Invalid, "--ignore-output: %w", err).WithHint("it takes a regular expression in Go's syntax")
		}
	}
	var failed [5]error
	o.Inputs, failed[4] = readInputs(r.inputs)
	span.From, failed[0] = parseStep("from", r.from)
	span.To, failed[1] = parseStep(map[bool]string{true: "to", false: "until"}[r.to != ""], r.to+r.until)
	span.Ignore, failed[2] = options.InWorkspace("--ignore", r.ignore, cwd, o.Policy.Workspace)
	if !cmd.Flags().Changed("sandbox") {
		span.Workspace, failed[3] = r.engine.Workspace(o.Policy)
	} else if span.Run, _ = strconv.ParseInt(r.sandbox, 10, 64); span.Run == 0 {
		span.Sandbox, failed[3] = r.find(cmd.Context())
	}
	if o.KeepGoing = r.keepGoing; r.until != "" {
		o.Keep = r.keep
	}
	return span, o, cmp.Or(failed[:]...)
}

func (r *replayer) openFleet(ctx context.Context) (err error) {
	if r.fleet == nil {
		r.fleet, err = fleet.Open(ctx, r.engine, fleet.Options{ConfigDir: r.ConfigDir(), Lazy: true})
	}
	return err
}

// find returns the id of the sandbox that was named. The log knows one that has been destroyed only by that.
func (r *replayer) find(ctx context.Context) (string, error) {
	if err := r.openFleet(ctx); err != nil {
		return "", err
	}
	record, err := r.fleet.Get(r.sandbox)
	if fault.Is(err, fault.NotFound) && r.sandbox != "" {
		if steps, _ := replay.List(ctx, r.engine, replay.Range{Sandbox: r.sandbox}); len(steps) > 0 {
			return r.sandbox, nil
		}
	}
	return record.ID, err
}

func (r *replayer) keep(ctx context.Context, p policy.Policy, python string, of *checkpoint.Checkpoint) (*engine.Sandbox, error) {
	if err := r.openFleet(ctx); err != nil {
		return nil, err
	}
	sandbox, err := r.fleet.CreateCopy(ctx, r.name, p, python, of)
	if err == nil {
		r.left = sandbox.Describe().ID
	}
	return sandbox, err
}

func (r *replayer) run(cmd *cobra.Command) error {
	ctx := cmd.Context()
	span, o, err := r.read(cmd)
	if err != nil {
		return err
	} else if r.list {
		return r.showSteps(ctx, span)
	}
	plan, err := replay.NewPlan(ctx, r.engine, span)
	if err != nil {
		return err
	}
	if !r.json {
		for _, note := range plan.Notes {
			r.Say("%s", note)
		}
		r.Say("replaying from step %d to step %d", plan.Steps[0].ID, plan.Steps[len(plan.Steps)-1].ID)
		o.Report = func(result *replay.Result) { _ = r.PrintText(describeResult(result)) } // the exit status still tells
	}
	results, err := plan.Run(ctx, o)
	if err != nil && r.left != "" {
		_, destroyErr := r.fleet.Destroy(context.WithoutCancel(ctx), r.left, false)
		return errors.Join(err, destroyErr)
	} else if err != nil {
		return err
	}
	return r.conclude(plan, results)
}

func (r *replayer) conclude(plan *replay.Plan, results []*replay.Result) error {
	counts, first := map[string]int{}, int64(0)
	for _, result := range results {
		if counts[result.Outcome]++; result.Outcome == replay.Diverged && first == 0 {
			first = result.Step
			r.Exit(1)
		}
	}
	var err error
	if r.json {
		err = r.PrintJSON(struct {
			Steps    []*replay.Result `json:"steps"`
			Notes    []string         `json:"notes,omitempty"`
			Diverged int64            `json:"diverged_at,omitempty"`
			Sandbox  string           `json:"sandbox,omitempty"`
		}{results, plan.Notes, first, r.left})
	} else {
		verdict := "no divergence"
		if first != 0 {
			verdict = fmt.Sprint("the first divergence is at step ", first)
		}
		r.Say("%s: %d the same, %d diverged, %d not replayed, %d not reached",
			verdict, counts[replay.Same], counts[replay.Diverged], counts[replay.NotReplayed], len(plan.Steps)-len(results))
		if name := cmp.Or(r.name, r.left); r.left != "" {
			r.Say("sandbox %s is left as the replay ended: redoubt sandbox exec, python or destroy %[1]s", name)
		} else if r.until != "" {
			r.Say("no sandbox is left, as the replay ended before that step's began; --keep-going goes on")
		}
	}
	if err == nil && counts[replay.NotReplayed] == len(results) {
		err = fault.New(fault.Unsupported, "no step could be replayed").WithHint("each says why; docs/history.md lists what cannot be")
	}
	return err
}

// firstLine returns as much of a title as fits on one.
func firstLine(title string) string {
	const width = 100
	line, rest, _ := strings.Cut(strings.TrimSpace(title), "\n")
	if runes := []rune(line); len(runes) > width || rest != "" {
		line = string(runes[:min(len(runes), width)]) + " …"
	}
	return printable.Line(line)
}

func describeResult(result *replay.Result) string {
	var text strings.Builder
	fmt.Fprintf(&text, "step %d  %-12s  %s\n", result.Step, strings.ReplaceAll(result.Outcome, "_", " "), firstLine(result.Title))
	if len(result.Differs) > 0 {
		fmt.Fprintf(&text, "  it differs in: %s\n", strings.Join(result.Differs, ", "))
	}
	for _, note := range result.Notes {
		fmt.Fprintf(&text, "  %s\n", printable.Line(note))
	}
	return text.String() + result.Diff
}

func (r *replayer) showSteps(ctx context.Context, span replay.Range) error {
	steps, err := replay.List(ctx, r.engine, span)
	if err != nil {
		return err
	}
	if r.json {
		return r.PrintJSON(map[string]any{"steps": append([]*timeline.Step{}, steps...)})
	} else if len(steps) == 0 {
		r.Say("there are no steps")
	}
	var text strings.Builder
	for _, s := range steps {
		fmt.Fprintf(&text, "step %d  %s  %-7s  %s\n", s.ID, s.Time.Local().Format(time.DateTime), s.Status, firstLine(s.Title))
	}
	return r.PrintText(text.String())
}
