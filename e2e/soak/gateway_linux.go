package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// gateway is redoubt serve, one process after another.
type gateway struct {
	soak  *soak
	down  fault
	pid   atomic.Int64
	cmd   *exec.Cmd
	ended chan struct{}
}

func (g *gateway) socket() string { return g.soak.disk.state("gateway", "socket") }

// start returns once it answers.
func (g *gateway) start() error {
	cmd := exec.Command(g.soak.program, "serve", "--listen", "none", "--workspace", "", "--grace", "2s", "--log-format", "text", "--log-level", "warn")
	log, err := cmd.StderrPipe()
	if err != nil {
		return err
	} else if err := cmd.Start(); err != nil {
		return err
	}
	ended := make(chan struct{})
	g.cmd, g.ended = cmd, ended
	g.pid.Store(int64(cmd.Process.Pid))
	var last []string
	var up atomic.Bool
	go func() {
		defer close(ended)
		for lines := bufio.NewScanner(log); lines.Scan(); {
			g.soak.report.trace("gateway: %s", lines.Text())
			if last = append(last[max(0, len(last)-40):], lines.Text()); strings.Contains(lines.Text(), "panic") {
				g.soak.report.fail("the gateway said: %s", lines.Text())
			}
		}
		if err := cmd.Wait(); up.Load() && !g.down.since(time.Now()) {
			g.soak.report.fail("the gateway ended unasked (%v):\n%s", err, strings.Join(last, "\n"))
		}
	}()
	for began := time.Now(); time.Since(began) < patience; {
		if _, err := g.get("/health"); err == nil {
			up.Store(true)
			return nil
		}
		select {
		case <-ended:
			return fmt.Errorf("the gateway did not start: %s", strings.Join(last, "\n"))
		case <-time.After(20 * time.Millisecond):
		}
	}
	return errors.New("the gateway does not answer")
}

func (g *gateway) restart(sig syscall.Signal) {
	report := &g.soak.report
	g.down.begin()
	defer g.down.end(0)
	report.count(map[syscall.Signal]string{syscall.SIGKILL: "gateways killed", syscall.SIGTERM: "gateways asked to stop"}[sig])
	report.trace("the gateway is %v", sig)
	_ = g.cmd.Process.Signal(sig) // one that had ended has been reported
	select {
	case <-g.ended:
	case <-time.After(patience):
		report.fail("the gateway does not end when it is %v", sig)
		return
	}
	if disk := g.soak.disk; disk.full.since(time.Now().Add(-dyingTime)) {
		defer g.soak.ledger.forgive(*disk.filled.Load())
	}
	for began := time.Now(); time.Since(began) < patience; time.Sleep(time.Second) {
		tried := time.Now()
		if err := g.start(); err == nil {
			return
		} else if !g.soak.disk.full.since(tried) || !saysFull(err.Error()) {
			report.fail("%v", err)
		}
	}
}

func (g *gateway) get(path string) (string, error) {
	client := http.Client{Timeout: patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", g.socket())
		},
	}}
	response, err := client.Get("http://localhost" + path)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("GET %s: %s", path, body)
	}
	return string(body), err
}

func (g *gateway) metric(name string) (int64, error) {
	text, err := g.get("/metrics")
	if err != nil {
		return 0, err
	}
	_, text, _ = strings.Cut(text, "\n"+name+" ")
	text, _, _ = strings.Cut(text, "\n")
	value, err := strconv.ParseFloat(text, 64)
	return int64(value), err
}
