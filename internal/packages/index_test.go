package packages

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

const pipConf = `# the company's index
[DEFAULT]
retries = 2

[global]
Index_URL: http://me:a%23b;c@127.0.0.1:1/simple
--default-timeout=60
extra-index-url =
    http://127.0.0.1:2/a
    ; retired

	 http://127.0.0.1:2/b
cert = /global.pem

[install]
  cert = /install.pem
  proxy =
[download]
no-index = true
`

func TestPipsFileAsPeopleSaveIt(t *testing.T) {
	wide := []byte("\xff\xfe")
	for _, unit := range utf16.Encode([]rune(pipConf)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	want := map[string]string{
		"retries": "2", "index-url": "http://me:a%23b;c@127.0.0.1:1/simple", "timeout": "60",
		"extra-index-url": "http://127.0.0.1:2/a\nhttp://127.0.0.1:2/b", "cert": "/install.pem",
	}
	for name, text := range map[string]string{
		"plain": pipConf, "BOM": "\ufeff" + pipConf, "UTF-16": string(wide), "CRLF": strings.ReplaceAll(pipConf, "\n", "\r\n"),
		"CR": strings.ReplaceAll(pipConf, "\n", "\r"), "trailing spaces": strings.ReplaceAll(pipConf, "\n", " \t\n"),
		"no last newline": strings.TrimSpace(pipConf), "a comment in Latin-1": "# caf\xe9\n" + pipConf,
	} {
		settings := pipSettings{}
		if err := settings.merge("pip.conf", []byte(text)); err != nil || !maps.Equal(settings.forInstall(nil), want) {
			t.Errorf("%s: got %q, %v", name, settings.forInstall(nil), err)
		}
	}
}

func TestABadFileIsNamedAndNotQuoted(t *testing.T) {
	for text, where := range map[string]string{"index-url = dummy": "pip.conf:1", "[global]\n\ndummy": "pip.conf:3", "[global]\n= dummy": "pip.conf:2"} {
		if err := (pipSettings{}).merge("pip.conf", []byte(text)); err == nil || !strings.Contains(err.Error(), where) || strings.Contains(err.Error(), "dummy") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestNetrc(t *testing.T) {
	got := parseNetrc("# mine\nmachine A.test login me password #1 # note\nmacdef init\nmachine no\n\n" +
		"machine b.test\n\taccount x\n\tlogin \"a b\"\n\tpassword \"c\\\"d\"\ndefault login anyone password default")
	want := []login{{"a.test", "me", "#1"}, {"b.test", "a b", `c"d`}, {"", "anyone", "default"}}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if again := parseNetrc(want[1].String()); !slices.Equal(again, want[1:2]) {
		t.Errorf("read back as %q", again)
	}
}

func TestNoSpellingOfASecretPassesHoweverItIsSplit(t *testing.T) {
	i := &index{
		url: "http://me:dummy%2Fone@127.0.0.1/simple", extra: []string{"http://dummy-token@127.0.0.1/dummy-key-in-a-path/simple"},
		proxies: policy.Environ{"http_proxy": "me:dummy-proxy@127.0.0.1"}, logins: []login{{"h", "me", "dummy-netrc"}},
	}
	text := i.url + " " + i.extra[0] + "\ndummy/one dummy%2Fone dummy-token dummy-proxy Basic bWU6ZHVtbXkvb25l\nkept dummy-netrc"
	for size := 1; size < len(text); size++ {
		var out strings.Builder
		r := newRedactor(&out, i.secrets())
		for piece := range slices.Chunk([]byte(text), size) {
			_, _ = r.Write(piece)
		}
		if _ = r.flush(); strings.Contains(out.String(), "dummy") || strings.Contains(out.String(), "bWU6") || !strings.Contains(out.String(), "kept") {
			t.Fatalf("in pieces of %d: %s", size, &out)
		}
	}
}

// configured reads the index of a user with these files, whose workspace is "work". ROOT stands for their folder.
func configured(t *testing.T, files map[string]string, env policy.Environ, protect ...string) (*index, error) {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	expect.OK(t, err)
	files["work/keep"], files["home/keep"] = "", ""
	for name, text := range files {
		expect.OK(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		expect.OK(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o644))
	}
	env["HOME"], env["XDG_CONFIG_DIRS"] = "ROOT/home", "ROOT/xdg"
	for name, value := range env {
		env[name] = strings.ReplaceAll(value, "ROOT", root)
	}
	p := policy.Default()
	p.Protect = protect
	v, err := view.Build(p, view.Host{Env: env, Cwd: root + "/work"})
	expect.OK(t, err)
	return readIndex(v, env)
}

func TestSettingsComeInPipsOrder(t *testing.T) {
	conf := func(section, name string) string { return "[" + section + "]\nindex-url = http://127.0.0.1/" + name }
	old, user := "home/.pip/pip.conf", "home/.config/pip/pip.conf"
	for want, c := range map[string]struct {
		files map[string]string
		env   policy.Environ
	}{
		"old":      {map[string]string{"xdg/pip/pip.conf": conf("global", "xdg"), old: conf("global", "old")}, policy.Environ{}},
		"user":     {map[string]string{old: conf("global", "old"), user: conf("global", "user")}, policy.Environ{"PIP_CONFIG_FILE": "ROOT/missing"}},
		"install":  {map[string]string{old: conf("install", "install"), user: conf("global", "user")}, policy.Environ{"PIP_INDEX_URL": ""}},
		"named":    {map[string]string{user: conf("install", "user"), "named": conf("global", "named")}, policy.Environ{"PIP_CONFIG_FILE": "ROOT/named"}},
		"variable": {map[string]string{user: conf("install", "user")}, policy.Environ{"PIP_INDEX_URL": "http://127.0.0.1/variable"}},
		"":         {map[string]string{user: conf("global", "user")}, policy.Environ{"PIP_CONFIG_FILE": "/dev/null"}},
	} {
		if got, err := configured(t, c.files, c.env); err != nil || strings.TrimPrefix(got.url, "http://127.0.0.1/") != want {
			t.Errorf("want %q, got %+v, %v", want, got, err)
		}
	}
}

func TestAValueThatPipWouldMisreadIsRefused(t *testing.T) {
	for _, line := range []string{
		`extra-index-url = "http://me:dummy@127.0.0.1/"`, "index-url = http://127.0.0.1/ # dummy", "index-url = http://me:dummy/x@127.0.0.1/",
		"index-url = 127.0.0.1/dummy", "no-index = maybe", "timeout = 1m", "client-cert = missing.pem",
	} {
		_, err := configured(t, map[string]string{"home/.pip/pip.conf": "[global]\n" + line}, policy.Environ{})
		if name, _, _ := strings.Cut(line, " "); !fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), name) || strings.Contains(err.Error(), "dummy") {
			t.Errorf("%s: %v", line, err)
		}
	}
}

func TestWhatTheSandboxCanWriteIsNotTrusted(t *testing.T) {
	for _, name := range []string{"PIP_CONFIG_FILE", "PIP_FIND_LINKS", "PIP_CERT", "PIP_CLIENT_CERT", "NETRC"} {
		read := func(protect ...string) error {
			env := policy.Environ{"PIP_INDEX_URL": "http://127.0.0.1/", name: "ROOT/work/file"}
			_, err := configured(t, map[string]string{"work/file": ""}, env, protect...)
			return err
		}
		if refused, allowed := read(), read("file"); !fault.Is(refused, fault.Denied) || allowed != nil {
			t.Errorf("%s: got %v, and once protected %v", name, refused, allowed)
		}
	}
}

func TestTheInstallerGetsOnlyTheIndexsLogin(t *testing.T) {
	got, err := configured(t, map[string]string{"home/.netrc": "machine other.test login a password b\r\nmachine 127.0.0.1 login c password d\r\n"},
		policy.Environ{"PIP_CONFIG_FILE": "/dev/null", "PIP_INDEX_URL": "http://127.0.0.1:1/", "PIP_PROXY": "127.0.0.1:2", "NO_PROXY": "*", "PIP_DEFAULT_TIMEOUT": "1.5"})
	expect.OK(t, err)
	want := &index{
		url: "http://127.0.0.1:1/", trusted: []string{}, timeout: "2", logins: []login{{"127.0.0.1", "c", "d"}},
		proxies: policy.Environ{"http_proxy": "http://127.0.0.1:2", "https_proxy": "http://127.0.0.1:2"},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}
