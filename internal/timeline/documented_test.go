package timeline

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestEachTypeOfEventIsDocumented(t *testing.T) {
	doc, err := os.ReadFile("../../docs/history.md")
	if err != nil {
		t.Fatal(err)
	}
	declared, written := regexp.MustCompile(`\bEvent[A-Z]\w+ += "([a-z]+\.[a-z]+)"`), map[string]bool{}
	files, _ := filepath.Glob("../*/*.go") // the pattern is sound
	for _, name := range files {
		source, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range declared.FindAllStringSubmatch(string(source), -1) {
			if written[match[1]] = true; !strings.Contains(string(doc), "`"+match[1]+"`") {
				t.Errorf("%s, of %s, is not in docs/history.md", match[1], name)
			}
		}
	}
	for _, read := range []string{
		runStarted, runFinished, runChanged, runLost, runDenied, runAlarm, networkDenied, tried,
		callStarted, callFinished, sandboxClosed, rewindStarted, rewindFinished, saved,
	} {
		if !written[read] {
			t.Errorf("steps are made of %s, which nothing writes", read)
		}
	}
}
