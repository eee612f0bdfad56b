package daemon

import (
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/driver/docker"
	"github.com/redoubt-sandbox/redoubt/internal/driver/kubernetes"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// driverSettings are the variables that tell the drivers which engine and cluster to use, and how.
var driverSettings = []string{"DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_API_VERSION", "DOCKER_CONFIG", "KUBECONFIG", kubernetes.GuestImageVariable}

// Drivers returns the container drivers, by name. The program is the small one, which is their guest.
func Drivers(program string) map[string]driver.Containers {
	return map[string]driver.Containers{
		policy.Docker:     docker.New(program),
		policy.Kubernetes: kubernetes.New(program),
	}
}
