//go:build linux

package gateway

import (
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func TestANewGatewayPicksUpWhatAKilledOneHad(t *testing.T) {
	m := newMachine(t)
	first := m.serve(t)
	a := first.create(obj{"name": "a", "workspace": m.ws})
	a.call("python.run", obj{"code": "x = 'early'"})
	early := a.call("state.checkpoint", obj{}).text("checkpoint_id")
	fork := a.call("sandbox.fork", obj{}).text("id")
	cutOff := make(chan error)
	go func() {
		cell := obj{"code": "x = 'late'; open('begun', 'w'); __import__('time').sleep(600)"}
		_, err := a.try(t.Context(), http.MethodPost, a.rpcPath(), request("python.run", cell))
		cutOff <- err
	}()
	expect.Eventually(t, "the cell runs", func() bool {
		_, err := os.Stat(m.ws + "/begun")
		return err == nil
	})
	expect.OK(t, first.End(syscall.SIGKILL))
	if <-cutOff == nil {
		t.Error("the call had a reply")
	}

	second := m.serve(t)
	x := obj{"code": "x"}
	second.get("/sandboxes/a").json().want("status", "running")
	second.on("a").call("python.run", x).want("value", "'late'")
	second.on(fork).call("python.run", x).want("value", "'early'")
	second.on("a").call("state.restore", obj{"checkpoint_id": early}).want("sessions.0.source", "live")
	second.on("a").call("python.run", x).want("value", "'early'")
	if log, _ := m.redoubt(t, "log", "--json"); strings.Count(log, "the call was cut off") != 1 {
		t.Errorf("one call was cut off, and the log has: %s", log)
	}

	// One that is asked to stop leaves them running too.
	expect.OK(t, second.End(syscall.SIGTERM))
	m.serve(t).on(fork).call("python.run", x).want("value", "'early'")
}
