//go:build linux

package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
)

// client is a program as people run it, with no word about a proxy or a certificate.
type client struct {
	name  string
	needs []string
	// get prints hello, which it has from the host $1 by the scheme $2. It sends $API_KEY if keyed.
	get   string
	keyed bool
	// ways has its schemes, each with the way that it must take out of the sandbox.
	ways    map[string]string
	prepare func(*internet)
}

var (
	byProxy       = map[string]string{"http": "http", "https": "connect"}
	transparently = map[string]string{"http": "direct", "https": "direct"}
)

const (
	curlGet = `curl -fsS -H "X-Key: $API_KEY" $2://$1/page`
	noProxy = "env -u HTTP_PROXY -u HTTPS_PROXY -u ALL_PROXY -u http_proxy -u https_proxy -u all_proxy "
	cloned  = ` $d; cat $d/greeting.txt`
)

var clients = []client{
	{name: "curl", needs: []string{"curl"}, get: curlGet, keyed: true, ways: byProxy},
	{name: "curl without the variables", needs: []string{"curl"}, get: noProxy + curlGet, keyed: true, ways: transparently},
	{
		name: "curl by SOCKS", needs: []string{"curl"}, get: curlGet + ` -x socks5h://${ALL_PROXY#*//}`, keyed: true,
		ways: map[string]string{"http": "socks5", "https": "socks5"},
	},
	{name: "Go", get: "get $2://$1/page", keyed: true, ways: byProxy},
	{name: "Go without the variables", get: noProxy + "get $2://$1/page", keyed: true, ways: transparently},
	{
		name: "urllib", needs: []string{"python3"}, keyed: true, ways: byProxy,
		get: `python3 -c "import urllib.request as r; print(r.urlopen(r.Request('$2://$1/page', headers={'X-Key': '$API_KEY'})).read().decode(), end='')"`,
	},
	{
		name: "httpx", needs: []string{"python3"}, keyed: true, ways: byProxy, prepare: needModule("httpx"),
		get: `python3 -c "import httpx; r = httpx.get('$2://$1/page', headers={'X-Key': '$API_KEY'}); r.raise_for_status(); print(r.text, end='')"`,
	},
	{
		name: "fetch", needs: []string{"node"}, keyed: true, ways: transparently,
		get: `node -e "fetch('$2://$1/page', {headers: {'X-Key': '$API_KEY'}}).then(r => r.text()).then(t => process.stdout.write(t))"`,
	},
	{
		name: "Java", needs: []string{"java", "javac"}, keyed: true, ways: transparently, prepare: compileJava,
		get: "java -XX:TieredStopAtLevel=1 Get $2://$1/page",
	},
	{
		name: "pip", needs: []string{"python3"}, ways: map[string]string{"https": "connect"}, prepare: needModule("pip"),
		get: "python3 -m pip install -q --retries 0 --no-cache-dir --index-url $2://$1/simple greeting --target" + cloned,
	},
	{
		name: "npm", needs: []string{"node", "npm"}, ways: map[string]string{"https": "connect"},
		get: "npm install --loglevel error --no-audit --no-update-notifier --registry $2://$1/npm/ --prefix $d greeting >&2; cat $d/node_modules/greeting/greeting.txt",
	},
	{
		name: "git over HTTPS", keyed: true, ways: byProxy, prepare: makeRepository,
		get: `git -c http.extraHeader="X-Key: $API_KEY" clone -q $2://$1/repository` + cloned,
	},
	{
		name: "git over SSH", needs: []string{"ssh"}, ways: map[string]string{"ssh": "direct"}, prepare: makeRepository,
		get: `git -c core.sshCommand="ssh -o UserKnownHostsFile=$PWD/known_hosts -l $1" clone -q $1:repository` + cloned,
	},
}

func needModule(name string) func(*internet) {
	return func(n *internet) {
		if n.host(`python3 -c 'import importlib.util as u; exit(not u.find_spec("`+name+`"))'`).status != 0 {
			testmain.Missing(n.t, "Python's "+name+" is not installed")
		}
	}
}

func compileJava(n *internet) {
	n.write("Get.java", `class Get {
		public static void main(String[] args) throws Exception {
			var connection = java.net.URI.create(args[0]).toURL().openConnection();
			connection.setRequestProperty("X-Key", System.getenv().getOrDefault("API_KEY", ""));
			connection.getInputStream().transferTo(System.out);
		}
	}`)
	n.host("javac -J-XX:TieredStopAtLevel=1 Get.java").ok()
}

func makeRepository(n *internet) {
	n.write(n.beyond+"/repository/greeting.txt", "hello\n")
	n.in(n.beyond + "/repository").gitInit()
}

