//go:build linux

package lying

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/gateway"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func (s *scene) count(event string) (n int) {
	expect.OK(s.T, s.engine.Events(s.Context(), eventlog.Filter{}, false, func(e eventlog.Event) error {
		if e.Type == event {
			n++
		}
		return nil
	}))
	return n
}

func TestAFalseTreeIsNoCheckpoint(t *testing.T) {
	w := newWorld(t)
	for want, entry := range map[string]tree.Entry{
		"is missing": {Name: "f", Kind: tree.File, Extents: []tree.Extent{{Digest: tree.Sum([]byte("other")), Size: 5}}},
		"bad name":   {Name: "../../outside", Kind: tree.FIFO},
	} {
		s := w.newScene(t)
		expect.OK(t, s.open(t.Context()))
		var tell lie
		tell = func(_ *guest, stream *wire.Stream) (any, error) {
			w.driver.arm(wire.Scan.Name, 0, tell) // the store tries twice
			listing := tree.AppendListing(nil, []tree.Entry{entry})
			root := tree.AppendListing(nil, []tree.Entry{{Name: tree.RootName, Kind: tree.Dir, Listing: tree.Sum(listing)}})
			for _, object := range [][]byte{[]byte("bytes"), listing, root} {
				_ = stream.Send(wire.Object, object)
			}
			return wire.ScanResult{Root: tree.Sum(root)}, nil
		}
		w.driver.arm(wire.Scan.Name, 0, tell)
		s.wantError(s.call(t.Context(), "state.checkpoint", `{}`), want)
		if saved, err := w.engine.Saved(s.policy); len(saved) != 1 {
			t.Errorf("there are %d checkpoints: %v", len(saved), err)
		}
		s.recover()
	}
}

func TestASmallAnswerCannotFillTheHostsMemory(t *testing.T) {
	s := newWorld(t).newScene(t)
	expect.OK(t, s.open(t.Context()))
	s.driver.arm(wire.ListFiles.Name, 0, answering(json.RawMessage(`{"entries":[`+strings.Repeat("{},", 3<<20)+`{}]}`)))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	s.wantError(s.call(t.Context(), "fs.list", `{}`), "too many")
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 200<<20 {
		t.Errorf("9 MiB of JSON took %d MiB", (after.TotalAlloc-before.TotalAlloc)>>20)
	}
	expect.OK(t, s.call(t.Context(), "fs.list", `{}`))
	s.recover()
}

func TestFindingsAreBounded(t *testing.T) {
	s := newWorld(t).newScene(t)
	findings := []wire.Finding{{Path: wire.Text(strings.Repeat(nasty, 50_000)), Why: strings.Repeat(nasty, 50_000)}}
	for i := range 10 * wire.MaxFindings {
		findings = append(findings, wire.Finding{Path: wire.Text(fmt.Sprint("../../", i))})
	}
	expect.OK(t, s.open(t.Context()))
	expect.OK(t, s.call(t.Context(), "shell.exec", `{"command":"change"}`))
	s.driver.arm(wire.Inspect.Name, 0, answering(wire.InspectResult{Findings: findings}))
	expect.OK(t, s.call(t.Context(), "state.checkpoint", `{}`))
	if n := s.count(engine.EventAlarm); n != wire.MaxFindings {
		t.Errorf("%d alarms were logged", n)
	}
	s.wantClear(s.sandbox.Notes()[0].Message, "forged")
	s.recover()
}

func TestARunEndsAfterItsTimeoutWhateverItSends(t *testing.T) {
	s := newWorld(t).newScene(t)
	s.policy.Limits.Timeout = time.Millisecond
	s.driver.arm(wire.Exec.Name, 0, func(g *guest, stream *wire.Stream) (_ any, err error) {
		for g.conn.Hurry(20 * time.Millisecond); err == nil; {
			err = stream.Send(wire.Stdout, []byte("more"))
		}
		return nil, err
	})
	s.wantError(s.promptly("the run", func() error { return s.run(t.Context()) }), "past its timeout")
	s.recover()
}

