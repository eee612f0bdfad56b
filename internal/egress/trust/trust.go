// Package trust finds the certificate authorities that the host trusts, by an
// environment that is passed in, where crypto/x509 would read the process's own.
package trust

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Getenv returns the value of the first of the names that has one.
func Getenv(environ []string, names ...string) string {
	for _, name := range names {
		for _, entry := range slices.Backward(environ) {
			if value, ok := strings.CutPrefix(entry, name+"="); ok && value != "" {
				return value
			}
		}
	}
	return ""
}

// extras name files that single tools trust.
var extras = []string{"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT", "AWS_CA_BUNDLE"}

// systemFiles are where Debian, Fedora, SUSE, and Alpine and macOS keep their roots.
var systemFiles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
}

// Custom reports whether the environment names authorities of its own.
func Custom(environ []string) bool {
	return cmp.Or(Getenv(environ, "SSL_CERT_FILE", "SSL_CERT_DIR"), Getenv(environ, extras...)) != ""
}

// Bundle returns the authorities as PEM. As in OpenSSL, SSL_CERT_FILE replaces the
// system's file; the other variables add to it. Only certificates are taken: such a
// file may hold a private key too, and the bundle goes into sandboxes.
func Bundle(environ []string) []byte {
	var bundle bytes.Buffer
	seen := map[string]bool{}
	add := func(path string) (found bool) {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			return false
		}
		data, _ := os.ReadFile(path) // what cannot be read is not trusted
		for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" && !seen[string(block.Bytes)] {
				seen[string(block.Bytes)] = true
				_ = pem.Encode(&bundle, &pem.Block{Type: block.Type, Bytes: block.Bytes}) // it fails only with headers
			}
		}
		return true
	}
	if file := Getenv(environ, "SSL_CERT_FILE"); file != "" {
		add(file)
	} else {
		_ = slices.ContainsFunc(systemFiles, add)
	}
	for _, dir := range filepath.SplitList(Getenv(environ, "SSL_CERT_DIR")) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			add(filepath.Join(dir, entry.Name()))
		}
	}
	for _, name := range extras {
		add(Getenv(environ, name))
	}
	return bundle.Bytes()
}

// Pool parses the Bundle. That takes many milliseconds, so it is best left until a server must be verified.
func Pool(environ []string) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(Bundle(environ))
	return pool
}
