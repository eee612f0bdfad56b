package packages

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// The limits of one install.
const (
	maxRequirements   = 1000
	maxRequirementLen = 1000
)

// The grammar is PEP 508's without URLs, and with only the strings in markers
// that real ones need. Installers guess at what else a requirement may be, so
// they get nothing that has not been taken apart and put together again.
const (
	namePattern    = `[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?`
	versionPattern = `(?i:v?(?:[0-9]+!)?[0-9]+(?:\.[0-9]+)*(?:[-_.]?(?:alpha|a|beta|b|preview|pre|c|rc)[-_.]?[0-9]*)?` +
		`(?:-[0-9]+|[-_.]?(?:post|rev|r)[-_.]?[0-9]*)?(?:[-_.]?dev[-_.]?[0-9]*)?(?:\+[a-z0-9]+(?:[-_.][a-z0-9]+)*)?)`
	operator = `(?:===|==|~=|!=|<=|>=|<|>)`
	clause   = operator + ` *` + versionPattern + `(?:\.\*)?`
	clauses  = clause + `(?: *, *` + clause + `)*`
	value    = `(?:python_version|python_full_version|os_name|sys_platform|platform_release|platform_system|platform_version|` +
		`platform_machine|platform_python_implementation|implementation_name|implementation_version|extra|` +
		`"[A-Za-z0-9_.+*, -]*"|'[A-Za-z0-9_.+*, -]*')`
	comparison = `[( ]*` + value + `(?: *` + operator + ` *| +in +| +not +in +)` + value + `[) ]*`
)

type patterns struct{ name, version, head, versions, marker, url, separators *regexp.Regexp }

var grammar = sync.OnceValue(func() patterns {
	return patterns{
		name:       regexp.MustCompile(`^` + namePattern + `$`),
		version:    regexp.MustCompile(`^` + versionPattern + `$`),
		head:       regexp.MustCompile(`^(` + namePattern + `) *(?:\[ *(` + namePattern + `(?: *, *` + namePattern + `)*)? *\])? *`),
		versions:   regexp.MustCompile(`^(?:` + clauses + `|\( *` + clauses + ` *\))?$`),
		marker:     regexp.MustCompile(`^` + comparison + `(?:\b(?:and|or)\b` + comparison + `)*$`),
		url:        regexp.MustCompile(`^(?:[a-z]+\+)?(?:https?|ssh|git)://[!-~]+(?: +;[ -~]+)?$`),
		separators: regexp.MustCompile(`[-_.]+`),
	}
})

// requirement is one thing to install.
type requirement struct {
	text   string // for the installer
	name   string // normalised; "" for a bare URL
	extras []string
}

// normalise returns the one spelling of a package's or an extra's name.
func normalise(name string) string {
	return strings.ToLower(grammar().separators.ReplaceAllString(strings.TrimSpace(name), "-"))
}

// cutName splits off a requirement's name and extras.
func cutName(text string) (r requirement, rest string) {
	head := grammar().head.FindStringSubmatch(text)
	if head == nil {
		return r, text
	}
	r.name, r.text = normalise(head[1]), head[1]
	if head[2] != "" {
		for extra := range strings.SplitSeq(head[2], ",") {
			r.extras = append(r.extras, normalise(extra))
		}
		r.text += "[" + strings.Join(r.extras, ",") + "]"
	}
	return r, text[len(head[0]):]
}

func parseRequirements(texts []string, mode policy.Install) (all []requirement, err error) {
	switch {
	case mode != policy.InstallWheels && mode != policy.InstallAny:
		return nil, fault.New(fault.Denied, "the policy forbids installs").
			WithHint(`install the package into the interpreter's own environment beforehand, or set "install" to "wheels"`)
	case len(texts) == 0:
		return nil, fault.New(fault.Invalid, "no package to install").WithHint(`name one, such as "seaborn" or "numpy<3"`)
	case len(texts) > maxRequirements:
		return nil, fault.New(fault.TooLarge, "%d requirements are over the limit of %d", len(texts), maxRequirements).
			WithHint("install them in several calls")
	}
	all = make([]requirement, len(texts))
	for i, text := range texts {
		if all[i], err = parseRequirement(text, mode); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func parseRequirement(given string, mode policy.Install) (requirement, error) {
	if len(given) > maxRequirementLen {
		return requirement{}, fault.New(fault.TooLarge, "a requirement of %d bytes is over the limit of %d", len(given), maxRequirementLen).
			WithHint("pass each requirement by itself")
	}
	text := strings.ReplaceAll(strings.TrimSpace(strings.TrimPrefix(given, "\ufeff")), "\t", " ")
	shown, g := Redact(text), grammar()
	r, rest := cutName(text)
	if url, named := strings.CutPrefix(rest, "@"); g.url.MatchString(text) || named && r.name != "" && g.url.MatchString(strings.TrimLeft(url, " ")) {
		if mode != policy.InstallAny {
			return r, fault.New(fault.Denied, "%.200q is a URL, and the policy allows only names", shown).
				WithHint(`name a package of your index, or set "install" to "any"`)
		}
		if !named {
			r = requirement{}
		}
		r.text = text
		return r, nil
	}

	versions, marker, hasMarker := strings.Cut(rest, ";")
	versions, marker = strings.TrimRight(versions, " "), strings.Trim(marker, " ")
	name, _, _ := strings.Cut(r.text, "[")
	switch {
	case strings.HasPrefix(text, "-"):
		return r, fault.New(fault.Invalid, "%.200q is an option, not a requirement", shown).
			WithHint("pass only requirements; the index comes from pip's configuration")
	case strings.HasPrefix(text, ".") || strings.Contains(text, "/") || isFileName(name) || isFileName(versions):
		return r, fault.New(fault.Invalid, "%.200q names a file or folder, and the installer sees none of yours", shown).
			WithHint("pass the requirements themselves, or put the wheel in a folder that pip's find-links names")
	case r.name == "" || !g.versions.MatchString(versions) || hasMarker && !validMarker(marker):
		return r, fault.New(fault.Invalid, "%.200q is not a requirement", shown).
			WithHint(`pass each by itself, in a form such as "numpy", "pandas[excel]>=2,<3" or "tomli; python_version<'3.11'"`)
	}
	r.text += strings.NewReplacer(" ", "", "(", "", ")", "").Replace(versions)
	if hasMarker {
		r.text += "; " + marker
	}
	return r, nil
}

// isFileName reports whether an installer would take this for a file.
func isFileName(text string) bool {
	suffixes := strings.Fields(".whl .zip .tar .gz .tgz .bz2 .tbz .xz .txz .lz .tlz .lzma .zst .egg .txt")
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(strings.ToLower(text), suffix) })
}

func validMarker(marker string) bool {
	depth := 0
	for _, c := range marker {
		switch c {
		case '(':
			depth++
		case ')':
			if depth--; depth < 0 {
				return false
			}
		}
	}
	return depth == 0 && grammar().marker.MatchString(marker)
}
