package packages

import (
	"bytes"
	"encoding/base64"
	"io"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
)

const (
	mask = "****"
	// maxLine bounds a line of the installer's output. The rest of a longer one is dropped.
	maxLine = 64 << 10
)

var userInfo = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`://[^/\s]*@`) })

// Redact takes the users and passwords out of the URLs in a text.
func Redact(text string) string {
	if !strings.Contains(text, "@") {
		return text
	}
	return userInfo().ReplaceAllString(text, "://"+mask+"@")
}

// secrets returns each credential, in each spelling that an installer may print.
func (i *index) secrets() (secrets []string) {
	add := func(user, password string) {
		secret := password
		if secret == "" {
			secret = user // a token
		}
		secrets = append(secrets, secret, url.QueryEscape(secret), url.PathEscape(secret),
			base64.StdEncoding.EncodeToString([]byte(user+":"+password)))
	}
	for _, location := range slices.AppendSeq(i.urls(), maps.Values(i.proxies)) {
		if !strings.Contains(location, "://") {
			location = "http://" + location
		}
		u, err := url.Parse(location)
		if err != nil || u.Scheme == "file" {
			continue
		}
		if u.User != nil {
			password, _ := u.User.Password()
			add(u.User.Username(), password)
		}
		for _, part := range strings.FieldsFunc(u.EscapedPath()+"/"+u.RawQuery, func(c rune) bool { return strings.ContainsRune("/&=", c) }) {
			if len(part) >= view.MinToken {
				secrets = append(secrets, part)
			}
		}
	}
	for _, l := range i.logins {
		add(l.user, l.password)
	}
	return slices.DeleteFunc(secrets, func(s string) bool { return s == "" })
}

// redactor passes on whole lines, so that no secret is split between two writes.
type redactor struct {
	to       io.Writer
	replacer *strings.Replacer
	line     []byte
}

func newRedactor(to io.Writer, secrets []string) *redactor {
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) }) // one may begin with another
	var pairs []string
	for _, secret := range secrets {
		pairs = append(pairs, secret, mask)
	}
	return &redactor{to: to, replacer: strings.NewReplacer(pairs...)}
}

func (r *redactor) clean(text string) string {
	return strings.ToValidUTF8(r.replacer.Replace(Redact(text)), "\ufffd")
}

func (r *redactor) Write(data []byte) (int, error) {
	for line := range bytes.Lines(data) {
		r.line = append(r.line, line[:min(len(line), maxLine-len(r.line))]...)
		if line[len(line)-1] == '\n' {
			if err := r.flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(data), nil
}

func (r *redactor) flush() error {
	line := r.line
	if r.line = r.line[:0]; len(line) == 0 {
		return nil
	}
	if len(line) == maxLine { // its last word may be half a secret
		line = append(line[:bytes.LastIndexByte(line, ' ')+1], "…\n"...)
	}
	_, err := io.WriteString(r.to, r.clean(string(line)))
	return err
}
