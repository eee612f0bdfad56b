package files

import (
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func FuzzText(f *testing.F) {
	f.Add([]byte("a\r\nb\nc\r\n"), "a\nb", "x\ny")
	f.Add([]byte("\xff\xfea\x00\x00\xd8"), "\ufeffa", "")
	f.Fuzz(func(t *testing.T, data []byte, search, replace string) {
		text, e := decode(data)
		expect.Equal(t, string(e.encode(text)), string(data))
		if search == "" {
			return // a call is refused before it gets here
		}
		edited, err := replaceOnce(text, search, replace)
		if err != nil || strings.Contains(search+replace, bom) {
			return
		}
		// But for line ends it is a plain replacement.
		if bare := strings.NewReplacer("\r", "").Replace; !strings.Contains(search, "\r") && strings.Index(bare(text), search) == strings.LastIndex(bare(text), search) {
			expect.Equal(t, bare(edited), strings.Replace(bare(text), search, bare(replace), 1))
		}
	})
}
