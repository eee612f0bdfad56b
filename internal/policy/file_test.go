package policy

import (
	"encoding/binary"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

const everyKey = `// A comment with "quotes" and [[[.
{
  "$schema": "policy.schema.json",
  "filesystem": {
    "allowRead": ["/data"], "allowWrite": ["~/out", "//x/*"], /* both */
    "denyRead": ["sécret😀"], "denyWrite": ["go.mod"], "allowGitConfig": true,
    "unhide": [".env"], "unprotect": [".vscode"], "copyHome": [".gitconfig"], "shareHome": true,
  },
  "mandatoryDenySearchDepth": 5,
  "credentials": {
    "files": [{"path": "~/.netrc", "mode": "deny"}],
    "envVars": [{"name": "TOKEN", "mode": "deny"}],
  },
  "network": {"mode": "public", "allowedDomains": ["a.example"], "deniedDomains": ["*:22"], "deniedResolvedAddresses": ["192.0.2.0/24"],
    "publish": [80, "81:82"], "hostPorts": [5432], "secrets": ["KEY@b.example"], "allowLocalBinding": true, "allowUnixSockets": ["~/s"]},
  "env": ["CI", "TOKEN=\"dummy\""],
  "install": " Any", "gpu": true,
  "limits": {"timeout": "1m30s", "memory": "1.5G", "cpus": 0.5, "pids": 0},
  "checkpoints": {"auto": false, "exclude": ["build"], "maxFiles": 1e6, "maxSize": 1024, "keepRuns": 2,
    "keepDays": 3, "quota": "4G", "minFree": "5M"},
} // the end`

func asUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestMergeReadsEveryKey(t *testing.T) {
	want := Policy{
		Workspace: ".", SearchDepth: 5, Network: NetPublic, Install: InstallAny, GPU: true, ShareHome: true,
		Reach: Reach{
			Allow: []string{"a.example"}, Deny: []string{"*:22"}, DenyAddresses: []string{"192.0.2.0/24"}, Publish: []string{"80", "81:82"},
			HostPorts: []int{5432}, Secrets: []string{"KEY@b.example"}, LocalBinding: true, UnixSockets: []string{"~/s"},
		},
		ReadOnly: []string{"/data"}, ReadWrite: []string{"~/out", "//x/*"},
		Hide: []string{"earlier", "sécret😀", "~/.netrc"}, Protect: []string{"go.mod"},
		Unhide: []string{".env"}, Unprotect: []string{"**/.git/config", ".vscode"},
		CopyHome: []string{".gitconfig"}, Env: []string{"EARLIER", "CI", `TOKEN="dummy"`},
		Limits: Limits{Timeout: 90 * time.Second, Memory: 3 << 29, CPUs: 0.5},
		Checkpoints: Checkpoints{
			Exclude: []string{"build"}, MaxFiles: 1e6, MaxSize: 1024, KeepRuns: 2, KeepDays: 3, Quota: 4 << 30, MinFree: 5 << 20,
		},
	}
	for name, data := range map[string]string{
		"plain":    everyKey,
		"BOM":      "\ufeff" + everyKey,
		"CRLF":     strings.ReplaceAll(everyKey, "\n", "\r\n"),
		"CR":       strings.ReplaceAll(everyKey, "\n", "\r"),
		"UTF-16LE": asUTF16(everyKey, binary.LittleEndian),
		"UTF-16BE": asUTF16(everyKey, binary.BigEndian),
	} {
		t.Run(name, func(t *testing.T) {
			p := Default()
			p.Hide, p.Env = []string{"earlier"}, []string{"EARLIER"}
			if err := p.Merge("p.json", []byte(data)); err != nil || !reflect.DeepEqual(p, want) {
				t.Errorf("got %+v, %v\nwant %+v", p, err, want)
			}
		})
	}
}

func TestMergeAcceptsFilesThatChangeNothing(t *testing.T) {
	for _, data := range []string{
		"", " \n", "\ufeff", "// only this", "/* a\nb */", "{}",
		`{"network": {"allowedDomains": [], "deniedDomains": [], "allowLocalBinding": false,
		  "allowUnixSockets": [], "httpProxyPort": null, "mitmProxy": {}, "allowMachLookup": ["x"]}}`,
		`{"filesystem": {"denyRead": [], "disabled": false, "allowGitConfig": false}, "limits": {"cpus": 0}}`,
		`{"allowPty": true, "ignoreViolations": {"*": ["/x"]}, "ripgrep": {"command": "rg"},
		  "git": {"safeDirectories": ["."]}, "enableWeakerNestedSandbox": false}`,
	} {
		p := Default()
		if err := p.Merge("p.json", []byte(data)); err != nil || !reflect.DeepEqual(p, Default()) {
			t.Errorf("%q: got %+v, %v", data, p, err)
		}
	}
}

func TestMergeRefusesKeys(t *testing.T) {
	for members, cause := range map[string]string{
		`"filesytem": {}`:                                                     `probably "filesystem"`,
		`"limits": {"Memory": 0}`:                                             `probably "memory"`,
		`"denyRead": []`:                                                      "belongs under filesystem",
		`"deny_read": []`:                                                     `probably "denyRead", which belongs under filesystem`,
		`"limits": {"install": " Any", "gpu": true}`:                          "belongs at the top level",
		`"limits.memory": "1G"`:                                               `"limits": {"memory": ...}`,
		`"banana": 1`:                                                         `unknown key "banana"`,
		`"gpu": false, "\u0067pu": true`:                                      "appears twice",
		`"workspace": "/"`:                                                    "cannot set the workspace",
		`"gpu": "yes"`:                                                        "expected true or false, found a string",
		`"limits": null`:                                                      "expected an object, found null",
		`"env": {"A": "b"}`:                                                   "NAME=VALUE",
		`"env": ["=secret"]`:                                                  "has no name",
		`"env": ["A=secret\q"]`:                                               "unknown escape",
		`"filesystem": {"denyRead": "a"}`:                                     "filesystem.denyRead: expected a list",
		`"filesystem": {"denyRead": ["a", 1]}`:                                "expected a string",
		`"filesystem": {"denyRead": ["a", "["]}`:                              "not a valid glob",
		`"limits": {"memory": 512}`:                                           "a bare number is bytes",
		`"limits": {"memory": 512M}`:                                          "double quotes",
		`"limits": {"timeout": -1}`:                                           "negative",
		`"limits": {"pids": 1.5}`:                                             "whole number",
		`"mandatoryDenySearchDepth": 11`:                                      "from 1 to 10",
		`"checkpoints": {"exclude": ["/a"]}`:                                  "not relative",
		`"network": {"httpProxyPort": 8080}`:                                  "own proxy",
		`"network": {"allowedDomains": ["https://a.example/v1"]}`:             "write a.example",
		`"network": {"allowedDomains": ["a.example"], "mode": "none"}`:        "does not go with",
		`"network": {"deniedResolvedAddresses": ["a.example"]}`:               "neither an address nor a range",
		`"network": {"publish": ["0.0.0.0:80:80"]}`:                           "[HOSTPORT:]PORT",
		`"network": {"hostPorts": [65536]}`:                                   "not a port",
		`"network": {"allowAllUnixSockets": true}`:                            "Unix sockets",
		`"enableWeakerNestedSandbox": true`:                                   "/proc",
		`"filesystem": {"disabled": true}`:                                    "always confined",
		`"credentials": {"files": [{"mode": "deny"}]}`:                        "has no path",
		`"credentials": {"files": [{"pth": "a"}]}`:                            `probably "path"`,
		`"credentials": {"files": [{"name": "a"}]}`:                           `unknown key "name"`,
		`"credentials": {"files": [{"mode": "allow"}]}`:                       `unknown mode "allow"`,
		`"network": {"deniedDomains": ["a.example"], "mode": "host"}`:         `network mode "host"`,
		`"credentials": {"envVars": [{"injectHosts": [], "mode": "mask"}]}`:   "cannot mask",
		`"credentials": {"envVars": [{"name": "AWS_KEY"}]}, "env": ["AWS_*"]`: `passed by "AWS_*"`,
	} {
		t.Run(members, func(t *testing.T) {
			spare := []string{"kept", "kept"}
			p := Default()
			p.Hide = spare[:1]
			before := p
			err := p.Merge("p.json", []byte("{\r\n\"allowPty\": true, /* \n */ "+members+"\n}"))
			wantInvalid(t, err, "p.json:3: ", cause)
			if !reflect.DeepEqual(p, before) || spare[1] != "kept" {
				t.Errorf("the policy changed to %+v, beside %q", p, spare)
			}
			if strings.Contains(err.Error(), "secret") {
				t.Errorf("%q shows a variable's value", err)
			}
		})
	}
}

func TestMergeRefusesFiles(t *testing.T) {
	for _, tc := range []struct{ name, data, cause string }{
		{"list", "\n[]", "p.json:2: expected an object, found a list"},
		{"cut short", "{\n\"gpu\": true\n", "p.json:2: the file ends too early"},
		{"missing comma", "{\"gpu\": true\n\"env\": []}", "p.json:2: invalid character"},
		{"two values", "{}\n{}", "p.json:2: invalid character"},
		{"open string", "{\n\"gpu: true\n}", "p.json:2: a string is not closed"},
		{"open comment", "\n/* {}", "p.json:2: a comment is never closed"},
		{"line separator in a comment", "// a\u2028{\"gpu\": true}", "p.json:1: invalid character"},
		{"Latin-1", "{\n\"env\": [\"A=\xe9\"]}", "p.json:2: the file is not UTF-8"},
		{"UTF-16 without a mark", "{\x00}\x00", "p.json:1: the file is not UTF-8"},
		{"half a UTF-16 unit", "\xff\xfe{\x00}\x00 ", "p.json:1: the file is not UTF-8"},
		{"deep", strings.Repeat("[", MaxFileSize), "p.json:1: values are nested more than 32"},
		{"large", strings.Repeat(" ", MaxFileSize+1), "larger than 1 MiB"},
		{"long key", `{"` + strings.Repeat("k", MaxFileSize/2) + `": 1}`, "p.json:1: unknown key"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			p := Default()
			err := p.Merge("p.json", []byte(tc.data))
			wantInvalid(t, err, tc.cause)
			if len(err.Error()) > 200 {
				t.Errorf("the message is %d bytes long", len(err.Error()))
			}
		})
	}
}

func FuzzMergeKeepsPolicyValid(f *testing.F) {
	f.Add([]byte(everyKey))
	f.Fuzz(func(t *testing.T, data []byte) {
		p := Default()
		if err := p.Merge("p.json", data); err != nil {
			wantInvalid(t, err, "p.json:")
		}
		if err := p.Validate(); err != nil {
			t.Error(err)
		}
	})
}
