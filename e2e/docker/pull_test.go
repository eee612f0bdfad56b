//go:build box

package docker

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// registry serves one image, shell:1, which has only busybox. It holds half of the layer back until resume is closed.
func registry(w *world, resume <-chan struct{}) string {
	id := w.docker("create", busybox, "true")
	w.docker("cp", "-L", id+":/bin/sh", w.root+"/sh")
	w.docker("rm", id)
	shell, err := os.ReadFile(w.root + "/sh")
	expect.OK(w, err)
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for name, data := range map[string][]byte{"bin/sh": shell, "unique": []byte(rand.Text())} {
		expect.OK(w, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(data))}))
		_, err = archive.Write(data)
		expect.OK(w, err)
	}
	expect.OK(w, archive.Close())

	digest := func(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }
	const kind = "application/vnd.docker."
	config := fmt.Appendf(nil, `{"architecture": %q, "os": "linux", "rootfs": {"type": "layers", "diff_ids": [%q]}}`, runtime.GOARCH, digest(layer.Bytes()))
	manifest := fmt.Appendf(nil, `{"schemaVersion": 2, "mediaType": %q, "config": {"mediaType": %q, "size": %d, "digest": %q},
		"layers": [{"mediaType": %q, "size": %d, "digest": %q}]}`, kind+"distribution.manifest.v2+json",
		kind+"container.image.v1+json", len(config), digest(config), kind+"image.rootfs.diff.tar.gzip", layer.Len(), digest(layer.Bytes()))
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		switch name := path.Base(r.URL.Path); name {
		case "v2":
		case "1", digest(manifest):
			out.Header().Set("Content-Type", kind+"distribution.manifest.v2+json")
			out.Header().Set("Content-Length", strconv.Itoa(len(manifest)))
			_, _ = out.Write(manifest)
		case digest(config):
			_, _ = out.Write(config)
		case digest(layer.Bytes()):
			out.Header().Set("Content-Length", strconv.Itoa(layer.Len()))
			_, _ = out.Write(layer.Next(layer.Len() / 2))
			select {
			case <-resume:
			case <-time.After(time.Minute):
			}
			_, _ = out.Write(layer.Bytes())
		default:
			http.NotFound(out, r)
		}
	}))
	w.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestAPullShowsProgress(t *testing.T) {
	w := newWorld(t, "")
	resume := make(chan struct{})
	address := registry(w, resume)
	var said []string
	partial := func(line string) bool { return strings.HasSuffix(line, " MB") }
	w.spec.Notify = func(line string) {
		if partial(line) && !slices.ContainsFunc(said, partial) {
			close(resume)
		}
		said = append(said, line)
	}
	w.spec.Policy.Container.Image = address + "/shell:1"
	t.Cleanup(func() { w.docker("rmi", "-f", address+"/shell:1") })
	w.start().prints("echo $PWD", w.dir)
	if !slices.ContainsFunc(said, partial) || !strings.HasPrefix(said[len(said)-1], "pulled") {
		t.Errorf("it said %q", said)
	}
	w.spec.Policy.Container.Image = address + "/shell:2"
	w.refused("cannot pull", "docker pull")
}
