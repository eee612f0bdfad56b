//go:build linux

package gateway

import (
	"net/http"
	"testing"
)

func TestACallRunsInASandbox(t *testing.T) {
	c := sharedGateway(t)
	c.get("/health").want(http.StatusOK).json().want("status", "ok")
	for _, target := range []*client{c, c.create(obj{})} {
		target.call("shell.exec", obj{"command": "cat /proc/1/cmdline >/dev/null; echo hi"}).want("stdout", "hi\n", "exit_code", 0, "timed_out", false)
	}
}
