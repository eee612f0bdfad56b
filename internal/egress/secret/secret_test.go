package secret

import (
	"bytes"
	"compress/zlib"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/zstd"

	"github.com/redoubt-sandbox/redoubt/internal/egress/http1"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/hostrule"
)

func vault(secrets ...Secret) *Vault {
	return expect.Value(New(secrets, []string{"SSL_CERT_FILE=/dev/null"}))
}

func TestStandIns(t *testing.T) {
	a, b := standIn("KEY", "sk-ant-api03-"+strings.Repeat("a", 40)), standIn("KEY", "sk-ant-api03-"+strings.Repeat("b", 40))
	if a != b || len(a) != 53 || !strings.HasPrefix(a, "sk-ant-api03-redoubt") || standIn("OTHER", a) == a || len(standIn("KEY", "x")) != minStandIn {
		t.Errorf("the stand-ins are %s and %s", a, b)
	}
	for _, bad := range [][]Secret{
		{{"K", "dummy\r\nX: y", "a.com"}}, {{"K", " ", "a.com"}}, {{"K", "dummy", "*.a.com"}}, {{"K", "dummy", "a.com"}, {"K", "dummy2", "b.com"}},
	} {
		if _, err := New(bad, nil); !fault.Is(err, fault.Invalid) || strings.Contains(err.Error(), "dummy") {
			t.Errorf("%q: %v", bad, err)
		}
	}
	if v, err := New(nil, nil); v != nil || err != nil || v.Bundle() != nil || v.Guards(hostrule.Target{}) {
		t.Error("no secrets make a vault")
	}
}

func TestEachHostGetsItsOwnSecrets(t *testing.T) {
	v := vault(Secret{"A", "dummy-a", "a.com:443"}, Secret{"A", "dummy-a", "both.com"}, Secret{"B", "dummy-b", "both.com"})
	a, b := v.Environ()[0], v.Environ()[1]
	for target, want := range map[string]string{"a.com:443": "A=dummy-a" + b, "a.com:444": a + b, "both.com:1": "A=dummy-aB=dummy-b"} {
		req := &http1.Request{Header: http1.Header{{Name: "X", Value: a + b}}}
		if v.Prepare(req, expect.Value(hostrule.ParseTarget(target, 0)), true); req.Header[0].Value != want {
			t.Errorf("%s gets %s", target, req.Header[0].Value)
		}
	}
}

func TestTheAuthorityIsGoodForItsHostsAlone(t *testing.T) {
	for host, constraints := range map[string]string{"a.com": "[a.com] [0.0.0.0/32]", "192.0.2.1": "[invalid] [192.0.2.1/32]"} {
		v := vault(Secret{"K", "dummy", host})
		block, rest := pem.Decode(v.Bundle())
		ca, roots := expect.Value(x509.ParseCertificate(block.Bytes)), x509.NewCertPool()
		if got := fmt.Sprint(ca.PermittedDNSDomains, ca.PermittedIPRanges); got != constraints || !ca.PermittedDNSDomainsCritical || len(rest) > 0 {
			t.Errorf("the constraints are %s, and then comes %q", got, rest)
		}
		roots.AddCert(ca)
		verify := func(v *Vault) error {
			_, err := v.TLS(expect.Value(hostrule.ParseHost(host))).Certificates[0].Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: roots})
			return err
		}
		if own, other := verify(v), verify(vault(Secret{"K", "dummy", host})); own != nil || other == nil {
			t.Errorf("its own certificate: %v; another sandbox's: %v", own, other)
		}
	}
}

func TestEscapesAndEncodingsAreScrubbed(t *testing.T) {
	const value = `dummy/"0123+456789"&=`
	v := vault(Secret{"K", value, "a.com"})
	echo := fmt.Appendf(nil, "%s %s %s", value, expect.Value(json.Marshal(value)), url.QueryEscape(value))
	var deflated bytes.Buffer
	z := zlib.NewWriter(&deflated)
	_, _ = z.Write(echo)
	_ = z.Close()
	for coding, body := range map[string][]byte{"": echo, "deflate": deflated.Bytes(), "ZSTD": expect.Value(zstd.NewWriter(nil)).EncodeAll(echo, nil)} {
		res := &http1.Response{Status: 200, Length: http1.Chunked, Header: http1.Header{{Name: "Content-Encoding", Value: coding}}}
		content, _, err := (&Exchange{patterns: v.patterns}).Response(res, bytes.NewReader(body))
		if got := string(expect.Value(io.ReadAll(expect.Value(content, err)))); strings.Count(got, standIn("K", value)) != 3 || len(got) != len(echo) {
			t.Errorf("%s: %s", coding, got)
		}
	}
	cut := &scrubbed{scrubber: scrubber{patterns: v.patterns}, source: io.MultiReader(strings.NewReader("a\n"+value[:20]), iotest.ErrReader(io.ErrUnexpectedEOF))}
	if got, err := io.ReadAll(cut); string(got) != "a\n" || err == nil {
		t.Errorf("a body that is cut short gives %q, %v", got, err)
	}
}

// checkScrub compares the scrubber, fed in pieces, with a replacement in the whole.
func checkScrub(t *testing.T, a, b, text string, size int) {
	ps := patterns{}.with(a, "<A>").with(b, "<b>")
	var pairs []string
	for _, p := range ps {
		pairs = append(pairs, string(p.real), string(p.standIn))
	}
	s := scrubber{patterns: ps}
	var got []byte
	for piece := range slices.Chunk([]byte(text), size) {
		if got = append(got, s.next(piece, false)...); len(s.held) >= max(len(a), len(b)) || bytes.Contains(s.held, []byte("\n")) {
			t.Fatalf("%q is held back for %q and %q", s.held, a, b)
		}
	}
	if got, want := string(append(got, s.next(nil, true)...)), strings.NewReplacer(pairs...).Replace(text); got != want {
		t.Fatalf("%q and %q in %q by %d: %q, want %q", a, b, text, size, got, want)
	}
}

