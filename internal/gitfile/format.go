package gitfile

import "strings"

// FormatConfig writes settings so that git and ParseConfig read them back.
//
// A setting that git's syntax cannot express is left out: one with a malformed
// name, a NUL byte, a newline in its subsection, or no section after a setting
// that has one. ParseConfig returns none of these.
func FormatConfig(settings []Setting) []byte {
	var out []byte
	var section, subsection string
	for _, s := range settings {
		if !expressible(s) {
			continue
		}
		if s.Section != section || s.Subsection != subsection {
			if s.Section == "" && s.Subsection == "" {
				continue
			}
			section, subsection = s.Section, s.Subsection
			out = append(out, "["+section...)
			if subsection != "" {
				out = appendQuoted(append(out, ' '), subsection, `"\`)
			}
			out = append(out, "]\n"...)
		}
		out = append(out, "\t"+s.Name+" = "...)
		out = append(appendQuoted(out, s.Value, escapedBytes), '\n')
	}
	return out
}

func expressible(s Setting) bool {
	return s.Name != "" && isLetter(s.Name[0]) && every(s.Name, isNameByte) &&
		every(s.Section, isSectionByte) &&
		!strings.ContainsAny(s.Subsection, "\x00\n") &&
		!strings.Contains(s.Value, "\x00")
}

// appendQuoted appends s in quotes, escaping the bytes in special, which is a
// subset of escapedBytes.
func appendQuoted(out []byte, s, special string) []byte {
	out = append(out, '"')
	for _, c := range []byte(s) {
		if strings.IndexByte(special, c) >= 0 {
			out = append(out, '\\')
			c = escapeLetters[strings.IndexByte(escapedBytes, c)]
		}
		out = append(out, c)
	}
	return append(out, '"')
}

func every(s string, ok func(byte) bool) bool {
	for i := range len(s) {
		if !ok(s[i]) {
			return false
		}
	}
	return true
}
