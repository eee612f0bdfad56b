package packages

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

// index is where the user's pip gets packages from, and how. Paths are resolved,
// and out of the workload's reach.
type index struct {
	url                       string // "" for the installer's own default
	extra, findLinks, trusted []string
	noIndex                   bool
	cert, clientCert          string
	timeout, retries          string // whole numbers, or ""
	proxies                   policy.Environ
	logins                    []login
	local                     []string // the files and folders among the locations
	notices                   []string
}

// indexReader knows whose configuration is read, and from whom it must be safe.
type indexReader struct {
	index
	view *view.View
	env  policy.Environ
}

func readIndex(v *view.View, env policy.Environ) (*index, error) {
	r := &indexReader{view: v, env: env}
	files, err := r.readFiles()
	if err != nil {
		return nil, err
	}
	settings := files.forInstall(env)
	if r.noIndex, err = parseSwitch("no-index", settings["no-index"]); err != nil {
		return nil, err
	}
	if r.noIndex {
		settings["index-url"], settings["extra-index-url"] = "", ""
	}
	main, err1 := r.locations("index-url", settings)
	r.url = strings.Join(main, "")
	var err2, err3, err4, err5, err6, err7 error
	r.extra, err2 = r.locations("extra-index-url", settings)
	r.findLinks, err3 = r.locations("find-links", settings)
	r.cert, err4 = r.certificate("cert", cmp.Or(settings["cert"], env["REQUESTS_CA_BUNDLE"], env["CURL_CA_BUNDLE"], env["SSL_CERT_FILE"], env["SSL_CERT_DIR"]))
	r.clientCert, err5 = r.certificate("client-cert", settings["client-cert"])
	r.timeout, err6 = wholeNumber("timeout", settings)
	r.retries, err7 = wholeNumber("retries", settings)
	r.trusted = strings.Fields(settings["trusted-host"])
	r.readProxies(settings["proxy"])
	return &r.index, cmp.Or(err1, err2, err3, err4, err5, err6, err7, r.readLogins())
}

func (r *indexReader) readFiles() (pipSettings, error) {
	settings := pipSettings{}
	for _, file := range r.view.PipConfigs() {
		name, exists, trusted := r.view.Vouch(file.Path)
		switch {
		case !exists && (trusted || !file.Named): // the workload may have deleted that one
			continue
		case !trusted && file.Site:
			r.notices = append(r.notices, fmt.Sprintf("%s is not read: the sandbox can write it", file.Path))
			continue
		case !trusted:
			// Going on without it could fetch a stranger's package of a private one's name.
			return nil, writable("pip's configuration", file.Path)
		}
		data, err := readFile(name, policy.MaxFileSize)
		if errors.Is(err, os.ErrPermission) {
			continue // as pip does
		} else if err != nil {
			return nil, fault.New(fault.Invalid, "cannot read pip's configuration: %w", err).WithHint("correct or remove that file")
		}
		if err := settings.merge(file.Path, data); err != nil {
			return nil, err
		}
	}
	return settings, nil
}

func writable(what, name string) error {
	return fault.New(fault.Denied, "%s, %s, is where the sandbox can write, so the installer cannot trust it", what, name).
		WithHint("move it out of the workspace and the writable grants, or add it to the policy's protect")
}

// path resolves a path of the configuration, and returns "" if nothing is there.
func (r *indexReader) path(what, name string) (string, error) {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		name = filepath.Join(r.env["HOME"], rest)
	}
	switch resolved, exists, trusted := r.view.Vouch(name); {
	case !trusted && (exists || what == "pip's find-links" || what == "pip's extra-index-url"):
		// Those two are passed over when gone, which may be the workload's doing.
		return "", writable(what, name)
	case !exists:
		return "", nil
	default:
		return resolved, nil
	}
}

