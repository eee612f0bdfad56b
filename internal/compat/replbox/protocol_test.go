package replbox

import (
	"bufio"
	"strings"
	"testing"
)

func TestALineHasALimit(t *testing.T) {
	code := strings.Repeat("x", 100)
	line := `{"code": "` + code + `"}` + "\n"
	read := func(limit int) (request, error) {
		return readRequest(bufio.NewReaderSize(strings.NewReader(line+"more"), 16), limit)
	}
	if r, err := read(len(line)); err != nil || r.verb != "code" || r.text != code {
		t.Errorf("at the limit: %+v, %v", r, err)
	}
	if _, err := read(len(line) - 1); err == nil || !strings.Contains(err.Error(), "is over") {
		t.Errorf("past the limit: %v", err)
	}
}
