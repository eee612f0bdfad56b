package packages

import (
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

func TestRequirementsAreSpelledAnew(t *testing.T) {
	for given, want := range map[string]string{
		"numpy":                               "numpy",
		"\ufeff Flask_Login \r\n":             "Flask_Login",
		"web.py":                              "web.py",
		"numpy <3":                            "numpy<3",
		"pandas [ Excel , a_b ]\t>= 2 , < 3":  "pandas[excel,a-b]>=2,<3",
		"a[] (==1.*)":                         "a==1.*",
		"torch==2.1.0+cpu":                    "torch==2.1.0+cpu",
		"a~=1!2.0rc1.post2.dev3":              "a~=1!2.0rc1.post2.dev3",
		`tomli;python_version<'3.11'`:         `tomli; python_version<'3.11'`,
		`a; "x" not in os_name or extra=="b"`: `a; "x" not in os_name or extra=="b"`,
		`a; (os_name=="a" or os_name=="b") and os_name!="c"`: `a; (os_name=="a" or os_name=="b") and os_name!="c"`,
	} {
		if got, err := parseRequirement(given, policy.InstallWheels); err != nil || got.text != want {
			t.Errorf("%q: got %q, %v; want %q", given, got.text, err, want)
		}
	}
}

func TestOnlyRequirementsPassInAnyMode(t *testing.T) {
	for _, given := range []string{
		"", " ", ".", "..", "./a", "/a", "a/b", "~", "-e .", "-rx", "--index-url=http://127.0.0.1/", "a --pre", "a\n--pre", "a\rb", "a b",
		"x.whl", "X.WHL", "x-1-py3-none-any.whl[a]", "x.tar.gz", "x.zip; os_name=='posix'", "x==1+a.zip", "requirements.txt",
		"a @ file:///a", "a @ ./a", "a@b", "file:a", "a\x00", "a\u00a0b", "ä", "a==", "a==latest", "a[b", "a[-b]", "a===../b", "a # b",
		"a;", "a; --pre", "a; os_name=='posix' --pre", "a; os_name=='x' @ b", "a; os_name==' --hash=x'", "a; os_name=='${HOME}'",
		"a; (os_name=='x'", "a; os_name=='x') or (os_name=='y'", "a; os_name=='x'; b", "a; nonsense=='x'", "a @ http://127.0.0.1/a\n--pre",
	} {
		for _, mode := range []policy.Install{policy.InstallWheels, policy.InstallAny} {
			if got, err := parseRequirement(given, mode); !fault.Is(err, fault.Invalid) || fault.From(err).Hint == "" {
				t.Errorf("%q with %s: got %q, %v", given, mode, got.text, err)
			}
		}
	}
}

func TestURLsNeedAny(t *testing.T) {
	for _, given := range []string{"http://127.0.0.1/a.whl", "a[b] @ https://me:dummy@127.0.0.1/a.tar.gz", "a@git+ssh://127.0.0.1/a@v1 ; os_name=='posix'"} {
		if _, err := parseRequirement(given, policy.InstallWheels); !fault.Is(err, fault.Denied) || strings.Contains(err.Error(), "dummy") {
			t.Errorf("%q with wheels: %v", given, err)
		}
		if got, err := parseRequirement(given, policy.InstallAny); err != nil || got.text != given {
			t.Errorf("%q with any: got %q, %v", given, got.text, err)
		}
	}
}

func TestLimitsOfAnInstall(t *testing.T) {
	many := strings.Fields(strings.Repeat("a ", maxRequirements+1))
	for code, texts := range map[fault.Code][][]string{fault.Invalid: {nil}, fault.TooLarge: {many, {strings.Repeat("a", maxRequirementLen+1)}}} {
		for _, list := range texts {
			if _, err := parseRequirements(list, policy.InstallWheels); !fault.Is(err, code) {
				t.Errorf("%d requirements: got %v, want %s", len(list), err, code)
			}
		}
	}
	if _, err := parseRequirements(many[1:], policy.InstallWheels); err != nil {
		t.Error(err)
	}
}

func TestAnInventoryIsOnlyNamesAndVersions(t *testing.T) {
	have := parseInventory("noise\nredoubt-python ../../x 3\nredoubt-python python3.13t 3.13.1\nredoubt-package A_b 2.0 x ../y\n" +
		"redoubt-package a.b 1.0\nredoubt-package ../c 1\nredoubt-package d 1/../2\nredoubt-package None None\n")
	if p := have.packages["a-b"]; have.library != "python3.13t" || len(have.packages) != 1 || p.version != "2.0" || len(p.extras) != 1 {
		t.Errorf("got %+v", have)
	}
}
