package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/testnet"
)

const (
	networkTarget = 1 // times srt's
	networkRounds = 5
	requests      = 1000
	// The two names lead to the same server, and only the first is allowed.
	allowedHost, refusedHost = "allowed.example.com", "refused.example.com"
)

// transfer is some work for one curl.
type transfer struct {
	work, scheme   string
	requests, size int
	options        []string
}

var transfers = []transfer{
	{"Download 1 GB by HTTP", "http", 1, 1000 * megabyte, nil},
	{"Download 1 GB by HTTPS", "https", 1, 1000 * megabyte, nil},
	{"1,000 short requests on one connection", "http", requests, 100, nil},
	{"1,000 short requests, each on its own", "http", requests, 100, []string{"-H", "Connection: close"}},
}

// timedCurl prints the time before and after curl, so that no sandbox's start is counted.
const timedCurl = `echo $EPOCHREALTIME; curl -sS --http1.1 --cacert ca.pem -o /dev/null -w '%{http_code}:%{size_download}\n' "$@"; echo $EPOCHREALTIME`

// way is how curl gets to the server.
type way struct {
	sandbox, options []string
	via              string // what Redoubt must log
}

// site is a web server on a network of its own, and a shell there.
type site struct {
	*shell
	network *testnet.Network
	served  atomic.Int64
}

// network times curl through Redoubt, through srt, and on its own.
func (l *lab) network() (err error) {
	s := &site{shell: l.user.in(filepath.Join(l.user.home, "network"), "network")}
	// srt lets a name lead to loopback only if the address is allowed too.
	if err := s.plant(s.workspace, map[string]string{
		"etc/hosts": "127.0.0.1 localhost " + allowedHost + " " + refusedHost + "\n",
		"srt.json": `{"network": {"allowedDomains": ["` + allowedHost + `", "127.0.0.1"], "deniedDomains": []},
			"filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}`,
	}); err != nil {
		return err
	}
	if s.network, err = testnet.New(s.as, filepath.Join(s.workspace, "etc"), 80, 443); err != nil {
		return err
	}
	certificate, stop := s.network.ServeWeb(s)
	defer func() { stop(); err = errors.Join(err, s.network.Close()) }()
	if err := s.plant(s.workspace, map[string]string{"ca.pem": certificate}); err != nil {
		return err
	}

	redoubt := []string{"redoubt", "run", "--no-checkpoint", "--allow", allowedHost, "--"}
	srt := []string{"srt", "--settings", "srt.json", "--"}
	if err := cmp.Or(s.checkFilter(redoubt), s.checkFilter(srt)); err != nil {
		return err
	}
	for _, t := range transfers {
		proxied := way{sandbox: redoubt, via: map[string]string{"http": "http", "https": "connect"}[t.scheme]}
		transparent := way{redoubt, []string{"--noproxy", "*"}, "direct"}
		times, err := race{warmUps: 1, rounds: networkRounds, pause: teardown}.run(
			s.fetches(t, proxied), s.fetches(t, transparent), s.fetches(t, way{sandbox: srt}), s.fetches(t, way{}))
		if err != nil {
			return fmt.Errorf("%s: %w", t.work, err)
		}
		l.report.compare(t.work+", by proxy", times[0], "srt", times[2], networkTarget)
		l.report.compare(t.work+", transparently", times[1], "srt", times[2], networkTarget)
		l.report.compare(t.work+", by proxy", times[0], "direct", times[3], noTarget)
	}
	l.report.note("Network: %d samples each, of curl's own time, without the sandbox's start. srt has only its proxy.", networkRounds)
	return nil
}

var zeros [256 << 10]byte

// ServeHTTP answers /SIZE with that many bytes.
func (s *site) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	left, err := strconv.Atoi(r.URL.Path[1:])
	s.served.Add(1)
	out.Header().Set("Content-Length", strconv.Itoa(left))
	for ; left > 0 && err == nil; left -= len(zeros) {
		_, err = out.Write(zeros[:min(left, len(zeros))])
	}
}

// curl returns the status and size of each answer, and the time that all took.
func (s *site) curl(sandbox []string, args ...string) (answers []string, took time.Duration, err error) {
	out, _, err := s.run(slices.Concat(s.network.Enter(s.workspace), sandbox, []string{"bash", "-ec", timedCurl, "-"}, args)...)
	lines := strings.Fields(out)
	if err != nil || len(lines) < 2 {
		return nil, 0, cmp.Or(err, fmt.Errorf("got %q from curl", out))
	}
	began, err := time.ParseDuration(lines[0] + "s")
	ended, endErr := time.ParseDuration(lines[len(lines)-1] + "s")
	return lines[1 : len(lines)-1], ended - began, cmp.Or(err, endErr)
}

// checkFilter checks that a sandbox's proxy is in the way.
func (s *site) checkFilter(sandbox []string) error {
	answers, _, err := s.curl(sandbox, "http://"+refusedHost+"/1")
	if err == nil && (len(answers) != 1 || !strings.HasPrefix(answers[0], "403:") || s.served.Load() != 0) {
		err = fmt.Errorf("%s does not refuse %s: got %q", sandbox[0], refusedHost, answers)
	}
	return err
}

func (s *site) fetches(t transfer, w way) contender {
	return func() (time.Duration, error) {
		s.served.Store(0)
		url := fmt.Sprintf("%s://%s/%d?[1-%d]", t.scheme, allowedHost, t.size, t.requests)
		answers, took, err := s.curl(w.sandbox, slices.Concat(t.options, w.options, []string{url})...)
		if err != nil {
			return 0, err
		}
		if want := slices.Repeat([]string{fmt.Sprintf("200:%d", t.size)}, t.requests); !slices.Equal(answers, want) || s.served.Load() != int64(t.requests) {
			return 0, fmt.Errorf("%q: the server saw %d requests, and curl got %.200s", w.sandbox, s.served.Load(), strings.Join(answers, " "))
		}
		if w.via == "" {
			return took, nil
		}
		return took, s.checkWay(w.via)
	}
}

// checkWay checks how the last connection in Redoubt's log was made.
func (s *site) checkWay(via string) error {
	out, _, err := s.run("redoubt", "log", "--json")
	last := out[max(0, strings.LastIndex(out, `"via":`)):]
	if err == nil && !strings.HasPrefix(last, `"via":"`+via+`"`) {
		err = fmt.Errorf("want a connection via %s in the log, got %.200s", via, last)
	}
	return err
}
