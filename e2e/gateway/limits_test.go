//go:build linux

package gateway

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// announce offers the largest body that there can be, and returns the gateway's answer.
func (c *client) announce(path string) (*http.Response, net.Conn) {
	conn, err := net.Dial("tcp", strings.TrimPrefix(c.URL, "http://"))
	expect.OK(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\nAuthorization: %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\nExpect: 100-continue\r\n\r\n",
		path, c.header["Authorization"], 32<<20)
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
	expect.OK(c.t, err)
	return answer, conn
}

func TestOneSandboxsLargeBodiesHoldUpNothingElse(t *testing.T) {
	owner := sharedGateway(t).create(obj{})
	agent, path := owner.limited(), "/sandboxes/"+owner.id+"/rpc"
	_, first := agent.announce(path)
	second, _ := agent.announce(path)
	third, _ := agent.announce(path)
	owners, _ := owner.announce(path)
	if second.StatusCode != http.StatusContinue || owners.StatusCode != http.StatusContinue ||
		third.StatusCode != http.StatusTooManyRequests || third.Header.Get("Retry-After") == "" {
		t.Errorf("got %v, %v and %v", second.Status, third, owners.Status)
	}
	agent.do(http.MethodPost, path, request("fs.list", nil)).want(http.StatusOK, `"result"`)
	_ = first.Close()
	expect.Eventually(t, "room for another", func() bool {
		next, _ := agent.announce(path)
		return next.StatusCode == http.StatusContinue
	})
}