func TestScrubbingIgnoresWhereAStreamIsCut(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	word := func(most int) string {
		b := make([]byte, 1+random.IntN(most))
		for i := range b {
			b[i] = "xyxyxy "[random.IntN(7)]
		}
		return string(b)
	}
	for range 5000 {
		checkScrub(t, word(5), word(5), word(40), 1+random.IntN(8))
	}
}

// A sandbox sees where chunks and frames end, and when. If it can have text of its own sent
// back, a scrubber that held back only the start of a value would give that away letter by letter.
func TestWhatIsHeldBackSaysNothingOfTheValue(t *testing.T) {
	for _, values := range [][2]string{{"dummy-0123456789", "other-9876543210"}, {"dummy pass word!", "other pass word?"}} {
		for _, guess := range []string{"d", "say dum", "say.dummy", "dummy p", "dummy-012345678", strings.Repeat("x", 40) + "dummy"} {
			var passed [2]string
			for i, value := range values {
				passed[i] = string((&scrubber{patterns: patterns{}.with(value, "#")}).next([]byte(guess), false))
			}
			if passed[0] != passed[1] {
				t.Errorf("%q tells %q apart: %q", guess, values, passed)
			}
		}
	}
	for _, event := range []string{"data: dummy\n\n", `{"a":"dummy"}`, "dummy "} {
		if got := (&scrubber{patterns: vault(Secret{"K", "dummy+0123/456789=", "a.com"}).patterns}).next([]byte(event), false); string(got) != event {
			t.Errorf("of %q, only %q is passed on", event, got)
		}
	}
}

// A server that takes a header's value for a name, as in a CORS preflight, gives it back in another case.
func TestAnEchoInAnotherCaseIsScrubbed(t *testing.T) {
	const value = "dummy-0123/456789-abcDEF"
	v := vault(Secret{"K", value, "a.com"})
	for _, echo := range []string{strings.ToLower(value), strings.ToUpper(value), "Dummy-0123/456789-Abcdef", "dummy-0123%2f456789-abcDEF"} {
		if got := v.Scrub("Is " + echo); !strings.HasPrefix(got, "Is "+standIn("K", value)) {
			t.Errorf("%s gives %s", echo, got)
		}
	}
}

func FuzzScrub(f *testing.F) {
	f.Add("abab", "ba", "aababbabab", uint8(2))
	f.Fuzz(func(t *testing.T, a, b, text string, size uint8) {
		if a != "" && b != "" && !strings.Contains(a+b, "\n") {
			checkScrub(t, a, b, string(fold([]byte(text))), 1+int(size))
		}
	})
}

func scrubFrames(stream []byte) ([]byte, error) {
	return io.ReadAll(&frames{scrubber: scrubber{patterns: patterns{}.with("secret", "######")}, source: bytes.NewReader(stream)})
}

func TestWebSocketFrames(t *testing.T) {
	long := func(first byte, payload string) string {
		return string(binary.BigEndian.AppendUint64([]byte{first, 127}, uint64(len(payload)))) + payload
	}
	filler := strings.Repeat(" ", maxPiece-3)
	for stream, want := range map[string]string{
		"\x01\x04 sec\x89\x06secret\x80\x03ret":  "\x01\x01 \x89\x06######\x80\x06######",
		"\x81\x03sec\x81\x03ret\x81\x00":         "\x81\x03sec\x81\x03ret\x81\x00",
		"\x82\x7e\x01\x00" + filler[:256]:        "\x82\x7e\x01\x00" + filler[:256],
		long(0x82, filler+"secret") + "\x88\x00": long(0x02, filler) + "\x80\x06######\x88\x00",
	} {
		if got, err := scrubFrames([]byte(stream)); err != nil || string(got) != want {
			t.Errorf("%.40q gives %.40q, %v", stream, got, err)
		}
	}
	for _, stream := range []string{"\xc1\x01z", "\x81\x81maskz"} {
		if got, err := scrubFrames([]byte(stream)); len(got) > 0 || !errors.Is(err, ErrOpaque) {
			t.Errorf("%q gives %q, %v", stream, got, err)
		}
	}
}

// FuzzFrames takes its input as any stream, of which only whole frames may come out, and as a message in fragments.
func FuzzFrames(f *testing.F) {
	f.Add([]byte("\x01\x04 sec\x89\x06secret\x80\x03ret\x82\x7e\x00\x01x"), uint8(3))
	f.Fuzz(func(t *testing.T, data []byte, size uint8) {
		once, _ := scrubFrames(data)
		if _, err := scrubFrames(once); err != nil {
			t.Errorf("%q gives %q: %v", data, once, err)
		}
		stream, message := []byte{2, 0}, []byte{}
		for piece := range slices.Chunk(data, 1+int(size%100)) {
			stream = append(append(stream, 0, byte(len(piece))), piece...)
		}
		for out := expect.Value(scrubFrames(append(stream, frameFinal, 0))); len(out) > 0; out = out[2+out[1]:] {
			message = append(message, out[2:2+out[1]]...)
		}
		if !bytes.Equal(fold(message), bytes.ReplaceAll(fold(data), []byte("secret"), []byte("######"))) {
			t.Errorf("%q gives %q", data, message)
		}
	})
}
