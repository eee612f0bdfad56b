package network

import (
	"net/netip"
	"strconv"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func query(name string, kind dnsmessage.Type) []byte {
	message := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: 7, RecursionDesired: true},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: kind, Class: dnsmessage.ClassINET}},
	}
	packed, _ := message.Pack()
	return packed
}

func lookup(name string) wire.Verdict {
	return map[string]wire.Verdict{"yes.test": wire.Allowed, "no.test": wire.Denied}[name]
}

func TestAnswers(t *testing.T) {
	var table names
	for _, c := range []struct {
		name    string
		kind    dnsmessage.Type
		code    dnsmessage.RCode
		address string
	}{
		{"yes.test.", dnsmessage.TypeA, dnsmessage.RCodeSuccess, "198.18.0.1"},
		{"YES.Test.", dnsmessage.TypeA, dnsmessage.RCodeSuccess, "198.18.0.1"},
		{"yes.test.", dnsmessage.TypeAAAA, dnsmessage.RCodeSuccess, ""},
		{"yes.test.", dnsmessage.TypeTXT, dnsmessage.RCodeSuccess, ""},
		{"no.test.", dnsmessage.TypeA, dnsmessage.RCodeNameError, ""},
		{"unanswered.test.", dnsmessage.TypeA, dnsmessage.RCodeServerFailure, ""},
		{"app.localhost.", dnsmessage.TypeA, dnsmessage.RCodeSuccess, "127.0.0.1"},
		{"1.0.18.198.in-addr.arpa.", dnsmessage.TypePTR, dnsmessage.RCodeNameError, ""},
	} {
		var got dnsmessage.Message
		if err := got.Unpack(table.answer(query(c.name, c.kind), lookup)); err != nil {
			t.Fatal(err)
		}
		address := ""
		for _, answer := range got.Answers {
			if a, ok := answer.Body.(*dnsmessage.AResource); ok {
				address += netip.AddrFrom4(a.A).String()
			}
		}
		if got.ID != 7 || got.RCode != c.code || address != c.address || len(got.Answers) != min(1, len(address)) || got.Questions[0].Name.String() != c.name {
			t.Errorf("%+v: got %s", c, got.GoString())
		}
	}
}

func TestTheTableForgetsOnlyWhatIsUnused(t *testing.T) {
	var table names
	kept, dropped := table.address("kept"), table.address("dropped")
	for i := range addressCount + maxNames { // so that the addresses come round
		name := strconv.Itoa(i)
		if address := table.address(name); !madeUp(address) || table.name(address) != name {
			t.Fatalf("%s has %s, which leads to %q", name, address, table.name(address))
		}
		if got := table.name(kept); got != "kept" {
			t.Fatalf("after %d names, an address in use leads to %q", i, got)
		}
		if i == 2*maxNames && table.name(dropped) != "" {
			t.Fatalf("an unused address leads to %q", table.name(dropped))
		}
	}
	if table.used.Len() != maxNames || len(table.byName) != maxNames || len(table.byOffset) != maxNames {
		t.Errorf("the table holds %d names", len(table.byName))
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add(query("yes.test.", dnsmessage.TypeA))
	f.Add(query("localhost.", dnsmessage.TypeAAAA)[:20])
	f.Fuzz(func(t *testing.T, data []byte) {
		var table names
		response := table.answer(data, func(string) wire.Verdict { return wire.Allowed })
		if response == nil {
			return
		}
		var got dnsmessage.Message
		if err := got.Unpack(response); err != nil || !got.Response || len(response) > 512 {
			t.Errorf("%q is answered by %q: %v", data, response, err)
		}
		if table.answer(response, lookup) != nil {
			t.Errorf("the response %q is answered in turn", response)
		}
	})
}
