//go:build linux

package e2e

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"slices"
	"strings"
	"sync"
	"testing/fstest"

	"golang.org/x/crypto/ssh"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
	"github.com/redoubt-sandbox/redoubt/internal/testnet"
)

// Both names lead to the same servers, so only a rule can tell them apart.
const oneHost, otherHost = "one.example.com", "other.example.com"

// internet is a world on a network of its own, with a web site, a package
// index for pip and one for npm, and a git repository over HTTPS and SSH.
type internet struct {
	*world
	network *testnet.Network
	// visits has a line for each request, with its host and its header X-Key.
	visits *testmain.Buffer
}

// online starts the servers. What is in the folder etc of w.beyond by then covers /etc.
func (w *world) online() *internet {
	w.need("unshare", "nsenter")
	etc := w.beyond + "/etc"
	w.write(etc+"/hosts", "127.0.0.1 localhost "+oneHost+" "+otherHost+"\n")
	w.write(etc+"/passwd", fmt.Sprintf("user:x:%d:%d::%s:/bin/sh\n", os.Getuid(), os.Getgid(), w.home)) // ssh insists on one
	network, err := testnet.New(nil, etc, 22, 80, 443)
	expect.OK(w.t, err)
	n := &internet{world: w, network: network, visits: &testmain.Buffer{}}
	site := n.site()
	certificate, stop := network.ServeWeb(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(n.visits, r.Host, r.Header.Get("X-Key"))
		site.ServeHTTP(out, r)
	}))
	w.t.Cleanup(func() { stop(); expect.OK(w.t, network.Close()) })
	n.serveSSH(network.Listeners[22])
	w.write(w.beyond+"/ca.pem", certificate)
	n.world = w.with("SSL_CERT_FILE=" + w.beyond + "/ca.pem")
	return n
}

func (n *internet) with(env ...string) *internet {
	return &internet{n.world.with(env...), n.network, n.visits}
}

// run runs a script in a sandbox that is started on the network.
func (n *internet) run(text string, flags ...string) *result {
	n.t.Helper()
	argv := slices.Concat(n.network.Enter(n.dir), []string{"redoubt"}, script(text, flags))
	return n.launch(n.command(argv[0], argv[1:]...)).wait()
}

// site has the word hello as a page, in a wheel and in an npm package.
func (n *internet) site() http.Handler {
	var wheel, tarball bytes.Buffer
	zipped, compressed := zip.NewWriter(&wheel), gzip.NewWriter(&tarball)
	tarred := tar.NewWriter(compressed)
	file := func(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text), Mode: 0o644} }
	expect.OK(n.t, errors.Join(zipped.AddFS(fstest.MapFS{
		"greeting.txt":                    file("hello\n"),
		"greeting-1.0.dist-info/METADATA": file("Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n"),
		"greeting-1.0.dist-info/WHEEL":    file("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
		"greeting-1.0.dist-info/RECORD":   file(""),
	}), zipped.Close(), tarred.AddFS(fstest.MapFS{
		"package/greeting.txt": file("hello\n"),
		"package/package.json": file(`{"name": "greeting", "version": "1.0.0"}`),
	}), tarred.Close(), compressed.Close()))

	mux := http.NewServeMux()
	mux.Handle("/", http.FileServerFS(fstest.MapFS{
		"page": file("hello\n"), "simple/greeting/greeting-1.0-py3-none-any.whl": file(wheel.String()), "greeting.tgz": file(tarball.String()),
	}))
	mux.HandleFunc("/npm/greeting", func(out http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(out, `{"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
			{"name": "greeting", "version": "1.0.0", "dist": {"tarball": "https://%s/greeting.tgz"}}}}`, r.Host)
	})
	mux.Handle("/repository/", &cgi.Handler{
		Path: "/usr/bin/env", Args: []string{"git", "http-backend"},
		Env: slices.Concat(n.env, []string{"GIT_PROJECT_ROOT=" + n.beyond, "GIT_HTTP_EXPORT_ALL=1"}),
	})
	return mux
}

// serveSSH lets anyone fetch the repository, and leaves its key in the workspace's known_hosts.
func (n *internet) serveSSH(l net.Listener) {
	_, private, err := ed25519.GenerateKey(nil)
	expect.OK(n.t, err)
	key, err := ssh.NewSignerFromKey(private)
	expect.OK(n.t, err)
	n.write("known_hosts", "*.example.com "+string(ssh.MarshalAuthorizedKey(key.PublicKey())))
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(key)
	w := n.world
	var serving sync.WaitGroup
	n.t.Cleanup(func() { _ = l.Close(); serving.Wait() })
	serving.Go(func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			if client, channels, requests, err := ssh.NewServerConn(conn, config); err == nil {
				// SSH does not name the host, so the tests log in under its name.
				fmt.Fprintln(n.visits, client.User(), "")
				go ssh.DiscardRequests(requests)
				for offered := range channels {
					w.uploadPack(offered)
				}
			}
			_ = conn.Close()
		}
	})
}

// uploadPack serves one SSH session. What goes wrong shows at the client.
func (w *world) uploadPack(offered ssh.NewChannel) {
	channel, requests, err := offered.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	for request := range requests {
		wanted := request.Type == "exec" && strings.HasSuffix(string(request.Payload), "git-upload-pack 'repository'")
		if _ = request.Reply(wanted, nil); !wanted {
			continue
		}
		cmd := w.command("git", "upload-pack", w.beyond+"/repository")
		cmd.Stdout, cmd.Stderr = channel, channel.Stderr()
		if stdin, err := cmd.StdinPipe(); err == nil {
			go func() { _, _ = io.Copy(stdin, channel); _ = stdin.Close() }()
		}
		if cmd.Run() == nil {
			_, _ = channel.SendRequest("exit-status", false, make([]byte, 4))
		}
		return
	}
}
