package redoubt

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// NoTimeout lifts a default timeout.
const NoTimeout time.Duration = -1

// Options describes a sandbox. The fields mirror the flags of `redoubt run`, and
// the zero value gives a scratch workspace under the default policy.
type Options struct {
	// Workspace is the folder to work in. If it is empty, there is a scratch one, which Close removes.
	Workspace string
	// Policy names a policy file, which the other options add to.
	Policy string
	// Profile is "aider", "claude" or "codex": what that agent needs.
	Profile string

	// Driver is "local", the default, "docker" or "kubernetes". The next five are for those two.
	Driver    string
	Image     string
	Workdir   string   // a folder of the image, in place of Workspace
	Runtime   string   // one of Docker's, or a RuntimeClass
	Namespace string   // a pod's
	Accept    []string // the downgrades that are better than a refusal

	ReadOnly, ReadWrite []string // further paths to grant
	Hide, Protect       []string // paths to make unreadable, or unwritable
	Unhide, Unprotect   []string // defaults to lift
	ShareHome           bool     // show the real home, read-only, with its secrets hidden
	CopyHome            []string // paths to seed the private home with
	Exclude             []string // patterns that checkpoints leave out
	Env                 []string // each NAME, to pass it on, or NAME=VALUE

	// NoAutoCheckpoint makes no checkpoint before each call that can write.
	NoAutoCheckpoint bool

	// Net is "none", "allow", "public" or "host". The default is "none", or "allow" beside Allow or Secrets.
	Net         string
	Allow, Deny []string // as for [Sandbox.Allow] and [Sandbox.Deny]
	Publish     []string // each [HOSTPORT:]PORT; [Sandbox.Publish] tells the address
	HostPorts   []int    // ports of the host's loopback to reach from the sandbox's
	Secrets     []string // each NAME@HOST: a variable to use with that host, and never to read

	// Timeout is the default for commands and cells: two minutes if it is zero.
	Timeout time.Duration
	Memory  int64 // bytes
	CPUs    float64
	Pids    int
	GPU     bool

	// Python is the interpreter: by default the workspace's virtual environment's, or else python3.
	Python string
	// Install says what [Sandbox.Install] accepts: "none", "wheels", the default, or "any".
	Install string

	// Binary is the redoubt program: by default $REDOUBT_BINARY, or else the one on PATH.
	Binary string
	// OnNotice may be called from several goroutines at once. If it is nil, alarms go to the standard logger.
	OnNotice func(Notice)
}

// Notice is something that the user should know.
type Notice struct {
	// Level is "info", or "alarm" if the sandbox has left something that could make the host run code.
	Level   string `json:"level"`
	Message string `json:"message"`
}

func logAlarm(n Notice) {
	if n.Level == wire.NoteAlarm {
		log.Print("redoubt: ", printable.Text(n.Message))
	}
}

func (o *Options) params() wire.OpenParams {
	return wire.OpenParams{Protocol: wire.ProtocolVersion, Python: wire.Text(o.Python), Options: wire.Options{
		Workspace: wire.Text(o.Workspace), ReadOnly: o.ReadOnly, ReadWrite: o.ReadWrite, Hide: o.Hide, Protect: o.Protect,
		Unhide: o.Unhide, Unprotect: o.Unprotect, CopyHome: o.CopyHome, Exclude: o.Exclude, Env: o.Env, Install: o.Install,
		Profile: o.Profile, Allow: o.Allow, Deny: o.Deny, Publish: o.Publish, HostPort: convert(o.HostPorts, strconv.Itoa), Secret: o.Secrets,
		Driver: o.Driver, Image: o.Image, Workdir: o.Workdir, Runtime: o.Runtime, Namespace: o.Namespace, Accept: o.Accept,
		Policy:    ifSet(o.Policy, wire.Text(o.Policy)),
		ShareHome: ifSet(o.ShareHome, true),
		GPU:       ifSet(o.GPU, true),
		Net:       ifSet(o.Net, o.Net),
		Timeout:   ifSet(o.Timeout, max(o.Timeout, 0).String()),
		Memory:    ifSet(o.Memory, strconv.FormatInt(o.Memory, 10)),
		CPUs:      ifSet(o.CPUs, strconv.FormatFloat(o.CPUs, 'f', -1, 64)),
		Pids:      ifSet(o.Pids, strconv.Itoa(o.Pids)),

		AutoCheckpoint: ifSet(o.NoAutoCheckpoint, false),
	}}
}

// ifSet leaves out an option that is zero, so that a default or the policy file decides.
func ifSet[Option comparable, T any](option Option, value T) *T {
	if option == *new(Option) {
		return nil
	}
	return &value
}

// seconds is a timeout as the protocol has it: left out for the default, and 0 for none.
func seconds(timeout time.Duration) *float64 { return ifSet(timeout, max(timeout, 0).Seconds()) }

