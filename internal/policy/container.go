package policy

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// The drivers.
const (
	Local      = "local"
	Docker     = "docker"
	Kubernetes = "kubernetes"
)

// Drivers returns their names.
func Drivers() []string { return []string{Local, Docker, Kubernetes} }

// DefaultImage is the one that make sandbox-image builds.
const DefaultImage = "localhost/redoubt-sandbox:latest"

const maxImage, maxClusterName = 512, 253

// Container says where a sandbox runs. The zero value is this machine, in no container.
type Container struct {
	Driver string `json:"driver,omitempty"`
	Image  string `json:"image,omitempty"`
	// Workdir makes that folder of the image the workspace, with the image's variables and user.
	Workdir string `json:"workdir,omitempty"`
	// Runtime is one of Docker's, or a RuntimeClass.
	Runtime string `json:"runtime,omitempty"`
	// Namespace is Kubernetes'. By default it is the kubeconfig's, or that of the gateway's own pod.
	Namespace string `json:"namespace,omitempty"`
	// Accept names the Downgrades that the caller prefers to a refusal.
	Accept []string `json:"accept,omitempty"`
}

// Used reports whether the sandbox runs in a container.
func (c Container) Used() bool { return c.DriverName() != Local }

// DriverName is Driver, with its default.
func (c Container) DriverName() string { return cmp.Or(c.Driver, Local) }

// ImageName is Image, with its default.
func (c Container) ImageName() string { return cmp.Or(c.Image, DefaultImage) }

// Overlay lays the settings that are given over c. Those that belong to a
// driver are not carried to another, so that naming the driver is enough to move.
func (c *Container) Overlay(given Container) {
	if given.Driver != "" && given.Driver != c.DriverName() {
		if c.Runtime, c.Namespace = "", ""; given.Driver == Local {
			*c = Container{}
		}
	}
	*c = Container{
		cmp.Or(given.Driver, c.Driver), cmp.Or(given.Image, c.Image), cmp.Or(given.Workdir, c.Workdir),
		cmp.Or(given.Runtime, c.Runtime), cmp.Or(given.Namespace, c.Namespace), slices.Concat(c.Accept, given.Accept),
	}
}

func (c Container) validate() error {
	if err := cmp.Or(
		unlessEmpty(c.Driver, checkDriver), unlessEmpty(c.Image, checkImage), unlessEmpty(c.Workdir, checkWorkdir),
		labelled("runtime", unlessEmpty(c.Runtime, checkClusterName)), labelled("namespace", unlessEmpty(c.Namespace, checkClusterName)),
		checkDowngrades(c.Accept),
	); err != nil {
		return err
	}
	switch {
	case c.Namespace != "" && c.Driver != Kubernetes:
		return fault.New(fault.Invalid, "the %s driver has no namespaces", c.DriverName()).WithHint("leave namespace out, or choose the driver kubernetes")
	case !c.Used() && c.Image+c.Workdir+c.Runtime != "":
		return fault.New(fault.Invalid, "the local driver runs this machine's own programs, and has no image, workdir or runtime").
			WithHint("choose the driver docker or kubernetes")
	}
	return nil
}

func unlessEmpty(text string, check func(string) error) error {
	if text == "" {
		return nil
	}
	return check(text)
}

func checkDriver(name string) error {
	if slices.Contains(Drivers(), name) {
		return nil
	}
	err := fault.New(fault.Invalid, "there is no driver %.40q", name).WithHint("use local, docker or kubernetes")
	if closest := Closest(name, Drivers()); closest != "" {
		return err.WithHint("did you mean %s?", closest)
	}
	return err
}

const alphanumerics = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

// checkImage leaves the finer points to the engine or the cluster.
func checkImage(name string) error {
	if name == "" || len(name) > maxImage || strings.Trim(name, alphanumerics+"._-/:@[]") != "" || name[0] == '-' || strings.Contains(name, "..") {
		return fault.New(fault.Invalid, "%.80q cannot name an image", name).WithHint("write NAME, NAME:TAG or NAME@DIGEST")
	}
	return nil
}

func checkWorkdir(dir string) error {
	if clean := path.Clean(dir); !path.IsAbs(dir) || clean == "/" || Trees([]string{"/proc", "/sys", "/dev", "/.redoubt"}).Hold(clean) {
		return fault.New(fault.Invalid, "%.200q cannot be the workdir", dir).WithHint("give the whole path of a folder in the image, such as /testbed")
	}
	return checkPathText(dir)
}

func checkClusterName(name string) error {
	if name == "" || len(name) > maxClusterName || strings.Trim(name, alphanumerics+"._-") != "" {
		return fault.New(fault.Invalid, "%.80q is not a name", name).WithHint("use letters, digits, dots, dashes and underscores")
	}
	return nil
}

// keys is the policy file's section.
func (c *Container) keys() []key {
	text := func(to *string, check func(string) error) reader {
		return func(n node) (err error) {
			if *to, err = n.text(); err != nil {
				return err
			}
			return n.locate(check(*to))
		}
	}
	return []key{
		{name: "driver", read: text(&c.Driver, checkDriver)},
		{name: "image", read: text(&c.Image, checkImage)},
		{name: "workdir", read: text(&c.Workdir, checkWorkdir)},
		{name: "runtime", read: text(&c.Runtime, checkClusterName)},
		{name: "namespace", read: text(&c.Namespace, checkClusterName)},
		{name: "accept", read: func(n node) error {
			return n.each(func(item node) error {
				name, err := item.text()
				c.Accept = append(c.Accept, name)
				return cmp.Or(err, item.locate(checkDowngrades([]string{name})))
			})
		}},
	}
}
