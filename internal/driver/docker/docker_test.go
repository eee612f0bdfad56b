package docker

import (
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	api "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
)

func TestTheEngineIsTheOneThatDockerWouldUse(t *testing.T) {
	home := t.TempDir()
	write := func(name, text string) {
		name = filepath.Join(home, ".docker", name)
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil || os.WriteFile(name, []byte(text), 0o600) != nil {
			t.Fatal(name, err)
		}
	}
	for name, host := range map[string]string{"rootless": "unix:///mine", "far": "ssh://far.invalid"} {
		write(fmt.Sprintf("contexts/meta/%x/meta.json", sha256.Sum256([]byte(name))), `{"Endpoints":{"docker":{"Host":"`+host+`"}}}`)
	}
	t.Setenv("HOME", home)
	t.Setenv("DOCKER_CONFIG", "")
	t.Setenv("DOCKER_CERT_PATH", home) // left from another engine
	const chosen = "\ufeff{\r\n\t\"currentContext\": \"rootless\"\r\n}"
	for _, c := range []struct{ config, context, host, want string }{
		{"", "", "", client.DefaultDockerHost},
		{chosen, "", "", "unix:///mine"},
		{chosen, "default", "", client.DefaultDockerHost},
		{chosen, "far", "", "ssh://far.invalid may be on another machine"},
		{chosen, "far", "unix:///named", "unix:///named"},
		{chosen, "gone", "", `no context "gone"`},
	} {
		write("config.json", c.config)
		t.Setenv("DOCKER_CONTEXT", c.context)
		t.Setenv("DOCKER_HOST", c.host)
		engine, err := newClient()
		if err == nil && engine.DaemonHost() != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v, %v", c, engine, err)
		}
	}

	// A gateway keeps to the first engine that it finds, but not to a refusal.
	t.Setenv("DOCKER_CONTEXT", "")
	b := new(backend)
	for _, context := range []string{"far", "rootless", "default"} {
		write("config.json", `{"currentContext":"`+context+`"}`)
		if engine, err := b.connect(); (err != nil) != (context == "far") || err == nil && engine.DaemonHost() != "unix:///mine" {
			t.Errorf("under the context %s: got %v, %v", context, engine, err)
		}
	}
}

func TestARefusalIsNotTakenForAnother(t *testing.T) {
	t.Chdir(t.TempDir()) // for a short address
	listener, err := net.Listen("unix", "engine")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:errcheck // it ends with the listener
		http.Error(w, r.URL.Query().Get("name"), http.StatusBadRequest)
	}))
	t.Setenv("DOCKER_HOST", "unix://engine")
	engine, err := newClient()
	if err != nil {
		t.Fatal(err)
	}
	for said, want := range map[string]string{
		"unknown or invalid runtime name: runsc":                                   "has no runtime",
		"Unknown runtime specified runsc":                                          "has no runtime",
		"bind source path does not exist: /home/me/runtime":                        "does not see this machine's files",
		"invalid reference format: repository name (Me/runtime) must be lowercase": "must be lowercase",
	} {
		options := client.ContainerCreateOptions{Name: said, Config: &api.Config{Image: "a"}, HostConfig: &api.HostConfig{Runtime: "runsc"}}
		if _, err := create(t.Context(), engine, options, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", said, err)
		}
	}
}
