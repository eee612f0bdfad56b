package kubernetes

import (
	"encoding/json"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

func TestKubeconfigsAsPeopleSaveThem(t *testing.T) {
	const good = `current-context: c
contexts: [{name: c, context: {cluster: k, namespace: team}}]
clusters: [{name: k, cluster: {server: "https://cluster.invalid"}}]
`
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Setenv("HOME", t.TempDir())
	for text, want := range map[string]string{
		good:                                   "team",
		"\ufeff" + good:                        "team",
		strings.ReplaceAll(good, "\n", "\r\n"): "team",
		strings.Replace(good, ", namespace: team", "", 1):    "default",
		strings.Replace(good, "context: c", "context: x", 1): "context was not found",
		"":        "set KUBECONFIG",
		"a: [b\n": "cannot use the kubeconfig",
	} {
		path := t.TempDir() + "/config"
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		t.Setenv("KUBECONFIG", path)
		var got string
		if c, err := loadCluster(); err != nil {
			got = err.Error() + fault.From(err).Hint
		} else {
			got = c.namespace
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
}

func decode(t *testing.T, text string) (p pod) {
	if err := json.Unmarshal([]byte(text), &p); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestWhyAPodEnded(t *testing.T) {
	const deleted = `"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}`
	const target = `"status": {"conditions": [{"type": "DisruptionTarget", "status": "True", "message": "preempted"}]}`
	ended := func(name, how string) string {
		return `"status": {"containerStatuses": [{"name": "` + name + `", "state": {"terminated": {` + how + `}}}]}`
	}
	for fields, want := range map[string]string{
		`"status": {"phase": "Running"}`: "",
		deleted:                          "it was deleted",
		target:                           "",
		deleted + "," + target:           "it was evicted: preempted",
		`"status": {"phase": "Failed", "reason": "Evicted", "message": "disk"}`: "the node ended it (Evicted): disk",
		ended("load", `"exitCode": 0`):                                          "",
		ended("sandbox", `"exitCode": 0`):                                       "it ended with status 0",
		ended("sandbox", `"exitCode": 137, "reason": "OOMKilled"`):              "it ran out of memory",
		// The runtime also says so if only some command was killed, at any time.
		ended("sandbox", `"exitCode": 1, "reason": "OOMKilled", "message": "bye\n"`): "it ended with status 1: bye",
	} {
		if got := ending(decode(t, "{"+fields+"}")); got != want {
			t.Errorf("%s: got %q, want %q", fields, got, want)
		}
	}
}

func TestAPodWaitsForANodeThatIsComing(t *testing.T) {
	p := decode(t, `{"status": {"conditions": [{"type": "PodScheduled", "status": "False"}]}}`)
	if obstacle(p, nil) == nil || obstacle(p, []event{{cause{Reason: "TriggeredScaleUp"}}}) != nil {
		t.Error("only a pod that no autoscaler has taken on is stuck")
	}
}

func TestAPodGoesWhereItsProgramsRun(t *testing.T) {
	for image, arch := range map[string]string{"": runtime.GOARCH, "redoubt:1": ""} {
		if got := sandboxPod(driver.Spec{}, imageUser{}, image).NodeSelector; got[archLabel] != arch || got[osLabel] != "linux" {
			t.Errorf("with the guest image %q: %v", image, got)
		}
	}
}

func TestWhatAdmissionMayNotAdd(t *testing.T) {
	for spec, want := range map[string]string{
		`{"volumes": [{"name": "scratch", "emptyDir": {}}]}`: "",
		`{"volumes": [{"name": "cloud", "projected": {}}]}`:  "the volume cloud",
		`{"initContainers": [{"name": "mesh"}]}`:             "the container mesh",
		`{"hostNetwork": true}`:                              "a namespace of the node's",
	} {
		if got := additions(podSpec{}, decode(t, `{"spec": `+spec+`}`).Spec); got != want {
			t.Errorf("%s: got %q, want %q", spec, got, want)
		}
	}
}

func TestAUserThatIsRootOrUnknown(t *testing.T) {
	const passwd = "toor:x:0:0::/:/bin/sh\nodd:x:-1:0::/:/bin/sh\n"
	if user, err := readUser("non-numeric user (toor)", passwd); err != nil || user != (imageUser{nobody, true}) {
		t.Errorf("root by another name is %v, %v", user, err)
	}
	for _, said := range []string{"non-numeric user (odd)", "non-numeric user (absent)", ":", ""} {
		if user, err := readUser(said, passwd); err == nil {
			t.Errorf("%q gave %v", said, user)
		}
	}
}
