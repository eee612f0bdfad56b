package timeline

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// fieldsOf returns the JSON names of a struct that is declared in a folder, with those of what it embeds.
func fieldsOf(t *testing.T, dir, name string) (fields []string) {
	if pkg, rest, ok := strings.Cut(name, "."); ok {
		dir, name = "../"+pkg, rest
	}
	body := regexp.MustCompile(`(?s)\ntype ` + name + ` struct \{\n(.*?)\n\}`).FindStringSubmatch(sourceOf(t, dir))
	if body == nil {
		t.Fatalf("%s has no struct %s", dir, name)
	}
	for _, match := range regexp.MustCompile(`(?m)json:"(\w+)|^\t([\w.]+)$`).FindAllStringSubmatch(body[1], -1) {
		if match[1] == "" {
			fields = append(fields, fieldsOf(t, dir, match[2])...)
		} else if match[1] != "bumped" { // which the engine turns into denials
			fields = append(fields, match[1])
		}
	}
	return fields
}

func sourceOf(t *testing.T, dir string) string {
	var all strings.Builder
	files, _ := filepath.Glob(dir + "/*.go") // the pattern is sound
	for _, name := range files {
		source, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		all.Write(source)
	}
	return all.String()
}

// The fields are checked of each event whose comment names its struct.
func TestEachTypeOfEventIsDocumented(t *testing.T) {
	doc, err := os.ReadFile("../../docs/history.md")
	if err != nil {
		t.Fatal(err)
	}
	declared, written := regexp.MustCompile(`(?m)(?:holds an? ([A-Z]\w+)\.\nconst )?\bEvent[A-Z]\w+ += "([a-z]+\.[a-z]+)"(?: +// ([A-Z]\w+)(?:$|[,;]))?`), map[string]bool{}
	dirs, _ := filepath.Glob("../*") // the pattern is sound
	for _, dir := range dirs {
		for _, match := range declared.FindAllStringSubmatch(sourceOf(t, dir), -1) {
			event, holds := match[2], match[1]+match[3]
			row := regexp.MustCompile("(?m)^\\| [^|]*`" + event + "`.*").FindString(string(doc))
			if written[event] = true; row == "" {
				t.Errorf("%s, of %s, is not in docs/history.md", event, dir)
			} else if holds != "" {
				for _, field := range fieldsOf(t, dir, holds) {
					if !strings.Contains(row, "`"+field+"`") {
						t.Errorf("docs/history.md lacks the field %s of %s", field, event)
					}
				}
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
