package tree

import (
	"bytes"
	"encoding/binary"
	"math"
	"reflect"
	"strings"
	"testing"
)

func sample() []Entry {
	return []Entry{
		{Name: "dir", Kind: Dir, Mode: 0o3775, MTime: Time{math.MaxInt64, 999_999_999}, Listing: Sum(nil)},
		{Name: "empty", Kind: File, MTime: Time{-1, 1}},
		{Name: "fifo", Kind: FIFO, Mode: 0o600},
		{Name: "file", Kind: File, Mode: 0o4755, Group: "dir/\xff", Extents: []Extent{{Sum(nil), MaxChunk}, {Size: 1 << 40}}},
		{Name: "secret", Kind: Omitted, Target: WhyHidden},
		{Name: "\xff\n", Kind: Symlink, Mode: 0o777, Target: "../\xfe"},
	}
}

func TestListingRoundTrip(t *testing.T) {
	for _, want := range [][]Entry{sample(), {}} {
		got, err := DecodeListing(AppendListing(nil, want))
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

// Stored checkpoints depend on these bytes.
func TestListingLayout(t *testing.T) {
	chunk := Sum([]byte("hi"))
	got := AppendListing(nil, []Entry{
		{Name: "a", Kind: File, Mode: 0o644, MTime: Time{-2, 5}, Group: "g", Extents: []Extent{{chunk, 2}}},
		{Name: "b", Kind: Symlink, Target: "a"},
	})
	want := "\x02" + "\x01af\xa4\x03\x03\x05\x01g\x01" + string(chunk[:]) + "\x02" + "\x01bl\x00\x00\x00\x01a"
	if string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestMalformedListings(t *testing.T) {
	encode := func(entries ...Entry) []byte { return AppendListing(nil, entries) }
	named := func(name string) Entry { return Entry{Name: name, Kind: FIFO} }
	file := func(extents ...Extent) []byte { return encode(Entry{Name: "a", Kind: File, Extents: extents}) }
	for name, data := range map[string][]byte{
		"empty name":      append(encode(named("")), 0),
		"dot":             encode(named(".")),
		"dot dot":         encode(named("..")),
		"slash":           encode(named("a/b")),
		"NUL":             encode(named("a\x00")),
		"long name":       encode(named(strings.Repeat("a", MaxPath+1))),
		"out of order":    encode(named("b"), named("a")),
		"repeated":        encode(named("a"), named("a")),
		"unknown kind":    encode(Entry{Name: "a", Kind: '?'}),
		"format in mode":  encode(Entry{Name: "a", Kind: FIFO, Mode: 0o10644}),
		"whole second":    encode(Entry{Name: "a", Kind: FIFO, MTime: Time{0, 1e9}}),
		"empty extent":    file(Extent{}),
		"negative extent": file(Extent{Size: -1}),
		"large chunk":     file(Extent{Sum(nil), MaxChunk + 1}),
		"size overflows":  file(Extent{Size: 1 << 62}, Extent{Size: 1 << 62}),
		"false count":     binary.AppendUvarint(nil, 1<<60),
		"endless number":  bytes.Repeat([]byte{0xff}, 20),
		"trailing byte":   append(encode(named("a")), 0),
	} {
		if _, err := DecodeListing(data); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
	whole := AppendListing(nil, sample())
	for n := range whole {
		if _, err := DecodeListing(whole[:n]); err == nil {
			t.Errorf("cut to %d bytes: accepted", n)
		}
	}
}

func FuzzDecodeListing(f *testing.F) {
	f.Add(AppendListing(nil, sample()))
	f.Fuzz(func(t *testing.T, data []byte) {
		listing, err := DecodeListing(data)
		if err != nil {
			return
		}
		again, err := DecodeListing(AppendListing(nil, listing))
		if err != nil || !reflect.DeepEqual(again, listing) {
			t.Errorf("%+v came back as %+v, %v", listing, again, err)
		}
	})
}

func TestStepRoundTrip(t *testing.T) {
	e := sample()
	for _, want := range []Step{
		{Op: OpRemove, Change: Change{Path: "a/\xff", Old: &e[0]}},
		{Op: OpCreate, Change: Change{Path: "a", New: &e[5]}},
		{Op: OpLink, Change: Change{Path: "a", Old: &e[1], New: &e[3]}, Source: "b"},
	} {
		data := want.Append(nil)
		if got, err := DecodeStep(data); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
		for n := range data {
			if _, err := DecodeStep(data[:n]); err == nil {
				t.Errorf("step %c cut to %d bytes: accepted", want.Op, n)
			}
		}
	}
	for _, s := range []Step{{Op: OpRemove, Change: Change{New: &e[0]}}, {Op: OpCreate, Change: Change{Old: &e[0]}}} {
		if _, err := DecodeStep(s.Append(nil)); err == nil {
			t.Errorf("step %c without its entry: accepted", s.Op)
		}
	}
}

func TestDigestText(t *testing.T) {
	want := Sum([]byte("hi"))
	text, _ := want.MarshalText()
	var got Digest
	if err := got.UnmarshalText(text); err != nil || got != want || string(text) != want.String() {
		t.Errorf("%s came back as %s, %v", text, got, err)
	}
	for _, bad := range []string{"", want.String() + "00", strings.Repeat("g", 64)} {
		if got.UnmarshalText([]byte(bad)) == nil {
			t.Errorf("%q: accepted", bad)
		}
	}
}

func FuzzDecodeStep(f *testing.F) {
	f.Add((&Step{OpLink, Change{"a/b", &Entry{Kind: Symlink, Target: "c"}, &Entry{Kind: File, Extents: []Extent{{Size: 1}}}}, "d"}).Append(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		if step, err := DecodeStep(data); err == nil {
			if again, err := DecodeStep(step.Append(nil)); err != nil || !reflect.DeepEqual(again, step) {
				t.Errorf("%+v came back as %+v, %v", step, again, err)
			}
		}
	})
}
