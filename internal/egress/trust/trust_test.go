package trust

import (
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"
)

func TestTheBundleHasCertificatesOnly(t *testing.T) {
	dir := t.TempDir()
	block := func(kind, content string) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: []byte(content)}))
	}
	a, b, c := block("CERTIFICATE", "a"), block("CERTIFICATE", "b"), block("CERTIFICATE", "c")
	_ = os.Mkdir(dir+"/dir", 0o700)
	for name, content := range map[string]string{"file": "a note\n" + block("PRIVATE KEY", "k") + a, "dir/one": b + a, "node": c} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	environ := []string{"SSL_CERT_FILE=" + dir + "/file", "SSL_CERT_DIR=" + dir + "/none:" + dir + "/dir", "NODE_EXTRA_CA_CERTS=" + dir + "/node"}
	if got := string(Bundle(environ)); got != a+b+c {
		t.Errorf("got %s", got)
	}
	if !Custom(environ[2:]) || Custom([]string{"SSL_CERT_FILE=", "HOME=/"}) {
		t.Error("Custom is wrong")
	}
}
