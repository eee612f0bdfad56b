package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	idleSandboxes = 300
	// idleFor is how long they are left alone, first to come to rest and then to be watched.
	idleFor = 10 * time.Second
	// clockTick is the unit of CPU time in /proc.
	clockTick = 10 * time.Millisecond
)

// idleGateway is a running redoubt serve.
type idleGateway struct {
	*lab
	pid, url string
}

// gatewayMemory measures idle sandboxes that have each run a command and been saved.
func (l *lab) gatewayMemory() error {
	cmd := l.user.in(l.user.home, "idle").command("redoubt", "serve", "--listen", "127.0.0.1:0", "--workspace", "")
	cmd.Env = append(cmd.Env, "REDOUBT_TOKEN="+benchToken)
	url, stop, err := startGateway(cmd)
	if err != nil {
		return err
	}
	g := &idleGateway{l, strconv.Itoa(cmd.Process.Pid), url}
	return errors.Join(g.measure(), stop())
}

func (g *idleGateway) measure() (err error) {
	for range idleSandboxes {
		var record struct{ ID string }
		// Should this program be killed, they end by themselves.
		if err := g.send(http.MethodPost, "/sandboxes", `{"lifecycle": {"ttl_seconds": 900}}`, &record); err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, g.send(http.MethodDelete, "/sandboxes/"+record.ID, "", nil)) }()
		var reply struct {
			Result struct{ Data struct{ Stdout string } }
		}
		const call = `{"jsonrpc": "2.0", "id": 1, "method": "shell.exec", "params": {"command": "echo hello | tee file"}}`
		if err := g.send(http.MethodPost, "/sandboxes/"+record.ID+"/rpc", call, &reply); err != nil || reply.Result.Data.Stdout != "hello\n" {
			return cmp.Or(err, errors.New("a command did not run"))
		}
	}
	time.Sleep(idleFor)
	guests := childrenOf(g.pid)
	if len(guests) != idleSandboxes {
		return fmt.Errorf("there are %d guests, and not %d", len(guests), idleSandboxes)
	}
	hostBefore, guestsBefore := cpuTicks(g.pid), total(guests, cpuTicks)
	time.Sleep(idleFor)
	hostBusy, guestsBusy := time.Duration(cpuTicks(g.pid)-hostBefore)*clockTick, time.Duration(total(guests, cpuTicks)-guestsBefore)*clockTick
	host, inside := proportional(g.pid), total(guests, proportional)
	if host == 0 || proportional(guests[0]) == 0 {
		return errors.New("cannot read their memory in /proc")
	}
	g.report.bound(fmt.Sprintf("Memory of each of %d idle sandboxes", idleSandboxes), (host+inside)/idleSandboxes, 8*megabyte)
	g.report.note("An idle sandbox has run one command, and has no Python session. Its memory is the proportional set size: %s in its guest, "+
		"and %s of the gateway's. That leaves out the kernel's own. In %v, the gateway used %v of CPU time, and all the guests %v.",
		megabytes(inside/idleSandboxes), megabytes(host/idleSandboxes), idleFor, hostBusy, guestsBusy)
	return nil
}

func (g *idleGateway) send(method, path, body string, result any) error {
	request, err := http.NewRequestWithContext(g.ctx, method, g.url+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + benchToken}, "Content-Type": {"application/json"}}
	response, err := new(http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("%s %s: %s", method, path, data)
	} else if err != nil || result == nil {
		return err
	}
	return json.Unmarshal(data, result)
}

func total(pids []string, of func(pid string) int64) (sum int64) {
	for _, pid := range pids {
		sum += of(pid)
	}
	return sum
}

func proportional(pid string) int64 {
	return kilobytes(field(readText("/proc/"+pid+"/smaps_rollup"), "Pss"))
}

// cpuTicks returns the time that a process has used, in user space and in the kernel.
func cpuTicks(pid string) (ticks int64) {
	stat := readText("/proc/" + pid + "/stat")
	if fields := strings.Fields(stat[strings.LastIndex(stat, ")")+1:]); len(fields) > 12 {
		for _, text := range fields[11:13] {
			n, _ := strconv.ParseInt(text, 10, 64)
			ticks += n
		}
	}
	return ticks
}
