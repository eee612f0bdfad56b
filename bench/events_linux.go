package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

const (
	loggedRows      = 1_000_000
	loggedSandboxes = 300
	eventsInPage    = 100
)

// events measures searches of a long log, through a gateway.
func (l *lab) events() (err error) {
	home := filepath.Join(l.dir, "events")
	if err := cmp.Or(fillLog(l, home+"/state"), l.flush()); err != nil {
		return err
	}
	serve := exec.CommandContext(l.ctx, filepath.Join(l.dir, "bin", "redoubt"), "serve", "--listen", "127.0.0.1:0", "--workspace", "")
	serve.Env = []string{"HOME=" + home, "REDOUBT_HOME=" + home + "/state", "REDOUBT_TOKEN=" + benchToken}
	url, stop, err := startGateway(serve)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop()) }()
	for _, search := range []struct {
		name, route string
		want        int
	}{
		{"the newest", "events", eventsInPage},
		{"a page from the middle", fmt.Sprint("events?before=", loggedRows/2*1000), eventsInPage},
		{"one sandbox's", "events?sandbox_id=sb-00000007", eventsInPage},
		{"of a rare type", "events?type=rpc.error", eventsInPage},
		{"by sandbox, method and type", "events?sandbox_id=sb-00000007&method=shell.exec&type=shell.output", eventsInPage},
		{"a search that finds none", "events?method=fs.read&type=shell.output", 0},
		{"one sandbox's trace", "sandboxes/sb-00000007/trace", eventsInPage},
	} {
		times, err := race{warmUps: 2, rounds: 20}.run(func() (time.Duration, error) {
			return timeSearch(url+"/t/"+benchToken+"/api/v1/"+search.route, search.want)
		})
		if err != nil {
			return err
		}
		l.report.inform("Among a million events: "+search.name, times[0])
	}
	l.report.note("Events: over HTTP, %d to a page, from a log of %d rows that %d sandboxes' calls wrote in turns. One call in 2,000 failed.",
		eventsInPage, loggedRows, loggedSandboxes)
	return nil
}

func timeSearch(url string, want int) (time.Duration, error) {
	began := time.Now()
	response, err := http.Get(url)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	var page struct{ Events []json.RawMessage }
	if err := json.NewDecoder(response.Body).Decode(&page); err != nil || len(page.Events) != want {
		return 0, errors.Join(fmt.Errorf("%s gave %s and %d events, want %d", url, response.Status, len(page.Events), want), err)
	}
	return time.Since(began), nil
}

// fillLog writes what the engine does for calls, since making that many would take long.
func fillLog(l *lab, state string) error {
	db, err := eventlog.Open(state)
	if err != nil {
		return err
	}
	methods := []string{"shell.exec", "fs.read", "fs.write", "fs.list", "python.run", "code.search", "fs.diff", "state.checkpoint", "verify.test", "db.query"}
	random := rand.New(rand.NewPCG(1, 2))
	const callsAtOnce = 5000
	for first := int64(0); first < loggedRows/2 && err == nil; first += callsAtOnce {
		err = cmp.Or(l.ctx.Err(), db.Write(eventlog.Logged, func(tx *eventlog.Tx) (err error) {
			for call := first; call < first+callsAtOnce && err == nil; call++ {
				sandbox, method := random.Int64N(loggedSandboxes), methods[random.IntN(len(methods))]
				finished := engine.CallFinished{Sandbox: sandbox, Call: call, Method: method, Result: json.RawMessage(`{"exit_code":0,"stdout":"ok\n","duration_ms":1.5}`)}
				if random.IntN(2000) == 0 {
					finished.Result, finished.Error = nil, fault.New(fault.NotFound, "no such file")
				}
				tx.For(fmt.Sprintf("sb-%08d", sandbox))
				started := engine.CallStarted{Sandbox: sandbox, Call: call, Method: method, Params: json.RawMessage(`{"command":"make test"}`)}
				if _, err = tx.Append("/home/user/project", engine.EventCallStarted, started); err == nil {
					_, err = tx.Append("/home/user/project", engine.EventCallFinished, finished)
				}
			}
			return err
		}))
	}
	return errors.Join(err, db.Close())
}
