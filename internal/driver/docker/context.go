package docker

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/moby/client"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// newClient connects to nothing yet. It leaves the variables for TLS aside, which are for other engines.
func newClient() (*client.Client, error) {
	host, err := findHost()
	if err != nil {
		return nil, fault.New(fault.Invalid, "cannot tell which Docker engine is meant: %w", err).
			WithHint("choose one that docker context ls lists, or name its socket in DOCKER_HOST")
	} else if !strings.HasPrefix(host, "unix://") {
		return nil, fault.New(fault.Unsupported, "the engine at %s may be on another machine, and could not mount this one's files", host).
			WithHint("name its Unix socket in DOCKER_HOST, or run a gateway on its machine")
	}
	engine, err := client.New(client.WithHost(host), client.WithAPIVersionFromEnv())
	if err != nil {
		return nil, fault.New(fault.Invalid, "cannot use Docker's settings: %w", err).WithHint("correct DOCKER_HOST and DOCKER_API_VERSION, or unset them")
	}
	return engine, nil
}

// findHost returns the engine that the docker command would use.
func findHost() (string, error) {
	if host := os.Getenv(client.EnvOverrideHost); host != "" {
		return host, nil
	}
	dir, name := os.Getenv("DOCKER_CONFIG"), os.Getenv("DOCKER_CONTEXT")
	if home := os.Getenv("HOME"); dir == "" && home != "" {
		dir = filepath.Join(home, ".docker")
	}
	if name == "" && dir != "" {
		var config struct{ CurrentContext string }
		_ = readJSON(filepath.Join(dir, "config.json"), &config) // docker goes on without it too
		name = config.CurrentContext
	}
	if cmp.Or(name, "default") == "default" {
		return client.DefaultDockerHost, nil
	}
	var context struct {
		Endpoints struct{ Docker struct{ Host string } }
	}
	err := fs.ErrNotExist
	if dir != "" {
		err = readJSON(filepath.Join(dir, "contexts", "meta", fmt.Sprintf("%x", sha256.Sum256([]byte(name))), "meta.json"), &context)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("there is no context %q", name)
	} else if err != nil {
		return "", fmt.Errorf("read the context %q: %w", name, err)
	}
	return cmp.Or(context.Endpoints.Docker.Host, client.DefaultDockerHost), nil
}

func readJSON(name string, into any) error {
	data, err := os.ReadFile(name)
	return cmp.Or(err, json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), into))
}
