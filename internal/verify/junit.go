package verify

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Bounds on the reports of one run.
const (
	MaxReportBytes = 64 << 20
	maxDepth       = 64
)

// Reports takes JUnit XML reports, one after another, and counts their test cases.
// The totals that a report claims are not used, as writers differ on what they mean.
type Reports struct {
	pending []byte
	size    int
	tally   Tally
}

// Write never fails. What is beyond MaxReportBytes makes the tally uncounted.
func (r *Reports) Write(data []byte) (int, error) {
	if r.size += len(data); r.Full() {
		r.pending = nil
	} else {
		r.pending = append(r.pending, data...)
	}
	return len(data), nil
}

// Full reports whether there has been too much.
func (r *Reports) Full() bool { return r.size > MaxReportBytes }

// Empty reports whether there has been nothing.
func (r *Reports) Empty() bool { return r.size == 0 }

// EndFile reads what has been written since the last.
func (r *Reports) EndFile(name string) {
	tally, err := readJUnit(r.pending)
	if err != nil {
		tally.why = short(fmt.Sprintf("%s is not a JUnit XML report: %v", name, err))
	}
	r.tally.add(tally)
	r.pending = nil
}

// Tally counts the files that have ended.
func (r *Reports) Tally() Tally {
	if r.Full() {
		return Uncounted(fmt.Sprintf("the reports have more than %d MiB", MaxReportBytes>>20))
	}
	return r.tally
}

// testCase is one that is being read.
type testCase struct {
	name, message string
	// outcome is the worst of its failure, error and skipped elements, or empty.
	outcome string
	depth   int
	// reading is set inside the element that gave the outcome, if that had no message.
	reading bool
}

func readJUnit(data []byte) (t Tally, err error) {
	decoder := xml.NewDecoder(bytes.NewReader(legible(data)))
	decoder.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil } // legible has seen to that
	var open *testCase
	var suite string
	for depth := 0; ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			if !t.counts.Counted {
				return t, errors.New("it has no testsuite")
			}
			return t, nil
		} else if err != nil {
			return t, err
		}
		switch token := token.(type) {
		case xml.StartElement:
			if depth++; depth > maxDepth {
				return t, fmt.Errorf("it is nested more than %d deep", maxDepth)
			}
			switch name := token.Name.Local; {
			case name == "testsuite" || name == "testsuites":
				t.counts.Counted, suite = true, attribute(token, "name")
			case name == "testcase" && open == nil:
				open = newCase(token, depth)
			case open == nil && severity(name) > severity("skipped"): // Ant puts what fails outside any test in the suite
				open = &testCase{name: suite, outcome: name, message: message(attribute(token, "message")), depth: depth}
				open.reading = open.message == ""
			case open != nil && depth == open.depth+1 && severity(name) > severity(open.outcome):
				open.outcome, open.message = name, message(attribute(token, "message"))
				open.reading = open.message == ""
			}
		case xml.CharData:
			if open != nil && open.reading {
				open.message = cmp.Or(open.message, message(string(token)))
			}
		case xml.EndElement:
			if open != nil {
				if open.reading = false; depth == open.depth {
					t.count(open)
					open = nil
				}
			}
			depth--
		}
	}
}

// message is short, but passes over pytest's heading for a file that cannot be collected, for the cause that follows.
func message(text string) string {
	if text == "collection failure" {
		return ""
	}
	if at := strings.LastIndex(text, "\nE   "); at >= 0 {
		text = text[at+len("\nE   "):]
	}
	return short(text)
}

func newCase(element xml.StartElement, depth int) *testCase {
	c := &testCase{name: attribute(element, "name"), depth: depth}
	if class := attribute(element, "classname"); class != "" && class != c.name {
		c.name = class + "." + c.name
	}
	// Google Test and CTest say it this way.
	if status := attribute(element, "status"); status == "notrun" || status == "disabled" {
		c.outcome = "skipped"
	}
	return c
}

func severity(element string) int {
	switch element {
	case "skipped":
		return 1
	case "error":
		return 2
	case "failure":
		return 3
	}
	return 0
}

func (t *Tally) count(c *testCase) {
	switch c.outcome {
	case "":
		t.counts.Passes++
	case "skipped":
		t.counts.Skipped++
	case "error":
		t.counts.Errors++
		t.fail(c.name, c.message)
	default:
		t.counts.Failures++
		t.fail(c.name, c.message)
	}
}

func attribute(element xml.StartElement, name string) string {
	for _, a := range element.Attr {
		if a.Name.Local == name {
			return a.Value
		}
	}
	return ""
}

// legible makes a report UTF-8, without the control characters that runners copy from a test's output and XML forbids.
// What is neither UTF-8 nor UTF-16 is taken for Latin-1.
func legible(data []byte) []byte {
	for mark, order := range map[string]binary.ByteOrder{"\xff\xfe": binary.LittleEndian, "\xfe\xff": binary.BigEndian} {
		if rest, ok := bytes.CutPrefix(data, []byte(mark)); ok {
			units := make([]uint16, len(rest)/2)
			for i := range units {
				units[i] = order.Uint16(rest[2*i:])
			}
			data = []byte(string(utf16.Decode(units)))
		}
	}
	clean := make([]byte, 0, len(data))
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		if control := controlReference(data); control > 0 {
			r, size = 0, control
		}
		if r == utf8.RuneError && size == 1 {
			r = rune(data[0])
		}
		if data = data[size:]; r >= ' ' && r != '\ufeff' && r != 0xfffe && r != 0xffff || r == '\n' || r == '\r' || r == '\t' {
			clean = utf8.AppendRune(clean, r)
		}
	}
	if at := bytes.Index(clean[:min(len(clean), len("<?xml version='1.1'"))], []byte("1.1")); at > 0 && bytes.HasPrefix(clean, []byte("<?xml ")) {
		clean[at+2] = '0' // the decoder knows no other version, and they differ in little but those characters
	}
	return clean
}

// controlReference returns the length of one such as &#27; at the start of data, or 0.
func controlReference(data []byte) int {
	if !bytes.HasPrefix(data, []byte("&#")) {
		return 0
	}
	number, _, ended := strings.Cut(string(data[2:min(len(data), 12)]), ";")
	digits, isHex := strings.CutPrefix(number, "x")
	base := 10
	if isHex {
		base = 16
	}
	if n, err := strconv.ParseUint(digits, base, 5); !ended || err != nil || n == '\n' || n == '\r' || n == '\t' {
		return 0
	}
	return len(number) + len("&#;")
}