func TestHugeNamesInARunsResultAreNotLogged(t *testing.T) {
	s := newWorld(t).newScene(t)
	s.driver.arm(wire.Exec.Name, 0, answering(wire.ExecResult{ExitCode: 1, Bumped: wire.Texts{"/" + strings.Repeat("n", 1<<20), s.config.StateDir}}))
	expect.OK(t, s.run(t.Context()))
	if n := s.count(engine.EventDenied); n != 1 {
		t.Errorf("%d denials were logged", n)
	}
	s.recover()
}

// The policy allows only a name that it never asks for, so the host dials nothing.
func TestStreamsThatNobodyAskedFor(t *testing.T) {
	for _, network := range []policy.Network{policy.NetNone, policy.NetAllow} {
		s := newWorld(t).newScene(t)
		if s.policy.Network = network; network == policy.NetAllow {
			s.policy.Reach.Allow = []string{"allowed.invalid"}
		}
		expect.OK(t, s.open(t.Context()))
		s.driver.arm(wire.ListFiles.Name, 0, func(g *guest, _ *wire.Stream) (any, error) {
			wants := []wire.Want{
				{Purpose: wire.Lookup, Name: nasty}, {Purpose: wire.ToHost, Name: nasty, Port: 80}, {Purpose: wire.ToSocket, Name: s.root + "/../" + nasty},
				{Purpose: wire.ToProxy}, {Purpose: wire.Listening}, {Purpose: 99}, {Purpose: wire.Lookup, Name: strings.Repeat("n", 60_000)},
			}
			for i := range 250 { // yamux itself waits after 256 that the host has not admitted
				pipe, err := g.host.Open(wants[i%len(wants)])
				if err != nil {
					return nil, err
				} else if _, _ = pipe.Write([]byte(nasty)); network == policy.NetAllow && i%len(wants) < 3 {
					if verdict := pipe.Verdict(); verdict != wire.Denied {
						t.Errorf("%+v got the verdict %d", wants[i%len(wants)], verdict)
					}
				}
			}
			return nil, nil
		})
		expect.OK(t, s.promptly("the call", func() error { return s.call(t.Context(), "fs.list", `{}`) }))
		expect.OK(t, s.call(t.Context(), "state.checkpoint", `{}`))
		s.recover()
	}
}

func TestAGatewayShowsALieSafelyAndGoesOn(t *testing.T) {
	s := newWorld(t).newScene(t)
	socket := gateway.SocketPath(s.config.StateDir)
	ctx, cancel := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	defer func() { cancel(); serving.Wait(); s.recover() }()
	serving.Go(func() {
		if err := gateway.Serve(ctx, gateway.Options{Engine: s.config, Socket: socket, Host: wire.Options{Workspace: wire.Text(s.policy.Workspace)}}); err != nil {
			t.Error(err)
		}
	})
	client := &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		for {
			if conn, err := net.Dial("unix", socket); err == nil || ctx.Err() != nil {
				return conn, err
			}
			time.Sleep(time.Millisecond)
		}
	}}}
	list := func() string {
		reply, err := client.Post("http://localhost/rpc", "application/json", strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"fs.list"}`))
		expect.OK(t, err)
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		expect.OK(t, err)
		return string(body)
	}
	s.driver.arm(wire.ListFiles.Name, 0, func(*guest, *wire.Stream) (any, error) {
		return nil, &fault.Error{Code: "<script>", Message: strings.Repeat("\x1b[2J", 1<<20)}
	})
	s.wantClear(list(), `"code":"internal"`)
	for _, lie := range lies {
		if s.wantClear(list(), `"result"`); !lie.endless && lie.name != "a huge error" {
			s.driver.arm(wire.ListFiles.Name, 0, lie.tell)
			s.wantClear(list(), lie.want)
		}
	}
}
