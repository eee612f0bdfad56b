package packages

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// An installer must get one requirement, and never an option, a file or a URL.
func FuzzRequirement(f *testing.F) {
	f.Add("Pandas [Excel, a_b] (>=2 , <3.*) ; (python_version<'3.11') and extra not in \"a\"")
	f.Add("a @ https://example.invalid/a.whl")
	f.Fuzz(func(t *testing.T, text string) {
		r, err := parseRequirement(text, policy.InstallWheels)
		if err != nil {
			return
		}
		head, _, _ := strings.Cut(r.text, ";")
		if r.name == "" || strings.ContainsAny(r.text, "\r\n\x00/\\@#$") || strings.ContainsAny(r.text[:1], "-.") || strings.Contains(head, " ") || isFileName(head) {
			t.Errorf("%q is passed on as %q", text, r.text)
		}
		if again, err := parseRequirement(r.text, policy.InstallWheels); (err != nil || again.text != r.text) && len(r.text) <= maxRequirementLen {
			t.Errorf("%q is %q, and that is %q, %v", text, r.text, again.text, err)
		}
	})
}

// The installer's own netrc is written from the user's, and must give each host the same login.
func FuzzNetrc(f *testing.F) {
	f.Add("# c\nmachine A.test login u password \"p \\\" q\"\nmacdef m\nmachine x\n\ndefault\nuser v")
	f.Fuzz(func(t *testing.T, text string) {
		for _, l := range parseNetrc(text) {
			if l.host == "" || strings.Trim(l.host, "abcdefghijklmnopqrstuvwxyz0123456789.-:") != "" {
				continue // no index has such a host
			}
			if again := parseNetrc(l.String()); !slices.Equal(again, []login{l}) {
				t.Errorf("%#v is written as %q, which is %#v", l, l, again)
			}
		}
	})
}

func FuzzPipConfig(f *testing.F) {
	f.Add("; c\n[DEFAULT]\ntimeout: 1\n[global]\nIndex_URL = a\n  b\n\n[install]\npre=yes")
	f.Fuzz(func(t *testing.T, text string) {
		read := func(text string) (map[string]string, error) {
			s := pipSettings{}
			err := s.merge("pip.conf", []byte(text))
			return s.forInstall(nil), err
		}
		unix, err := read(text)
		if err != nil {
			expect.Contains(t, err.Error(), "pip.conf")
		} else if !strings.ContainsAny(text, "\r\x00\ufeff") && strings.ToValidUTF8(text, "") == text {
			windows, err := read("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"))
			if expect.OK(t, err); !maps.Equal(unix, windows) {
				t.Errorf("%q is %q, and as Windows saves it %q", text, unix, windows)
			}
		}
	})
}

// An interpreter can print anything, and the host makes folders and lines of metadata of it.
func FuzzInventory(f *testing.F) {
	f.Add("noise\nredoubt-python python3.13t 3.13.1\nredoubt-package A.b 1!2.0-1+x.y extra ../up\nredoubt-package ../up 1\n")
	f.Fuzz(func(t *testing.T, output string) {
		have := parseInventory(output)
		words := []string{have.library}
		for name, p := range have.packages {
			words = append(append(words, name, p.version), p.extras...)
		}
		for _, word := range words {
			if strings.HasPrefix(word, ".") || strings.ContainsFunc(word, func(r rune) bool { return r <= ' ' || r == '/' || r == ',' }) {
				t.Errorf("%q has %q", output, word)
			}
		}
	})
}
