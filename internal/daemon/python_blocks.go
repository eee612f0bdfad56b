package daemon

import (
	"slices"
	"strings"
)

// isComplete reports whether Python's own prompt would run these lines, each with its
// newline, or ask for another. Code that can never be right is complete: running it says why.
func isComplete(code string) bool {
	var (
		depth     int
		quote     string // that would close the string that is open
		statement []byte // without its strings and comments
		inBlock   bool
	)
	for i := 0; i < len(code); i++ {
		switch c, rest := code[i], code[i:]; {
		case rest == "\\\n":
			return false
		case c == '\\':
			i++
		case len(quote) == 1 && c == '\n':
			return true
		case quote != "":
			if strings.HasPrefix(rest, quote) {
				i, quote = i+len(quote)-1, ""
			}
		case c == '"' || c == '\'':
			if quote = string(c); strings.HasPrefix(rest, quote+quote+quote) {
				i, quote = i+2, rest[:3]
			}
			statement = append(statement, c)
		case c == '#':
			comment, _, _ := strings.Cut(rest, "\n")
			i += len(comment) - 1
		case c == '\n' && depth <= 0:
			inBlock = staysInBlock(inBlock, string(statement))
			statement = statement[:0]
		default:
			depth += strings.Count("([{", string(c)) - strings.Count(")]}", string(c))
			statement = append(statement, c)
		}
	}
	lines := strings.Split(strings.TrimSuffix(code, "\n"), "\n")
	return depth <= 0 && quote == "" && (!inBlock || strings.TrimSpace(lines[len(lines)-1]) == "")
}

// staysInBlock reports whether more of a compound statement could follow this logical line.
func staysInBlock(inBlock bool, line string) bool {
	text := strings.TrimSpace(line)
	if text == "" || line[0] == ' ' || line[0] == '\t' {
		return inBlock || strings.HasSuffix(text, ":")
	}
	word := text[:strings.IndexFunc(text+" ", notInName)]
	return text[0] == '@' || strings.HasSuffix(text, ":") ||
		slices.Contains([]string{"if", "elif", "else", "for", "while", "try", "except", "finally", "with", "def", "class", "async"}, word)
}
