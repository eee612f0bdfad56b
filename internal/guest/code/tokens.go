package code

import (
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	maxTokens  = 2 << 20
	maxNesting = 200
)

// token is a word, a sign, or the whole of a literal: a string, a regular expression or a JSX element.
type token struct {
	start, end int32
	// partner is the index of the bracket that closes this one, and otherwise its own.
	partner int32
	literal bool
	fresh   bool // a line break comes before it
}

// lexer cuts a text into tokens, and drops comments.
type lexer struct {
	language language
	jsx      bool
	text     string
	tokens   []token
	// flaw is the offset of the first thing that is not closed or not opened, or -1.
	flaw int
	// depth and steps bound the work, as what looks like JSX may have to be read twice.
	depth, steps int
}

func (l *lexer) exhausted() bool { return l.steps > 4*maxTokens || len(l.tokens) > maxTokens }

// descend counts one more level of nesting, which the caller takes back.
func (l *lexer) descend() {
	if l.depth++; l.depth > maxNesting {
		l.steps = 4*maxTokens + 1
	}
}

func (l *lexer) flawAt(offset int) {
	if l.flaw < 0 {
		l.flaw = offset
	}
}

func isWordByte(c byte) bool {
	return c == '_' || c == '$' || c >= utf8.RuneSelf || '0' <= c && c <= '9' || 'a' <= c|caseBit && c|caseBit <= 'z'
}

// among reports whether a word is in a list that spaces separate.
func among(word, list string) bool {
	for item := range strings.SplitSeq(list, " ") {
		if item == word {
			return true
		}
	}
	return false
}

// code reads from an offset to the end or, if it is embedded in a literal, up to
// and including the brace that closes it. Embedded code leaves no tokens.
func (l *lexer) code(at int, embedded bool) (end int) {
	l.descend()
	first := len(l.tokens)
	defer func() {
		if l.depth--; embedded {
			l.tokens = l.tokens[:first]
		}
	}()
	var open []int
	for fresh := true; at < len(l.text) && !l.exhausted(); {
		if next := l.blank(at); next > at {
			fresh = fresh || l.text[at] != '\\' && strings.Contains(l.text[at:next], "\n")
			at = next
			continue
		}
		c := l.text[at]
		if embedded && len(open) == 0 && c == '}' {
			return at + 1
		} else if embedded && len(open) == 0 && c == ':' && l.language == python {
			return l.formatSpec(at)
		}
		index := len(l.tokens)
		end, literal := l.token(at, l.wantsValue(first))
		l.tokens, l.steps = append(l.tokens, token{int32(at), int32(end), int32(index), literal, fresh}), l.steps+1
		if closer := strings.IndexByte(")]}", c); c == '(' || c == '[' || c == '{' {
			open = append(open, index)
		} else if last := len(open) - 1; closer >= 0 && last >= 0 && l.text[l.tokens[open[last]].start] == "([{"[closer] {
			l.tokens[open[last]].partner, open = int32(index), open[:last]
		} else if closer >= 0 {
			l.flawAt(at)
		}
		at, fresh = end, false
	}
	if len(open) > 0 {
		l.flawAt(int(l.tokens[open[len(open)-1]].start))
	}
	return at
}

// blank returns the end of the space or the comment at an offset, if one is there.
func (l *lexer) blank(at int) int {
	rest := l.text[at:]
	switch c := rest[0]; {
	case c <= ' ':
		return at + 1
	case at == 0 && strings.HasPrefix(rest, bom):
		return len(bom)
	case c == '\\' && strings.HasPrefix(strings.TrimPrefix(rest[1:], "\r"), "\n"):
		return l.endOfLine(at) + 1
	case c == '#' && (l.language == python || at == 0 && strings.HasPrefix(rest, "#!/")), l.language != python && strings.HasPrefix(rest, "//"):
		return l.endOfLine(at)
	case l.language == python || !strings.HasPrefix(rest, "/*"):
		return at
	}
	for i, depth := 2, 1; i+1 < len(rest); i++ {
		if rest[i:i+2] == "/*" && l.language == rust {
			i, depth = i+1, depth+1
		} else if rest[i:i+2] == "*/" {
			if i, depth = i+1, depth-1; depth == 0 {
				return at + i + 1
			}
		}
	}
	l.flawAt(at)
	return len(l.text)
}

func (l *lexer) endOfLine(at int) int {
	if n := strings.IndexByte(l.text[at:], '\n'); n >= 0 {
		return at + n
	}
	return len(l.text)
}

func (l *lexer) endOfWord(at int) int {
	for at < len(l.text) && isWordByte(l.text[at]) {
		at++
	}
	return at
}

// word returns a token's text, or "" if there is no such token.
func (l *lexer) word(i int) string {
	if i < 0 || i >= len(l.tokens) {
		return ""
	}
	return l.text[l.tokens[i].start:l.tokens[i].end]
}

// wantsValue reports whether, in JavaScript, a value must come next: there / and < start literals.
func (l *lexer) wantsValue(first int) bool {
	i := len(l.tokens) - 1
	switch last := l.word(i); {
	case !l.language.isScript():
		return false
	case i < first:
		return true
	case l.tokens[i].literal:
		return false
	case isWordByte(last[0]):
		return among(last, "return typeof case in of yield await void delete throw else do default") && l.word(i-1) != "."
	case last == "!": // or else TypeScript's x!
		return i == first || l.tokens[i].fresh || !isWordByte(l.text[l.tokens[i].start-1]) && !among(l.word(i-1), ") ]")
	case last == ")":
		return l.closesCondition(i, first)
	default:
		return !slices.Contains([]string{"]", "}", "++", "--", "<"}, last)
	}
}

// closesCondition reports whether a parenthesis ends that of a nearby if, for or while.
func (l *lexer) closesCondition(closer, first int) bool {
	for i := closer - 1; i > max(first, closer-100); i-- {
		if int(l.tokens[i].partner) == closer {
			return among(l.word(i-1), "if for while") && l.word(i-2) != "."
		}
	}
	return false
}

// token returns the end of the token at an offset.
func (l *lexer) token(at int, wantsValue bool) (end int, literal bool) {
	if end = l.literal(at, wantsValue); end > at {
		return end, true
	}
	rest := l.text[at:]
	switch {
	case isWordByte(rest[0]), rest[0] == '#' && l.language.isScript():
		return l.endOfWord(at + 1), false
	case l.language == rust && rest[0] == '\'': // a lifetime
		return l.endOfWord(at + 1), false
	case len(rest) > 1 && strings.IndexByte("=-+:", rest[0]) >= 0 && among(rest[:2], "=> -> == ++ -- ::") && (l.language == rust || rest[0] != ':'):
		return at + 2, false
	}
	return at + 1, false
}
