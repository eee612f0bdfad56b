//go:build linux

package gateway

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
	"github.com/redoubt-sandbox/redoubt/internal/testnet"
)

// island is a machine on a network of its own, where a gateway may listen on every address.
type island struct {
	*machine
	t       *testing.T
	network *testnet.Network
}

func newIsland(t *testing.T) island {
	m := newMachine(t)
	for _, tool := range []string{"unshare", "nsenter", "curl"} {
		if _, err := exec.LookPath(tool); err != nil {
			testmain.Missing(t, tool+" is not installed")
		}
	}
	network, err := testnet.New(nil, t.TempDir(), 1024) // it is ready once it has a port
	expect.OK(t, err)
	t.Cleanup(func() { _ = network.Listeners[1024].Close(); expect.OK(t, network.Close()) })
	expect.OK(t, os.Symlink(bin+"/redoubt", m.root+"/pb"))
	return island{m, t, network}
}

func (i island) prepare(args ...string) *exec.Cmd {
	args = slices.Concat(i.network.Enter(i.ws), args)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = i.env
	return cmd
}

func (i island) start(args ...string) *server {
	s, err := i.launchCommand(i.prepare(args...))
	expect.OK(i.t, err)
	i.t.Cleanup(func() { expect.OK(i.t, s.End(syscall.SIGTERM)) })
	return s
}

// ask runs curl, after a prefix if there is one.
func (i island) ask(prefix []string, args ...string) reply {
	out, _ := i.prepare(slices.Concat(prefix, []string{"curl", "-s", "-m", "100", "-w", "\n%{http_code}"}, args)...).Output()
	cut := strings.LastIndex(string(out), "\n") + 1
	status, _ := strconv.Atoi(string(out[cut:]))
	return reply{t: i.t, status: status, body: string(out[:cut])}
}

func posting(body any) []string {
	return []string{"-H", "Content-Type: application/json", "-d", value{v: body}.String()}
}

func TestBeyondLoopback(t *testing.T) {
	i := newIsland(t)
	i.certify(t, testnet.Outward)
	s := i.start("redoubt", "serve", "--listen", "0.0.0.0:8443", "--tls-cert", "cert.pem", "--tls-key", "tls", "--server-name", "redoubt.example.com")
	ask := func(path string, args ...string) reply {
		return i.ask(nil, append(args, "--cacert", "cert.pem", "https://"+testnet.Outward+":8443"+path)...)
	}
	owner := "/t/" + s.token
	ask("/sandboxes").want(401)
	ask(owner + "/sandboxes").want(200)
	ask(owner+"/sandboxes", "-H", "Host: redoubt.example.com").want(200)
	ask(owner+"/sandboxes", "-H", "Host: other.example.com").want(403)
	ask(owner+"/sandboxes", "-H", "Origin: https://other.example.com").want(403)
	i.ask(nil, "http://"+testnet.Outward+":8443/health").want(400)

	ask(owner+"/sandboxes", posting(obj{"workspace": i.ws})...).want(403, "ceiling")
	ask(owner+"/sandboxes", posting(obj{"net": "public"})...).want(403, "ceiling")
	ask(owner+"/rpc", posting(request("fs.list", nil))...).want(200, "ceiling")
	ask(owner+"/sandboxes", posting(obj{"name": "far"})...).want(200, `"rpc_endpoint":"https://`+testnet.Outward)
	ask(owner+"/sandboxes/far/rpc/stream", posting(request("shell.exec", obj{"command": "expr 6 \\* 7"}))...).want(200, `"chunk":"42"`)
	ask(owner+"/sandboxes/far", "-X", "DELETE").want(204)
}

func TestPBTrustsOnlyLoopbackOfEitherFamily(t *testing.T) {
	i := newIsland(t)
	s := i.start(i.root+"/pb", "server", "start", "--host", "0.0.0.0", "--workspace", ".")
	if !strings.Contains(s.Log.String(), "unencrypted") {
		t.Error(s.Log.String())
	}
	far := "http://" + testnet.Outward + ":8080"
	i.ask(nil, far+"/sandboxes").want(401)
	i.ask(nil, "--interface", testnet.Outward, "http://127.0.0.1:8080/sandboxes").want(401)
	i.ask(nil, append(posting(request("fs.list", nil)), far+"/t/"+s.token+"/rpc")...).want(200, `"result"`)

	hosts := []string{"127.0.0.1"}
	if addresses, _ := i.prepare("cat", "/proc/net/if_inet6").Output(); len(addresses) > 0 { // a kernel may lack IPv6
		hosts = append(hosts, "[::1]", "[::ffff:127.0.0.1]")
	}
	for _, host := range hosts {
		i.ask(nil, "http://"+host+":8080/sandboxes").want(200)
		i.ask([]string{"redoubt", "run", "--no-checkpoint", "--net", "host", "--"}, "http://"+host+":8080/sandboxes").want(401)
	}
}
