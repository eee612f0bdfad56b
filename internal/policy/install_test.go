package policy

import (
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

func TestOnlyAFilesNoneBindsACaller(t *testing.T) {
	for _, c := range []struct {
		file, option string
		want         Install
		code         fault.Code
	}{
		{`{}`, "", InstallWheels, ""},
		{`{}`, "none", InstallNone, ""},
		{`{"install": "wheels"}`, "any", InstallAny, ""},
		{`{"install": "none"}`, "", InstallNone, ""},
		{`{"install": "none"}`, "none", InstallNone, ""},
		{`{"install": "none"}`, "wheels", InstallNone, fault.Denied},
		{`{}`, "wheel", InstallWheels, fault.Invalid},
	} {
		p := Default()
		if err := p.Merge("policy.json", []byte(c.file)); err != nil {
			t.Fatal(err)
		}
		if err := p.SetInstall(c.option); p.Install != c.want || (err != nil || c.code != "") && !fault.Is(err, c.code) {
			t.Errorf("%s and %q: got %s, %v", c.file, c.option, p.Install, err)
		}
	}
}
