package gitfile

import (
	"slices"
	"strings"
)

// Ignores are the rules of gitignore(5) that hold in some folder. The zero value has none.
type Ignores struct{ rules []ignoreRule }

type ignoreRule struct {
	prefix               string   // the folder that its file is in
	elements             []string // of the pattern; one that may match at any depth starts with **
	beginning, ending    string   // plain text of the last element
	negated, foldersOnly bool
}

// With adds the rules of a file, which override those before. The prefix is the
// file's folder with a slash at its end, or empty for the top.
func (i Ignores) With(prefix string, file []byte) Ignores {
	i.rules = slices.Clip(i.rules)
	for line := range strings.SplitSeq(strings.TrimPrefix(string(file), "\ufeff"), "\n") {
		if line = trimSpaces(strings.TrimSuffix(line, "\r")); line == "" || line[0] == '#' {
			continue
		}
		r := ignoreRule{prefix: prefix}
		line, r.negated = strings.CutPrefix(line, "!")
		if line, r.foldersOnly = strings.CutSuffix(line, "/"); !strings.Contains(line, "/") {
			line = "**/" + line
		}
		r.elements = splitPattern(strings.TrimPrefix(line, "/"))
		if last := len(r.elements) - 1; isAnyDepth(r.elements[last]) {
			r.elements = slices.Insert(r.elements, last, "*") // what is inside, and not the folder
		}
		const special = `*?[]\`
		last := r.elements[len(r.elements)-1]
		r.beginning, r.ending = last[:strings.IndexAny(last+"*", special)], last[strings.LastIndexAny(last, special)+1:]
		i.rules = append(i.rules, r)
	}
	return i
}

// splitPattern cuts at each slash that is not in a set.
func splitPattern(pattern string) (elements []string) {
	start := 0
	for i := 0; i < len(pattern); i++ {
		end := i
		switch pattern[i] {
		case '[':
			if next, _ := matchSet(pattern, i+1, 0); next > 0 {
				i = next - 1
			} else {
				i = len(pattern) - 1 // it matches nothing anyway
			}
		case '\\':
			i++
		}
		if i < len(pattern) && pattern[i] == '/' {
			elements, start = append(elements, pattern[start:end]), i+1
		}
	}
	return append(elements, pattern[start:])
}

// trimSpaces removes the spaces at the end that no backslash keeps.
func trimSpaces(line string) string {
	end := 0
	for i := 0; i < len(line); i++ {
		if line[i] == '\\' {
			i++
		} else if line[i] == ' ' {
			continue
		}
		end = min(i+1, len(line))
	}
	return line[:end]
}

// Match reports whether the rules ignore a path by its own name. Git also ignores
// all that is in a folder which they ignore, and nothing that it tracks.
func (i Ignores) Match(path string, folder bool) bool {
	ignored, _ := i.Decide(path, folder)
	return ignored
}

// Decide is Match, and also reports whether any rule is about the path.
func (i Ignores) Decide(path string, folder bool) (ignored, decided bool) {
	name := path[strings.LastIndexByte(path, '/')+1:]
	var elements []string
	for n := len(i.rules) - 1; n >= 0; n-- {
		r := &i.rules[n]
		// A search asks about every file, and the last element turns away nearly all.
		if r.foldersOnly && !folder || !strings.HasSuffix(name, r.ending) || !strings.HasPrefix(name, r.beginning) {
			continue
		}
		if elements == nil {
			elements = strings.Split(path, "/")
		}
		if strings.HasPrefix(path, r.prefix) && matchPath(r.elements, elements[strings.Count(r.prefix, "/"):]) {
			return !r.negated, true
		}
	}
	return false, false
}

func isAnyDepth(element string) bool { return len(element) > 1 && strings.Trim(element, "*") == "" }

func matchPath(pattern, path []string) bool {
	return matchRuns(len(pattern), len(path),
		func(p int) bool { return isAnyDepth(pattern[p]) },
		func(p, n int) (int, bool) { return p + 1, matchName(pattern[p], path[n]) })
}

// matchName compares bytes, as git does, and not characters.
func matchName(pattern, name string) bool {
	return matchRuns(len(pattern), len(name), func(p int) bool { return pattern[p] == '*' }, func(p, n int) (int, bool) {
		switch pattern[p] {
		case '?':
			return p + 1, true
		case '[':
			return matchSet(pattern, p+1, name[n])
		case '\\':
			p++
		}
		return p + 1, p < len(pattern) && pattern[p] == name[n]
	})
}

// matchRuns matches a pattern in which a star stands for any run of items, and all
// else for one. It goes back only to the last star, so no pattern can make it slow.
func matchRuns(patternLen, items int, star func(p int) bool, one func(p, n int) (next int, ok bool)) bool {
	for p, n, retryP, retryN := 0, 0, -1, 0; p < patternLen || n < items; {
		if p < patternLen && star(p) {
			p++
			retryP, retryN = p, n
			continue
		}
		if p < patternLen && n < items {
			if next, ok := one(p, n); ok {
				p, n = next, n+1
				continue
			}
		}
		if retryN++; retryP < 0 || retryN > items {
			return false
		}
		p, n = retryP, retryN
	}
	return true
}

// matchSet matches the set whose contents start at p. One that is malformed matches nothing.
func matchSet(pattern string, p int, c byte) (next int, ok bool) {
	negated := p < len(pattern) && (pattern[p] == '!' || pattern[p] == '^')
	if negated {
		p++
	}
	take := func() (b byte) {
		if pattern[p] == '\\' && p+1 < len(pattern) {
			p++
		}
		p++
		return pattern[p-1]
	}
	for start := p; p < len(pattern); {
		if pattern[p] == ']' && p > start {
			return p + 1, ok != negated
		}
		if inside, _, closed := strings.Cut(pattern[p:], "]"); closed && len(inside) > 2 && strings.HasPrefix(inside, "[:") && strings.HasSuffix(inside, ":") {
			ranges := class(inside[2 : len(inside)-1])
			if ranges == "" {
				return 0, false
			}
			for ; ranges != ""; ranges = ranges[2:] {
				ok = ok || ranges[0] <= c && c <= ranges[1]
			}
			p += len(inside) + 1
			continue
		}
		low := take()
		high := low
		if p+1 < len(pattern) && pattern[p] == '-' && pattern[p+1] != ']' {
			p++
			high = take()
		}
		ok = ok || c == low || low <= c && c <= high
	}
	return 0, false
}

// class returns the ends of each range in a POSIX class.
func class(name string) string {
	return map[string]string{
		"alnum": "09AZaz", "alpha": "AZaz", "blank": "  \t\t", "cntrl": "\x00\x1f\x7f\x7f", "digit": "09", "graph": "!~",
		"lower": "az", "print": " ~", "punct": "!/:@[`{~", "space": "  \t\n\r\r", "upper": "AZ", "xdigit": "09AFaf",
	}[name]
}