// Sandbox is one confined set of processes, with one workspace and one policy.
type Sandbox struct {
	client    *client
	id        string
	described atomic.Pointer[description]
	onNotice  func(Notice) // or nil, for the client's
	close     func() error
	closed    atomic.Bool
	origin    *Origin
	last      atomic.Pointer[Checkpoint]
}

type description struct {
	Info
	writable []string // this machine's folders
}

// Info describes an open sandbox.
type Info struct {
	ID        string
	Workspace string // the same path inside and out
	Scratch   bool   // the workspace goes when the sandbox does
	Python    string // its interpreter, if it has one
	// Enforced says which protections are in force, as `redoubt policy --json` does.
	Enforced json.RawMessage
	// Name is that of a gateway's sandbox, if it has one.
	Name string
}

// Open starts a sandbox, which the caller must Close. The context bounds only the start.
func Open(ctx context.Context, o Options) (*Sandbox, error) {
	sb, err := open(ctx, o, o.Driver != "" && o.Driver != "local")
	if errors.Is(err, Code(wire.NeedsContainers)) { // the policy file names the driver
		return open(ctx, o, true)
	}
	return sb, err
}

func open(ctx context.Context, o Options, containers bool) (*Sandbox, error) {
	b, err := startBridge(o.Binary, containers)
	if err != nil {
		return nil, err
	}
	c := newClient(b, o.OnNotice)
	c.sandboxes.Add(1)
	var opened wire.Opened
	if err := c.do(ctx, call{Method: wire.OpenSandbox.Name, Params: o.params()}, &opened); err != nil {
		_ = c.letGo()
		return nil, err
	}
	return newSandbox(c, opened, "", nil), nil
}

// newSandbox takes over one of the client's count of sandboxes.
func newSandbox(c *client, opened wire.Opened, name string, onNotice func(Notice)) *Sandbox {
	sb := &Sandbox{client: c, id: opened.ID, onNotice: onNotice}
	sb.describe(opened, name)
	sb.close = sync.OnceValue(func() (err error) {
		var closed wire.Closed
		if name == "" {
			err = sb.do(context.Background(), call{Method: wire.CloseSandbox.Name}, &closed)
		}
		if sb.closed.Store(true); closed.Checkpoint != nil {
			sb.last.Store(new(newCheckpoint(*closed.Checkpoint)))
		}
		// A gateway that cannot be reached ends the sandbox by itself.
		if exit := c.letGo(); err == nil || errors.Is(err, ErrClosed) || errors.Is(err, ErrUnreachable) {
			return exit
		}
		return err
	})
	return sb
}

func (sb *Sandbox) describe(opened wire.Opened, name string) {
	d := &description{Info: Info{
		ID: sb.id, Name: name, Workspace: string(opened.Workspace), Scratch: opened.Scratch, Python: string(opened.Python), Enforced: opened.Enforced,
	}}
	for _, folder := range append([]string{d.Workspace}, opened.Writable...) {
		if sb.client.isLocal() && filepath.IsAbs(folder) {
			folder = realPath(folder)
			d.writable = append(d.writable, folder)
			writable.Store(folder, nil)
		}
	}
	sb.described.Store(d)
}

// Info describes the sandbox. Of one that was found stopped, it has only ID and Name until that is resumed.
func (sb *Sandbox) Info() Info { return sb.described.Load().Info }

// Close ends the sandbox, with its processes and any calls in progress. It can be called again.
// Of one that has a name, or came from [Client.Get], it only lets go.
func (sb *Sandbox) Close() error { return sb.close() }

// Call calls any primitive, an app's too, with no input. params and result are as
// for [json.Marshal] and [json.Unmarshal], spelled as in docs/protocol.md. Either may be nil.
func (sb *Sandbox) Call(ctx context.Context, method string, params, result any) error {
	return callAny(ctx, sb.do, method, params, result)
}

func callAny(ctx context.Context, do func(context.Context, call, any) error, method string, params, result any) error {
	encoded, err := json.Marshal(params)
	if err != nil {
		return failure(ErrInvalid, "%s cannot take these parameters: %w", method, err)
	}
	var out json.RawMessage
	if err := do(ctx, call{Method: method, Params: json.RawMessage(encoded), input: orEmpty(nil)}, &out); err != nil || result == nil {
		return err
	}
	if err := json.Unmarshal(out, result); err != nil {
		return failure(ErrInvalid, "cannot read the result of %s: %w", method, err)
	}
	return nil
}

func (sb *Sandbox) do(ctx context.Context, req call, result any) error {
	if sb.closed.Load() {
		return failure(ErrClosed, "the sandbox is closed")
	}
	req.Sandbox, req.onNotice = sb.id, sb.onNotice
	return sb.client.do(ctx, req, result)
}

// convert maps a list from the protocol's type to ours.
func convert[From, To any](list []From, one func(From) To) []To {
	var converted []To
	for _, item := range list {
		converted = append(converted, one(item))
	}
	return converted
}

// orZero is for what may be nil.
func orZero[T any](options *T) *T {
	if options == nil {
		return new(T)
	}
	return options
}
