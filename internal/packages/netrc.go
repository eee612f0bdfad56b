package packages

import (
	"fmt"
	"strings"
	"unicode"
)

// login is one entry of a netrc file. The default one has no host.
type login struct{ host, user, password string }

// parseNetrc reads what it can: the file serves other programs too, and an entry
// that is none of our business must not stop an install.
func parseNetrc(text string) (logins []login) {
	inMacro, key := false, ""
	for line := range strings.Lines(text) {
		if inMacro {
			inMacro = strings.TrimSpace(line) != ""
			continue
		}
		for rest := line; !inMacro; {
			if rest = strings.TrimLeftFunc(rest, unicode.IsSpace); rest == "" || key == "" && rest[0] == '#' {
				break
			}
			var word string
			switch word, rest = cutWord(rest); {
			case key == "" && word == "default":
				logins = append(logins, login{})
			case key == "" && word == "macdef":
				inMacro = true
			case key == "":
				key = word
				continue
			case key == "machine":
				logins = append(logins, login{host: strings.ToLower(word)})
			case len(logins) > 0 && (key == "login" || key == "user"):
				logins[len(logins)-1].user = word
			case len(logins) > 0 && key == "password":
				logins[len(logins)-1].password = word
			}
			key = ""
		}
	}
	return logins
}

func cutWord(text string) (word, rest string) {
	var b strings.Builder
	quoted := text[0] == '"'
	if quoted {
		text = text[1:]
	}
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && i+1 < len(text):
			i++
		case quoted && c == '"', !quoted && strings.IndexByte(" \t\r\n", c) >= 0:
			return b.String(), text[i+1:]
		}
		b.WriteByte(text[i])
	}
	return b.String(), ""
}

func (l login) String() string {
	quote := func(word string) string {
		if word != "" && !strings.ContainsAny(word, " \t\"\\") {
			return word // before 3.11, Python reads no quotes here
		}
		return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(word) + `"`
	}
	return fmt.Sprintf("machine %s login %s password %s\n", l.host, quote(l.user), quote(l.password))
}
