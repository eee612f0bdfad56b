package policy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Containers is where a ceiling lets sandboxes run.
type Containers struct {
	// Drivers is only the local one if it is empty.
	Drivers []string `json:"drivers,omitempty"`
	// Images are globs, matched against a name as it was given.
	Images []string `json:"images,omitempty"`
	// Runtimes and Namespaces permit only the default if they are empty, and otherwise only their own names.
	Runtimes   []string `json:"runtimes,omitempty"`
	Namespaces []string `json:"namespaces,omitempty"`
	Accept     []string `json:"accept,omitempty"`
}

func (most *Containers) keys() []key {
	return []key{
		{name: "drivers", read: stringList(&most.Drivers, checkDriver)},
		{name: "images", read: stringList(&most.Images, CheckGlob)},
		{name: "runtimes", read: stringList(&most.Runtimes, checkClusterName)},
		{name: "namespaces", read: stringList(&most.Namespaces, checkClusterName)},
		{name: "accept", read: stringList(&most.Accept, func(name string) error { return checkDowngrades([]string{name}) })},
	}
}

func (most Containers) check(c Container) error {
	if most.Drivers == nil {
		most.Drivers = []string{Local}
	}
	switch {
	case !slices.Contains(most.Drivers, c.DriverName()):
		return Exceeds("container.drivers", "the %s driver; it has %s", c.DriverName(), strings.Join(most.Drivers, ", "))
	case !c.Used():
		return nil
	case !slices.ContainsFunc(most.Images, func(glob string) bool { return doublestar.MatchUnvalidated(glob, c.ImageName()) }):
		return Exceeds("container.images", "the image %s", c.ImageName())
	}
	for _, name := range c.Accept {
		if !slices.Contains(most.Accept, name) {
			return Exceeds("container.accept", "the downgrade %s", name)
		}
	}
	if c.Driver != Kubernetes {
		most.Namespaces = nil
	}
	return cmp.Or(checkListed("runtime", c.Runtime, most.Runtimes), checkListed("namespace", c.Namespace, most.Namespaces))
}

func checkListed(what, name string, permitted []string) error {
	switch {
	case name == "" && len(permitted) == 0, slices.Contains(permitted, name):
		return nil
	case name == "":
		return Exceeds("container."+what+"s", "the default %s; name one of %s", what, strings.Join(permitted, ", "))
	}
	return Exceeds("container."+what+"s", "the %s %s", what, name)
}