// locations reads a list of URLs and paths, as URLs.
func (r *indexReader) locations(setting string, settings map[string]string) (list []string, err error) {
	given := strings.Fields(settings[setting])
	if slices.ContainsFunc(given, func(word string) bool { return strings.ContainsAny(word[:1], `#;"'`) }) {
		return nil, badSetting(setting, "pip takes quotes, and a comment on the same line, as part of the value; remove them")
	}
	if setting == "index-url" && len(given) > 1 {
		given = []string{settings[setting]} // a path with spaces
	}
	for _, location := range given {
		if lower := strings.ToLower(location); strings.HasPrefix(lower, "http://") || strings.HasPrefix(lower, "https://") {
			if u, err := url.Parse(location); err != nil || u.Host == "" {
				return nil, badSetting(setting, "it is not a valid URL; in a password, write / ? # and % as %2F %3F %23 and %25")
			}
			list = append(list, location)
			continue
		}
		if u, err := url.Parse(location); err == nil && u.Scheme == "file" {
			location = u.Path
		}
		switch name, err := r.path("pip's "+setting, location); {
		case err != nil:
			return nil, err
		case name == "" && setting == "index-url":
			return nil, badSetting(setting, "it is neither an http or https URL nor a folder")
		case name == "":
			r.notices = append(r.notices, fmt.Sprintf("pip's %s names %s, which does not exist", setting, Redact(location)))
		default:
			r.local = append(r.local, name)
			list = append(list, (&url.URL{Scheme: "file", Path: name}).String())
		}
	}
	return list, nil
}

func (r *indexReader) certificate(setting, given string) (string, error) {
	if given == "" {
		return "", nil
	}
	name, err := r.path("pip's "+setting, given)
	if err == nil && name == "" && setting == "client-cert" {
		err = badSetting(setting, given+" does not exist")
	} else if err == nil && name == "" {
		// A stale SSL_CERT_FILE is common, and of no concern to an index without TLS.
		r.notices = append(r.notices, fmt.Sprintf("the certificates in %s do not exist, so the system's are used", given))
	}
	return name, err
}

func wholeNumber(setting string, settings map[string]string) (string, error) {
	if settings[setting] == "" {
		return "", nil
	}
	n, err := strconv.ParseFloat(settings[setting], 64)
	if err != nil || !(n >= 0 && n <= math.MaxInt32) {
		return "", badSetting(setting, fmt.Sprintf("%.40q is not a number", settings[setting]))
	}
	return strconv.Itoa(int(math.Ceil(n))), nil
}

func (r *indexReader) readProxies(setting string) {
	if setting != "" && !strings.Contains(setting, "://") {
		setting = "http://" + setting
	}
	r.proxies = policy.Environ{}
	for _, name := range []string{"http_proxy", "https_proxy", "all_proxy", "no_proxy"} {
		value := cmp.Or(r.env[name], r.env[strings.ToUpper(name)])
		if setting != "" { // pip then uses it for every host
			value = map[string]string{"http_proxy": setting, "https_proxy": setting}[name]
		}
		if value != "" {
			r.proxies[name] = value
		}
	}
}

// urls returns every location.
func (i *index) urls() []string {
	return slices.DeleteFunc(slices.Concat([]string{i.url}, i.extra, i.findLinks), func(u string) bool { return u == "" })
}

// readLogins takes from netrc what is for the configured hosts, and nothing else.
func (r *indexReader) readLogins() error {
	var hosts []string
	for _, location := range r.urls() {
		if u, err := url.Parse(location); err == nil && u.Host != "" && !slices.Contains(hosts, strings.ToLower(u.Hostname())) {
			hosts = append(hosts, strings.ToLower(u.Hostname()))
		}
	}
	if len(hosts) == 0 {
		return nil
	}
	name, err := r.path("the netrc file", cmp.Or(r.env["NETRC"], "~/.netrc"))
	if name == "" {
		return err
	}
	data, _ := readFile(name, policy.MaxFileSize) // pip too goes on without
	text, _ := decode(name, data)
	logins := parseNetrc(text)
	for _, host := range hosts {
		for _, wanted := range []string{host, ""} {
			if i := slices.IndexFunc(logins, func(l login) bool { return l.host == wanted }); i >= 0 {
				r.logins = append(r.logins, login{host, logins[i].user, logins[i].password})
				break
			}
		}
	}
	return nil
}

// readFile reads a regular file of at most limit bytes, and never waits.
func readFile(name string, limit int64) ([]byte, error) {
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > limit {
		return nil, cmp.Or(err, fmt.Errorf("%s is not a regular file of at most %v", name, policy.Size(limit)))
	}
	return io.ReadAll(io.LimitReader(f, limit))
}
