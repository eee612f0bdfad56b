package secret

import (
	"compress/gzip"
	"compress/zlib"
	"encoding/base64"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/redoubt-sandbox/redoubt/internal/egress/http1"
	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
)

// ErrOpaque is the error for a response in which a secret could not be seen.
var ErrOpaque = errors.New("the response is encoded in a way that cannot be checked for secrets")

// Exchange is one request to a guarded host, and its response.
type Exchange struct {
	patterns  patterns
	webSocket bool
}

// Prepare rewrites a request so that its response can be scrubbed. If it goes over
// verified TLS, the target's secrets take the place of their stand-ins in the headers.
func (v *Vault) Prepare(req *http1.Request, t hostrule.Target, verified bool) *Exchange {
	x := &Exchange{v.patterns, req.Header.List("Upgrade") == "websocket"}
	req.Header.Set("Accept-Encoding", "identity")
	req.Header.Delete("TE", "Sec-WebSocket-Extensions")
	if !x.webSocket {
		req.Header.Delete("Upgrade", "HTTP2-Settings")
	}
	var pairs []string
	for _, e := range v.entries {
		if verified && e.rule.Matches(t) {
			pairs = append(pairs, e.standIn, e.value)
		}
	}
	swap, before := strings.NewReplacer(pairs...), slices.Clone(req.Header)
	for i, f := range req.Header {
		if strings.EqualFold(f.Name, "Host") {
			continue
		}
		req.Header[i].Value = swap.Replace(f.Value)
		if scheme, encoded, _ := strings.Cut(f.Value, " "); strings.EqualFold(scheme, "Basic") {
			encoded = strings.TrimSpace(encoded)
			plain, err := base64.StdEncoding.DecodeString(encoded)
			if swapped := swap.Replace(string(plain)); err == nil && swapped != string(plain) {
				sent := base64.StdEncoding.EncodeToString([]byte(swapped))
				req.Header[i].Value = scheme + " " + sent
				for _, form := range forms(strings.TrimRight(sent, "=")) {
					x.patterns = x.patterns.with(form, strings.TrimRight(encoded, "="))
				}
			}
		}
	}
	if !slices.Equal(before, req.Header) {
		req.Header.Delete("Range", "If-Range") // or an echo could be fetched in pieces too small to recognise
	}
	return x
}

// Header scrubs headers or trailers.
func (x *Exchange) Header(h http1.Header) {
	for i, f := range h {
		h[i] = http1.Field{Name: string(x.patterns.scrub([]byte(f.Name))), Value: string(x.patterns.scrub([]byte(f.Value)))}
	}
}

// Response scrubs res, and returns its body decoded and scrubbed, and whether that
// keeps its length. After a 101, body is the rest of the connection.
func (x *Exchange) Response(res *http1.Response, body io.Reader) (_ io.Reader, sameLength bool, _ error) {
	coding := res.Header.List("Content-Encoding")
	res.Line = string(x.patterns.scrub([]byte(res.Line)))
	x.Header(res.Header)
	switch {
	case res.Status == 101 && (!x.webSocket || res.Header.List("Upgrade") != "websocket" || res.Header.Values("Sec-WebSocket-Extensions") != nil):
		return nil, false, ErrOpaque
	case res.Status == 101:
		return &frames{scrubber: scrubber{patterns: x.patterns}, source: body}, true, nil
	case res.Length == 0:
		return body, true, nil
	}
	sameLength = x.patterns.keepLength()
	if coding != "" && coding != "identity" {
		decoded, err := decode(coding, body)
		if err != nil {
			return nil, false, ErrOpaque
		}
		res.Header.Delete("Content-Encoding")
		body, sameLength = decoded, false
	}
	return &scrubbed{scrubber: scrubber{patterns: x.patterns}, source: body}, sameLength, nil
}

// decode is for a server that compresses though it was asked not to.
func decode(coding string, body io.Reader) (io.Reader, error) {
	switch coding {
	case "gzip", "x-gzip":
		return gzip.NewReader(body)
	case "deflate":
		return zlib.NewReader(body)
	case "zstd":
		// Alone it starts no goroutine, and so needs no Close. RFC 9659 sets the window.
		return zstd.NewReader(body, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20))
	}
	return nil, ErrOpaque
}
