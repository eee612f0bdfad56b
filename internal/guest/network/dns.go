package network

import (
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// answer returns the response to a DNS query, or nil if it deserves none. No
// real lookup happens: lookup only says whether the name could be allowed.
func (t *names) answer(query []byte, lookup func(name string) wire.Verdict) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil
	}
	response := dnsmessage.Message{Header: dnsmessage.Header{
		ID: header.ID, Response: true, OpCode: header.OpCode, RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
	}}
	switch question, err := parser.Question(); {
	case header.OpCode != 0:
		response.RCode = dnsmessage.RCodeNotImplemented
	case err != nil:
		response.RCode = dnsmessage.RCodeFormatError
	default:
		var body dnsmessage.ResourceBody
		response.Questions = []dnsmessage.Question{question}
		if body, response.RCode = t.resolve(question, lookup); body != nil {
			// No time to live: the rules can change at any moment.
			response.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}, Body: body}}
		}
	}
	packed, _ := response.Pack()
	return packed
}

func (t *names) resolve(q dnsmessage.Question, lookup func(string) wire.Verdict) (dnsmessage.ResourceBody, dnsmessage.RCode) {
	name := strings.ToLower(strings.TrimSuffix(q.Name.String(), "."))
	local := name == "localhost" || strings.HasSuffix(name, ".localhost")
	switch {
	case q.Class != dnsmessage.ClassINET:
		return nil, dnsmessage.RCodeNotImplemented
	case q.Type == dnsmessage.TypePTR:
		return nil, dnsmessage.RCodeNameError
	case local && q.Type == dnsmessage.TypeA:
		return &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}}, dnsmessage.RCodeSuccess
	case local && q.Type == dnsmessage.TypeAAAA:
		return &dnsmessage.AAAAResource{AAAA: netip.IPv6Loopback().As16()}, dnsmessage.RCodeSuccess
	case q.Type != dnsmessage.TypeA || name == "":
		// The query for A comes with it, and one refusal of a name is enough to tell.
		return nil, dnsmessage.RCodeSuccess
	}
	switch lookup(name) {
	case wire.Allowed:
		return &dnsmessage.AResource{A: t.address(name).As4()}, dnsmessage.RCodeSuccess
	case wire.Denied:
		return nil, dnsmessage.RCodeNameError
	default:
		return nil, dnsmessage.RCodeServerFailure
	}
}
