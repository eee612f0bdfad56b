package secret

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
)

// Leaf is the certificate with which a vault faces its sandbox for one host, and its private key.
type Leaf struct {
	Host  string
	Chain [][]byte
	Key   []byte // PKCS #8
}

// Leaves returns what another vault needs to serve a sandbox that trusts this one's authority.
func (v *Vault) Leaves() (leaves []Leaf) {
	if v == nil {
		return nil
	}
	for host, config := range v.authority.leaves {
		key, _ := x509.MarshalPKCS8PrivateKey(config.Certificates[0].PrivateKey) // it is one of issue's
		leaves = append(leaves, Leaf{host.String(), config.Certificates[0].Certificate, key})
	}
	return leaves
}

// UseLeaves puts those in place of its own, before it is used.
func (v *Vault) UseLeaves(leaves []Leaf) error {
	if v == nil {
		return nil
	}
	for host, config := range v.authority.leaves {
		i := slices.IndexFunc(leaves, func(l Leaf) bool { return l.Host == host.String() })
		if i < 0 {
			return fmt.Errorf("there is no certificate for %s", host)
		}
		key, err := x509.ParsePKCS8PrivateKey(leaves[i].Key)
		if err != nil {
			return err
		}
		config.Certificates = []tls.Certificate{{Certificate: leaves[i].Chain, PrivateKey: key}}
	}
	return nil
}
