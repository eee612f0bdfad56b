package packages

import (
	"bytes"
	"fmt"
	"maps"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// pipSettings holds what pip's files say, by section and then by name.
type pipSettings map[string]map[string]string

// settingName folds the spellings that pip takes for one option.
func settingName(name string) string {
	name = strings.TrimPrefix(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), "_", "-"), "--")
	switch name {
	case "default-timeout":
		return "timeout"
	case "pypi-url":
		return "index-url"
	}
	return name
}

// merge lays a file in the format of Python's configparser over s. Its errors
// never quote the file, which may hold a password.
func (s pipSettings) merge(file string, data []byte) error {
	text, err := decode(file, data)
	if err != nil {
		return err
	}
	own, number := pipSettings{}, 0
	var section map[string]string
	name, depth := "", 0 // of the setting that a line indented deeper continues
	for line := range strings.Lines(text) {
		number++
		content := strings.TrimSpace(line)
		indent, end := strings.Index(line, content), strings.LastIndex(content, "]")
		delimiter := strings.IndexAny(content, "=:")
		switch {
		case content == "" || content[0] == '#' || content[0] == ';':
		case name != "" && indent > depth:
			section[name] = strings.TrimSpace(section[name] + "\n" + content)
		case content[0] == '[' && end > 1:
			title := strings.TrimSpace(content[1:end])
			if own[title] == nil {
				own[title] = map[string]string{}
			}
			section, name = own[title], ""
		case section == nil:
			return fault.New(fault.Invalid, "%s:%d: a setting comes before any section", file, number).WithHint("put [global] above it")
		case delimiter < 1:
			return fault.New(fault.Invalid, "%s:%d: this is not a setting", file, number).
				WithHint("write NAME = VALUE, and indent a line that continues a value")
		default:
			name, depth = settingName(content[:delimiter]), indent
			section[name] = strings.TrimSpace(content[delimiter+1:])
		}
	}
	for title, section := range own {
		if s[title] == nil {
			s[title] = map[string]string{}
		}
		maps.Copy(s[title], own["DEFAULT"])
		maps.Copy(s[title], section)
	}
	return nil
}

// decode also takes a file in some 8-bit encoding, which differs only in its comments.
func decode(file string, data []byte) (string, error) {
	text, err := policy.DecodeText(file, data)
	if err != nil {
		return policy.DecodeText(file, bytes.ToValidUTF8(data, []byte("\ufffd")))
	}
	return text, nil
}

// forInstall returns what "pip install" would go by: [global], then [install],
// then the PIP_ variables. An empty value counts as none.
func (s pipSettings) forInstall(env policy.Environ) map[string]string {
	variables := map[string]string{}
	for _, name := range env.Names() {
		if rest, ok := strings.CutPrefix(name, "PIP_"); ok {
			variables[settingName(rest)] = strings.TrimSpace(env[name])
		}
	}
	settings := map[string]string{}
	for _, layer := range []map[string]string{s["global"], s["install"], variables} {
		for name, value := range layer {
			if value != "" {
				settings[name] = value
			}
		}
	}
	return settings
}

func parseSwitch(name, value string) (bool, error) {
	switch strings.ToLower(value) {
	case "y", "yes", "t", "true", "on", "1":
		return true, nil
	case "", "n", "no", "f", "false", "off", "0":
		return false, nil
	}
	return false, badSetting(name, fmt.Sprintf("%.40q is neither true nor false", value))
}

func badSetting(name, why string) error {
	return fault.New(fault.Invalid, "pip's setting %s: %s", name, why).WithHint(`"pip config debug" shows where it is set`)
}
