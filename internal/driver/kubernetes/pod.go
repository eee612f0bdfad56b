package kubernetes

import (
	"crypto/rand"
	"fmt"
	"math"
	"path"
	"runtime"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/driver/container"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// The containers of a sandbox's pod. Those before the last are init containers.
const (
	copyContainer    = "copy"
	loadContainer    = "load"
	sandboxContainer = "sandbox"
)

// Where the init containers see the volumes. A volume's own folder is root's, and git and a
// restore need a workspace that is the user's, so that is a folder which they make within one.
const (
	stagedWork      = "/.redoubt/work"
	workspaceFolder = "workspace"
	stagedWorkspace = stagedWork + "/" + workspaceFolder
)

// The load container waits for the programs to be sent to it, but not for ever: whoever was to send them may have died.
const (
	awaitPrograms  = `trap 'exit 0' USR1; mkdir -p "$0" || exit; sleep 600 & wait; echo the programs never came; exit 1`
	receiveProgram = `said=$({ cat >"$0" && chmod 555 "$0" && { test -z "$1" || "$0" "$1"; }; } 2>&1) || { echo "$said"; exit 1; }`
	releaseLoad    = `while kill -USR1 1; do sleep 1; done`
)

// The labels that every node has.
const osLabel, archLabel = "kubernetes.io/os", "kubernetes.io/arch"

// nobody has a name in nearly every image.
var nobody = account{65534, 65534}

// newPod gives a spec a name, and the labels by which it is found again.
func newPod(namespace string, mark driver.Mark, spec podSpec) pod {
	p := pod{Spec: spec}
	p.Namespace, p.Name = namespace, "redoubt-"+strings.ToLower(rand.Text()[:14])
	p.Labels = labels(mark)
	p.Labels["app.kubernetes.io/managed-by"] = "redoubt"
	p.Labels["sidecar.istio.io/inject"] = "false"
	// A sandbox's memory cannot be moved to another node.
	p.Annotations = map[string]string{
		"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true", "linkerd.io/inject": "disabled",
	}
	return p
}

func labels(mark driver.Mark) map[string]string {
	return map[string]string{container.OwnerLabel: mark.Owner, container.NameLabel: mark.Name}
}

// restrictedPod is valid under the Pod Security level "restricted", and is told nothing about the cluster.
func restrictedPod(p policy.Policy) podSpec {
	spec := podSpec{
		RestartPolicy: "Never", TerminationGracePeriodSeconds: 1, RuntimeClassName: p.Container.Runtime,
		NodeSelector: map[string]string{osLabel: "linux"},
		// The guest's stub, over TCP, since commands get no datagram sockets.
		DNSPolicy: "None", DNSConfig: dnsConfig{[]string{"127.0.0.1"}, []setting{{Name: "use-vc"}}},
		SecurityContext: podSecurity{RunAsNonRoot: true, Sysctls: []setting{{"net.ipv4.ip_unprivileged_port_start", "0"}}},
	}
	spec.SecurityContext.SeccompProfile.Type = "RuntimeDefault"
	return spec
}

func restrictedContainer(name string, p policy.Policy, as account, command ...string) containerSpec {
	c := containerSpec{
		Name: name, Image: p.Container.ImageName(), ImagePullPolicy: "IfNotPresent", WorkingDir: "/",
		Resources: resourcesFor(p.Limits), TerminationMessagePolicy: "FallbackToLogsOnError",
		SecurityContext: containerSecurity{account: as, ReadOnlyRootFilesystem: true},
	}
	c.SecurityContext.Capabilities.Drop = []string{"ALL"}
	for _, word := range command {
		c.Command = append(c.Command, strings.ReplaceAll(word, "$", "$$")) // or the kubelet expands $(NAME)
	}
	return c
}

// resourcesFor reserves all the memory but a tenth of the CPUs, since sandboxes mostly wait.
// What has no limit is left to the namespace's LimitRange.
func resourcesFor(limits policy.Limits) resources {
	r := resources{map[string]string{}, map[string]string{}}
	if limits.Memory > 0 {
		r.Limits["memory"] = fmt.Sprint(int64(limits.Memory))
	}
	if milli := math.Ceil(limits.CPUs * 1000); milli > 0 {
		r.Limits["cpu"], r.Requests["cpu"] = fmt.Sprintf("%.0fm", milli), fmt.Sprintf("%.0fm", math.Ceil(milli/10))
	}
	return r
}

// sandboxPod depends on no part of the policy that the guest enforces, so one pod can serve many specs.
// With no guestImage, the programs must be sent to its load container.
func sandboxPod(spec driver.Spec, user imageUser, guestImage string) podSpec {
	p, pod := spec.Policy, restrictedPod(spec.Policy)
	main := restrictedContainer(sandboxContainer, p, user.account, container.GuestCommand()...)
	attach := func(m mount) {
		pod.Volumes = append(pod.Volumes, volume{m.Name, &struct{}{}})
		main.VolumeMounts = append(main.VolumeMounts, m)
	}
	attach(mount{Name: "guest", MountPath: path.Dir(container.ProgramDir)})
	attach(mount{Name: "programs", MountPath: container.ProgramDir, ReadOnly: true})
	if spec.Apart != "/tmp" {
		attach(mount{Name: "tmp", MountPath: "/tmp"})
	}
	staged := mount{Name: "work", MountPath: stagedWork}
	workspace := mount{Name: staged.Name, MountPath: spec.Apart, SubPath: workspaceFolder}
	if p.Container.Workdir == "" || user.standsIn {
		attach(workspace)
	} else {
		pod.Volumes = append(pod.Volumes, volume{staged.Name, &struct{}{}})
	}
	if home := homeAbove(spec.Apart); home != "" && p.Container.Workdir == "" {
		attach(mount{Name: "above", MountPath: home})
	}
	main.SecurityContext.ReadOnlyRootFilesystem = p.Container.Workdir == ""

	if user.standsIn {
		copier := restrictedContainer(copyContainer, p, user.account, "sh", "-c", `cp -a "$0"/. "$1"`, spec.Apart, stagedWorkspace)
		copier.VolumeMounts = []mount{staged}
		pod.InitContainers = append(pod.InitContainers, copier)
	}
	loader := restrictedContainer(loadContainer, p, user.account, "sh", "-c", awaitPrograms, stagedWorkspace)
	if guestImage != "" {
		loader = restrictedContainer(loadContainer, p, user.account, "redoubt", "--contained-install", container.ProgramDir, stagedWorkspace)
		loader.Image = guestImage
	} else {
		pod.NodeSelector[archLabel] = runtime.GOARCH // that of the programs
	}
	loader.VolumeMounts = []mount{{Name: "programs", MountPath: container.ProgramDir}, staged}
	pod.InitContainers, pod.Containers = append(pod.InitContainers, loader), []containerSpec{main}
	return pod
}

// homeAbove is the home folder that a path is within, or "". An image's own is often closed to other users.
func homeAbove(dir string) string {
	switch parts := strings.Split(dir, "/"); {
	case len(parts) > 2 && parts[1] == "root":
		return "/root"
	case len(parts) > 3 && parts[1] == "home":
		return "/home/" + parts[2]
	}
	return ""
}
