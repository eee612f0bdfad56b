package testnet

import (
	"crypto/tls"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
)

// ServeWeb serves HTTP on port 80, and HTTP/1.1 and HTTP/2 over TLS on 443. It returns
// the certificate to trust, as PEM, which is good for every name just below example.com.
func (n *Network) ServeWeb(handler http.Handler) (certificate string, stop func()) {
	plain := &httptest.Server{Listener: n.Listeners[80], Config: &http.Server{Handler: handler}}
	secure := &httptest.Server{Listener: n.Listeners[443], Config: &http.Server{Handler: handler}, EnableHTTP2: true}
	secure.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	plain.Start()
	secure.StartTLS()
	block := &pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}
	return string(pem.EncodeToMemory(block)), func() { plain.Close(); secure.Close() }
}