// fetch returns a command that has the client get its hello.
func fetch(host, scheme string) string { return "sh -e client " + host + " " + scheme }

func TestEveryClient(t *testing.T) {
	t.Parallel()
	for _, c := range clients {
		t.Run(c.name, func(t *testing.T) {
			w := newWorld(t)
			w.need(c.needs...)
			n := w.online()
			n.write("client", "d=$(mktemp -d); "+c.get)
			if c.prepare != nil {
				c.prepare(n)
			}
			// The names change places, so each refusal is of something that works.
			n.reachesOnly(c, "999", oneHost, otherHost)
			n.reachesOnly(c, "1", otherHost, oneHost)
			if c.keyed {
				n.usesASecret()
			}
		})
	}
}

// reachesOnly checks that with one --allow, a client gets to that host and is refused the other.
func (n *internet) reachesOnly(c client, abi, allowed, refused string) {
	n.t.Helper()
	var text string
	var ways []string
	for scheme, way := range c.ways {
		text += fetch(allowed, scheme) + "; " + fetch(refused, scheme) + " || echo refused; "
		ways = append(ways, way)
	}
	visited, logged := len(n.visits.String()), len(n.connections())
	n.with("REDOUBT_LANDLOCK_ABI="+abi).run(text, "--allow", allowed).ok().prints(strings.Repeat("hello\nrefused\n", len(ways))).
		says("redoubt: "+refused, "was refused: no rule allows it", "add --allow "+refused).lacks("--allow " + allowed)
	if visits := n.visits.String()[visited:]; !strings.Contains(visits, allowed) || strings.Contains(visits, refused) {
		n.t.Errorf("with %s allowed, the servers saw:\n%s", allowed, visits)
	}
	set := func(all []string) []string { return slices.Compact(slices.Sorted(slices.Values(all))) }
	if taken := set(n.connections()[logged:]); !slices.Equal(taken, set(ways)) {
		n.t.Errorf("on Landlock ABI %s it went by %q, want %q", abi, taken, set(ways))
	}
}

// connections returns the way of each allowed connection in the log.
func (n *internet) connections() (ways []string) {
	for line := range strings.Lines(n.redoubt("log", "--json").ok().stdout) {
		if strings.Contains(line, `"type":"network.connected"`) {
			var event struct{ Data struct{ Via string } }
			expect.OK(n.t, json.Unmarshal([]byte(line), &event))
			ways = append(ways, event.Data.Via)
		}
	}
	return ways
}

// usesASecret checks that the client takes the sandbox's authority, and that only the key's own host gets the key.
func (n *internet) usesASecret() {
	n.t.Helper()
	const key = "dummy-0123456789-abcdefghij"
	visited := len(n.visits.String())
	out := n.with("API_KEY="+key).run(fetch(oneHost, "https")+"; "+fetch(otherHost, "https")+`; echo "$API_KEY"`,
		"--secret", "API_KEY@"+oneHost, "--allow", otherHost).ok().shows("hello\nhello\n").lacks(key)
	standIn := strings.TrimPrefix(out.line(), "hello\nhello\n")
	got := slices.Compact(slices.Collect(strings.Lines(n.visits.String()[visited:])))
	if want := []string{oneHost + " " + key + "\n", otherHost + " " + standIn + "\n"}; !slices.Equal(got, want) {
		n.t.Errorf("the servers saw %q, want %q", got, want)
	}
}

// Inside, root's files are nobody's, and ssh refuses to include such a file. Most
// systems have one, from systemd or for a crypto policy. Only an ordinary user meets this.
func TestSSHWithTheSystemsIncludes(t *testing.T) {
	w := newWorld(t)
	w.need("ssh")
	const rootsFile = "/etc/gai.conf" // all comments, as it comes
	if text, err := os.ReadFile(rootsFile); err != nil || regexp.MustCompile(`(?m)^[^#\n]`).Match(text) {
		testmain.Missing(t, rootsFile+" is missing or has been edited")
	}
	dir := w.beyond + "/etc/ssh"
	w.write(dir+"/ssh_config", "Include /etc/ssh/ssh_config.d/*.conf\n")
	w.write(dir+"/ssh_config.d/50-site.conf", "Match all\n\tinclude = \"policy.config\" missing\nPort 2222\n")
	expect.OK(t, errors.Join(os.Symlink(rootsFile, dir+"/ssh_config.d/20-systemd.conf"), os.Symlink(rootsFile, dir+"/policy.config")))
	n := w.online()
	for _, mode := range []string{"allow", "host"} {
		n.run("ssh -G "+oneHost, "--net", mode).ok().shows("\nport 2222\n")
	}
}
