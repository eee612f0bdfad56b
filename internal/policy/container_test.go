package policy

import (
	"strings"
	"testing"
)

func TestACeilingBoundsContainers(t *testing.T) {
	const file = `{"container": {"drivers": ["kubernetes", "docker"], "images": ["team/*", "base:1"], "namespaces": ["agents"], "accept": ["proxy-only"]}}`
	const gVisorOnly = `{"container": {"drivers": ["docker"], "images": ["**"], "runtimes": ["runsc"]}}`
	for _, c := range []struct {
		ceiling string
		asked   Container
		refusal string
	}{
		{`{}`, Container{}, ""},
		{`{}`, Container{Driver: Docker}, "the docker driver"},
		{`{"container": {"drivers": ["docker"]}}`, Container{Driver: Docker}, "the image " + DefaultImage},
		{file, Container{}, "the local driver"},
		{file, Container{Driver: Docker, Image: "team/app:2", Accept: []string{ProxyOnly}}, ""},
		{file, Container{Driver: Docker, Image: "team/other/app"}, "the image"},
		{file, Container{Driver: Docker, Image: "base:12"}, "the image"},
		{file, Container{Driver: Docker, Image: "base:1", Runtime: "runc"}, "the runtime runc"},
		{file, Container{Driver: Docker, Image: "base:1", Accept: []string{ClusterNetwork}}, "the downgrade"},
		{file, Container{Driver: Kubernetes, Image: "base:1", Namespace: "agents"}, ""},
		{file, Container{Driver: Kubernetes, Image: "base:1", Namespace: "kube-system"}, "the namespace"},
		{file, Container{Driver: Kubernetes, Image: "base:1"}, "the default namespace"},
		{gVisorOnly, Container{Driver: Docker, Image: "a/b/c:1", Runtime: "runsc"}, ""},
		{gVisorOnly, Container{Driver: Docker}, "the default runtime"},
	} {
		most, err := ParseCeiling("ceiling.json", []byte(c.ceiling))
		if err != nil {
			t.Fatal(err)
		}
		p := Default()
		p.Container = c.asked
		most.Lower(&p)
		if err := most.Check(p, nil); (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v under %s: got %v, want %q", c.asked, c.ceiling, err, c.refusal)
		}
	}
}

func TestContainerSettings(t *testing.T) {
	inFile := Container{Driver: Kubernetes, Image: "base:1", Runtime: "gvisor", Namespace: "agents"}
	for _, c := range []struct {
		given   Container
		refusal string
	}{
		{Container{}, ""},
		{Container{Driver: Local}, ""},
		{Container{Driver: Docker, Image: "host:5000/a/b@sha256:0a", Workdir: "/testbed/"}, ""},
		{Container{Driver: Local, Image: "base:1"}, "no image"},
		{Container{Driver: Docker, Namespace: "agents"}, "no namespaces"},
		{Container{Driver: "k8s"}, "no driver"},
		{Container{Image: "--privileged"}, "cannot name an image"},
		{Container{Image: "team/../other"}, "cannot name an image"},
		{Container{Image: "a b"}, "cannot name an image"},
		{Container{Workdir: "testbed"}, "workdir"},
		{Container{Workdir: "/a/.."}, "workdir"},
		{Container{Workdir: "/proc/1"}, "workdir"},
		{Container{Namespace: "a/b"}, "not a name"},
	} {
		p := Default()
		p.Container = inFile
		p.Container.Overlay(c.given)
		if err := p.Validate(); (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: got %v, want %q", c.given, err, c.refusal)
		}
	}
}
