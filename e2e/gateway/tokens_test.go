//go:build linux

package gateway

import (
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// limited returns a client with a new token for this one's sandbox.
func (c *client) limited() *client {
	c.t.Helper()
	return c.as(c.do(http.MethodPost, "/api/v1/tokens", obj{"sandbox_id": c.id}).want(http.StatusOK).json().text("token"))
}

func TestATokenEndsWithItsSandbox(t *testing.T) {
	owner := sharedGateway(t).create(obj{})
	agent := owner.limited()
	events := agent.watch("/api/v1/events/stream")
	agent.do(http.MethodDelete, "/sandboxes/"+owner.id, nil).want(http.StatusNoContent)
	agent.get("/api/v1/events").want(http.StatusUnauthorized, "destroyed")
	events.ends()
	if r := owner.get("/api/v1/tokens").want(http.StatusOK); strings.Contains(r.body, owner.id) {
		t.Error(r.body)
	}
}

func TestATokenCannotRenewALifetime(t *testing.T) {
	gateway := sharedGateway(t)
	long, short := gateway.create(obj{"lifecycle": obj{"ttl_seconds": 3600}}), gateway.create(obj{"lifecycle": obj{"ttl_seconds": 1}})
	post := func(c *client, verb string) reply { return c.do(http.MethodPost, "/api/v1/sandboxes/"+c.id+verb, nil) }
	expires := long.get("/sandboxes/" + long.id).json().at("expires_at").v
	expect.Eventually(t, "it has expired", func() bool { return short.get("/sandboxes/"+short.id).json().text("status") == "stopped" })
	post(short.limited(), "/start").want(http.StatusForbidden, "lifetime")
	post(short, "/start").want(http.StatusOK)

	agent := long.limited()
	post(agent, "/stop").want(http.StatusOK)
	post(agent, "/start").want(http.StatusOK).json().want("status", "running", "expires_at", expires)
}

func TestATokenReadsNoOtherSandboxsCheckpoint(t *testing.T) {
	gateway := sharedGateway(t)
	mine, other := gateway.create(obj{}), gateway.create(obj{})
	other.sh("echo theirs > file")
	theirs := other.call("state.checkpoint", obj{"durable": true}).text("checkpoint_id")
	agent := mine.limited()
	agent.rpc("fs.diff", obj{"from": theirs}).want("error.data.code", "not_found")
	agent.rpc("state.restore", obj{"checkpoint_id": theirs}).want("error.data.code", "not_found")
	own := agent.call("state.checkpoint", obj{"durable": true}).text("checkpoint_id")
	mine.call("state.restore", obj{"checkpoint_id": theirs}).want("files_changed", 1)
	agent.call("state.restore", obj{"checkpoint_id": own}).want("files_changed", 1)
}

func TestTheOwnerHearsOfAnAgentsAlarms(t *testing.T) {
	gateway := sharedGateway(t)
	dir := gateway.home + "/alarming"
	expect.OK(t, os.Mkdir(dir, 0o755))
	agent := gateway.create(obj{"workspace": dir}).limited()
	agent.sh("echo {} > .mcp.json")
	agent.rpc("state.checkpoint", nil).want("result.notices.0.level", "alarm")
	expect.Eventually(t, "it is in the log", func() bool { return strings.Contains(gateway.Log.String(), `"msg":"alarm","sandbox":"`+agent.id) })
}

func TestAnyTokenFitsInAPath(t *testing.T) {
	m := newMachine(t)
	const token = "dummy/token+in%base64?="
	m.env = append(m.env, "REDOUBT_TOKEN="+token)
	c := m.serve(t).with("Authorization", "")
	c.get("/t/" + url.PathEscape(token) + "/sandboxes").want(http.StatusOK)
	c.get("/t/" + url.PathEscape(token) + "//sandboxes").want(http.StatusOK)
	c.get("/t/dummy/sandboxes").want(http.StatusUnauthorized)
}
