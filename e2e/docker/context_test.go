//go:build box

package docker

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// The box has a /run of its own, so there is no engine at the usual socket.
func TestTheContextChoosesTheEngine(t *testing.T) {
	w := newWorld(t, busybox)
	w.docker("--config", w.root+"/docker", "context", "create", "box", "--docker", "host="+os.Getenv("DOCKER_HOST"))
	w.docker("--config", w.root+"/docker", "context", "use", "box")
	cmd := exec.Command(bin+"/redoubt", "run", "--no-checkpoint", "--driver", "docker", "--image", busybox, "--", "cat", "README")
	cmd.Dir, cmd.Env = w.dir, append(os.Environ(), "DOCKER_HOST=", "DOCKER_CONFIG="+w.root+"/docker")
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "hello") {
		t.Errorf("%v: %s", err, out)
	}
}
