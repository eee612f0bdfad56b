package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt"
)

const (
	httpTarget  = 2 // times the embedded call's: it adds under one
	httpClients = 64
	clientCalls = 50
	benchToken  = "a-token-for-a-scratch-gateway"
)

// httpCall is a call, and what its result must hold.
type httpCall struct {
	method string
	params map[string]string
	want   string
}

var httpCalls = []httpCall{
	{"fs.read", map[string]string{"path": "note"}, "hello"},
	{"python.run", map[string]string{"code": "6 * 7"}, "42"},
	{"shell.exec", map[string]string{"command": "echo hello"}, "hello"},
}

// http times calls through a gateway beside the same calls embedded, and then from many clients at once.
// Both are the caller's own, as the embedded client is this very process.
func (l *lab) http() (err error) {
	program, home := filepath.Join(l.dir, "bin", "redoubt"), filepath.Join(l.dir, "http")
	if err := os.Mkdir(home, 0o700); err != nil {
		return err
	}
	for name, value := range map[string]string{"HOME": home, "REDOUBT_HOME": home + "/state", "XDG_CONFIG_HOME": home, "REDOUBT_TOKEN": benchToken, "PATH": systemPath} {
		defer os.Setenv(name, os.Getenv(name))
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	embedded, err := redoubt.Open(l.ctx, redoubt.Options{Binary: program})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, embedded.Close()) }()
	url, stop, err := startGateway(exec.CommandContext(l.ctx, program, "serve", "--listen", "127.0.0.1:0", "--workspace", ""))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop()) }()

	byHTTP := func(client *http.Client, c httpCall) contender {
		return timedCall(c, func() (json.RawMessage, error) { return post(client, url, c) })
	}
	within := func(c httpCall) contender {
		return timedCall(c, func() (result json.RawMessage, err error) {
			err = embedded.Call(l.ctx, c.method, c.params, &result)
			return result, err
		})
	}
	client, write := &http.Client{Transport: &http.Transport{}}, httpCall{"fs.write", map[string]string{"path": "note", "content": "hello"}, "note"}
	if _, err := (race{rounds: 1}).run(byHTTP(client, write), within(write)); err != nil {
		return err
	}
	for _, c := range httpCalls {
		times, err := race{warmUps: 100, rounds: 1000}.run(byHTTP(client, c), within(c))
		if err != nil {
			return err
		}
		l.report.compare("`"+c.method+"` over HTTP, on an open connection", times[0], "embedded", times[1], httpTarget)
	}

	var mu sync.Mutex
	var all samples
	var failures []error
	var clients sync.WaitGroup
	for range httpClients {
		clients.Go(func() {
			own := &http.Client{Transport: &http.Transport{}}
			defer own.CloseIdleConnections()
			for i := range clientCalls {
				took, err := byHTTP(own, httpCalls[i%len(httpCalls)])()
				if mu.Lock(); err != nil {
					failures = append(failures, err)
				}
				all = append(all, took)
				mu.Unlock()
			}
		})
	}
	clients.Wait()
	l.report.rows = append(l.report.rows, []string{
		fmt.Sprintf("Those calls from %d clients at once, on one sandbox", httpClients), all.String(), "", "", "no error", verdict(len(failures) == 0),
	})
	if os.Geteuid() == 0 {
		l.report.note("The calls over HTTP, and the embedded ones beside them, were measured as root.")
	}
	if len(failures) > 0 {
		l.report.note("%d of %d calls failed, the first with: %v", len(failures), len(all), failures[0])
	}
	return nil
}

func timedCall(c httpCall, call func() (json.RawMessage, error)) contender {
	return func() (time.Duration, error) {
		began := time.Now()
		result, err := call()
		took := time.Since(began)
		if err == nil && !strings.Contains(string(result), c.want) {
			err = fmt.Errorf("%s gave %.200s", c.method, result)
		}
		return took, err
	}
}

// post makes a call in the gateway's own workspace.
func post(client *http.Client, url string, c httpCall) (json.RawMessage, error) {
	body, _ := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": 1, "method": c.method, "params": c.params}) // only strings
	response, err := client.Post(url+"/t/"+benchToken+"/rpc", "application/json", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var reply struct {
		Result struct{ Data json.RawMessage }
	}
	if body, err = io.ReadAll(response.Body); err == nil && (json.Unmarshal(body, &reply) != nil || reply.Result.Data == nil) {
		err = fmt.Errorf("%s: %.200s", c.method, body)
	}
	return reply.Result.Data, err
}

// startGateway returns once it listens.
func startGateway(cmd *exec.Cmd) (url string, stop func() error, err error) {
	log, err := cmd.StderrPipe()
	if err != nil {
		return "", nil, err
	} else if err := cmd.Start(); err != nil {
		return "", nil, err
	}
	var said []string
	for lines := bufio.NewScanner(log); lines.Scan(); said = append(said, lines.Text()) {
		var entry struct{ URL string }
		if json.Unmarshal(lines.Bytes(), &entry) == nil && entry.URL != "" {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return entry.URL, func() error { return cmp.Or(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()) }, nil
		}
	}
	return "", nil, fmt.Errorf("the gateway did not start: %w: %s", cmd.Wait(), strings.Join(said, "\n"))
}
