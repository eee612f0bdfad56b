package policy

import "strings"

// Closest returns the choice that word is most likely a misspelling of, or ""
// if none is near. Case, dashes and underscores do not count as differences.
func Closest(word string, choices []string) string {
	typed := letters(word)
	best, allowed := "", min((len(typed)+1)/3, 3)
	for _, choice := range choices {
		meant := letters(choice)
		if len(typed) > len(meant)+allowed {
			continue
		}
		if d := editDistance(typed, meant); d <= allowed {
			best, allowed = choice, d-1
		}
	}
	if best != "" || len(typed) < 3 {
		return best
	}
	// An abbreviation, if it fits only one choice.
	for _, choice := range choices {
		if strings.HasPrefix(letters(choice), typed) {
			if best != "" {
				return ""
			}
			best = choice
		}
	}
	return best
}

func letters(s string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == '_' || r == ' ' {
			return -1
		}
		return r
	}, strings.ToLower(s))
}

// editDistance counts the insertions, deletions, replacements and swaps of
// neighbours that turn a into b.
func editDistance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], 1+d[i-2][j-2])
				}
			}
		}
	}
	return d[len(a)][len(b)]
}
