package view

import (
	"bytes"
	"crypto/sha1" //nolint:gosec // the format's checksum
	"encoding/binary"
	"encoding/pem"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/redoubt-sandbox/redoubt/internal/policy"
)

const maxBundleSize = 8 << 20

func systemBundles() []string {
	return []string{
		"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
	}
}

func bundleVariables() []string {
	return []string{
		"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS",
		"AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "DENO_CERT", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
	}
}

// addAuthority makes programs trust the proxy's authority, on top of all that they would trust anyway.
func (b *builder) addAuthority() error {
	b.fixedEnv = policy.Environ{}
	maps.Copy(b.fixedEnv, b.host.StandIns)
	if b.host.Authority == "" {
		return nil
	} else if b.container != nil { // whose own files cannot be replaced
		b.files = append(b.files, File{Path: OwnDir + "/authorities.pem", Text: b.host.Authority, After: systemBundles()})
		for _, name := range bundleVariables() {
			b.fixedEnv[name] = OwnDir + "/authorities.pem"
		}
		return nil
	}
	own, roots := certificates([]byte(b.host.Authority)), [][]byte(nil)
	for _, file := range systemBundles() {
		if roots = certificates(b.readInside(file)); roots != nil {
			// GnuTLS reads no variable, and neither does a program that was started with none.
			b.replace(b.resolve(file).path, encodePEM(slices.Concat(roots, own)))
			break
		}
	}
	bundle := b.write("authorities.pem", encodePEM(slices.Concat(roots, own)))
	given := b.policy.Environment(b.host.Env, nil)
	for _, name := range bundleVariables() {
		b.fixedEnv[name] = bundle
		if given[name] != "" { // the user's choice of roots stands
			b.fixedEnv[name] = b.write(name+".pem", encodePEM(slices.Concat(certificates(b.readInside(from(b.Workspace, given[name]))), own)))
		}
	}
	// Java has no such variable but JAVA_TOOL_OPTIONS, which it announces at every start.
	homes := []string{given["JAVA_HOME"]}
	for _, dir := range filepath.SplitList(given["PATH"]) {
		if p := b.resolve(dir + "/java"); p.isProgram() {
			homes = append(homes, path.Dir(path.Dir(p.path)))
		}
	}
	for _, home := range homes {
		for _, store := range []string{"/lib/security/cacerts", "/jre/lib/security/cacerts"} {
			if p := b.resolve(home + store); path.IsAbs(home) && p.isFile() {
				b.replace(p.path, string(keyStore(b.readInside(p.path), roots, own)))
			}
		}
	}
	return nil
}

// readInside returns a file's content if the sandbox could read it too.
func (b *builder) readInside(name string) []byte {
	p := b.resolve(name)
	if !b.decide(p.path).Access.Readable() {
		return nil
	}
	data, _ := readFile(p.path, maxBundleSize)
	return data
}

// certificates returns those in a PEM file, and never its keys.
func certificates(data []byte) (all [][]byte) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			all = append(all, block.Bytes)
		}
	}
	return all
}

func encodePEM(certificates [][]byte) string {
	var text []byte
	for _, der := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return string(text)
}

// keyStore returns Java's store of trusted certificates with own added, in the JKS
// format, which every Java reads. If old is in another, roots stand in for its content.
func keyStore(old []byte, roots, own [][]byte) []byte {
	const magic, headerSize, trustedEntry = "\xfe\xed\xfe\xed\x00\x00\x00\x02", 12, 2
	order := binary.BigEndian
	store := append([]byte(magic), 0, 0, 0, 0)
	if bytes.HasPrefix(old, []byte(magic)) && len(old) >= headerSize+sha1.Size {
		store, roots = slices.Clone(old[:len(old)-sha1.Size]), nil
	}
	text := func(s string) { store = append(order.AppendUint16(store, uint16(len(s))), s...) }
	for i, der := range slices.Concat(roots, own) {
		order.PutUint32(store[len(magic):], order.Uint32(store[len(magic):])+1)
		store = order.AppendUint32(store, trustedEntry)
		text("redoubt-" + strconv.Itoa(i))
		store = order.AppendUint64(store, 0) // when it was added
		text("X.509")
		store = append(order.AppendUint32(store, uint32(len(der))), der...)
	}
	// The checksum starts with the usual password, in UTF-16, and the format's fixed salt.
	sum := sha1.Sum(slices.Concat([]byte("\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00tMighty Aphrodite"), store)) //nolint:gosec // as above
	return append(store, sum[:]...)
}
