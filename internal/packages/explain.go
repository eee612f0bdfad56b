package packages

import (
	"regexp"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
)

// maxQuoted bounds the installer's words in an error.
const maxQuoted = 1500

const allowMore = `set "install" to "any", which lets a package's build run with the network`

// explain turns a tool's failure into a cause and a way out. The output is
// quoted. pip's log, which alone says why it found nothing, is only searched.
func explain(tool string, mode policy.Install, output, log string) error {
	said := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(output, p) })
	}
	var fetches []string
	for line := range strings.Lines(log) {
		if _, why, ok := strings.Cut(line, "Could not fetch URL"); ok && !strings.Contains(why, ": 404 ") {
			fetches = append(fetches, why)
		}
	}
	fetching := func(phrase string) bool { return strings.Contains(strings.Join(fetches, ""), phrase) }
	fail := func(code fault.Code, cause, hint string) error {
		return fault.New(code, "%s; %s said:\n%s", cause, tool, quote(output)).WithHint("%s", hint)
	}
	switch {
	case said("No space left on device"):
		return noSpace()
	case said(noBuilds, "URL dependencies must be expressed as direct requirements") && mode != policy.InstallAny:
		return urlDependency("a package")
	case said("401 Unauthorized", "403 Forbidden", "HTTP error 401", "HTTP error 403") || fetching(": 401 ") || fetching(": 403 "):
		return fail(fault.Denied, "the index refused the credentials", "put the right ones in pip's index-url or in ~/.netrc; a keyring is not asked")
	case said("invalid peer certificate", "CERTIFICATE_VERIFY_FAILED"):
		return fail(fault.Unreachable, "the index's certificate is not trusted", "name its authority in pip's setting cert")
	case said("error sending request", "Failed to fetch", "Request failed after", "Max retries exceeded", "Read timed out") || len(fetches) > 0:
		return fail(fault.Unreachable, "the index cannot be reached", `check the host's network, and the index and proxy that "pip config list" shows`)
	case mode != policy.InstallAny && (said("no usable wheels", "building from source is disabled", "with a matching") || onlySource(output, log)):
		return fail(fault.NotFound, "there is no wheel for this Python, and the policy allows only wheels", "choose a version that has one, or "+allowMore)
	case said("No matching distribution", "was not found in the", "there is no version of", "there are no versions of", " is available", " are available"):
		return fail(fault.NotFound, "the index has no such package, or no such version for this Python",
			`check the name and version, and the indexes and credentials that "pip config list" shows`)
	case said("ResolutionImpossible", "No solution found"):
		return fail(fault.Conflict, "the requirements contradict each other", "loosen their versions")
	}
	return fail(fault.Invalid, "the install failed", "nothing was changed; try another version of the package")
}

// onlySource reports whether pip passed over a source archive of the very thing that it did not find.
func onlySource(output, log string) bool {
	missing := regexp.MustCompile(`satisfies the requirement (` + namePattern + `)(?:\[[^]]*\])?(?:==([^\s,;]+))?.*\(from versions: (none)?`).FindStringSubmatch(output)
	if missing == nil {
		return false
	}
	for line := range strings.Lines(log) {
		_, skipped, _ := strings.Cut(line, "No sources permitted for ")
		if name, link, ok := strings.Cut(skipped, ":"); ok && normalise(name) == normalise(missing[1]) {
			if missing[2] == "" && missing[3] != "" || missing[2] != "" && strings.Contains(link, "-"+missing[2]+".") {
				return true
			}
		}
	}
	return false
}

// quote returns the end of a tool's output, from where it starts to complain.
func quote(output string) string {
	if at := regexp.MustCompile(`(?m)^\s*(?:ERROR|error|×)`).FindStringIndex(output); at != nil {
		output = output[at[0]:]
	}
	var lines []string
	for line := range strings.Lines(capture.Clip(output, maxQuoted)) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, "  "+printable.Line(line))
		}
	}
	return strings.Join(lines, "\n")
}

func urlDependency(name string) error {
	return fault.New(fault.Denied, "%s would come from a URL that another package names, and the policy allows only wheels from the index", name).
		WithHint("choose another version, or " + allowMore)
}

func noSpace() error {
	return fault.New(fault.NoSpace, "the disk filled up during the install").
		WithHint("free some space; packages/cache in Redoubt's state folder can be deleted")
}
