package secret

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
)

// authority is what is left of a sandbox's CA: its key signs one certificate
// for each host, is never written anywhere, and is then dropped.
type authority struct {
	bundle []byte
	leaves map[hostrule.Host]*tls.Config
}

func newAuthority(hosts []hostrule.Host, hostRoots []byte) (*authority, error) {
	now := time.Now()
	ca := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"Redoubt"}, CommonName: "Redoubt sandbox " + rand.Text()},
		NotBefore: now.Add(-24 * time.Hour), NotAfter: now.AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
		PermittedDNSDomainsCritical: true,
	}
	for _, host := range hosts {
		if addr, ok := host.Addr(); ok {
			ca.PermittedIPRanges = append(ca.PermittedIPRanges, &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(addr.BitLen(), addr.BitLen())})
		} else {
			ca.PermittedDNSDomains = append(ca.PermittedDNSDomains, host.String())
		}
	}
	// A kind of name that the constraints leave out would be free.
	if ca.PermittedDNSDomains == nil {
		ca.PermittedDNSDomains = []string{"invalid"}
	}
	if ca.PermittedIPRanges == nil {
		ca.PermittedIPRanges = []*net.IPNet{{IP: make(net.IP, net.IPv4len), Mask: net.CIDRMask(32, 32)}}
	}
	root, err := issue(ca, nil)
	if err != nil {
		return nil, err
	}
	a := &authority{
		bundle: append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Leaf.Raw}), hostRoots...),
		leaves: map[hostrule.Host]*tls.Config{},
	}
	for _, host := range hosts {
		template := &x509.Certificate{
			Subject:   pkix.Name{Organization: []string{"Redoubt"}, CommonName: "Redoubt proxy"},
			NotBefore: ca.NotBefore, NotAfter: ca.NotAfter,
			KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		}
		if addr, ok := host.Addr(); ok {
			template.IPAddresses = []net.IP{addr.AsSlice()}
		} else {
			template.DNSNames = []string{host.String()}
		}
		leaf, err := issue(template, &root)
		if err != nil {
			return nil, err
		}
		leaf.Certificate = append(leaf.Certificate, root.Leaf.Raw) // Chromium knows the authority only by a key in the chain
		a.leaves[host] = &tls.Config{Certificates: []tls.Certificate{leaf}, NextProtos: []string{"http/1.1"}}
	}
	return a, nil
}

// issue makes a key and its certificate, which signs itself if there is no signer.
func issue(template *x509.Certificate, signer *tls.Certificate) (none tls.Certificate, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return none, err
	}
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return none, err
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

// TLS returns how to face the sandbox for a host that the vault guards: in HTTP/1.1, which can be scrubbed.
func (v *Vault) TLS(host hostrule.Host) *tls.Config { return v.authority.leaves[host] }
