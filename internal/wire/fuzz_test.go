package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

func FuzzFrames(f *testing.F) {
	f.Add([]byte("\x06\x00\x00\x00\x02hi\x02\x00\x00\x00\x00\x03\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var again bytes.Buffer
		in, out := NewStream(bytes.NewBuffer(data)), NewStream(&again)
		for rest := data; len(rest) >= headerSize; rest = data[again.Len():] {
			size := int(binary.BigEndian.Uint32(rest[1:]))
			if size > 1<<16 && size <= MaxFrame {
				return // to make room for it is only slow
			}
			kind, frame, err := in.Receive()
			if whole := size <= len(rest)-headerSize; whole != (err == nil) || fault.Is(err, fault.TooLarge) != (size > MaxFrame) {
				t.Fatalf("%q gives %v", rest, err)
			} else if !whole {
				return
			}
			if expect.OK(t, out.Send(kind, frame)); !bytes.HasPrefix(data, again.Bytes()) {
				t.Fatalf("%q came back as %q", data, &again)
			}
		}
	})
}

// The sentry must find the same frames however the bytes arrive.
func FuzzSentry(f *testing.F) {
	ping := "\x00\x02\x00\x01\x00\x00\x00\x00\x00\x00\x00\x07"
	f.Add([]byte("\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x0c" + ping))
	f.Add([]byte("\x00\x01\x00\x01\x00\x00\x00\x02\x00\x00\x00\x0c" + ping))
	f.Fuzz(func(t *testing.T, data []byte) {
		want := false
		for at := 0; at+muxHeader <= len(data) && !want; at += muxHeader {
			if want = data[at+1] == muxPing && data[at+3]&muxSYN != 0; data[at+1] == muxData {
				at += int(binary.BigEndian.Uint32(data[at+8:]))
			}
		}
		for _, cut := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.DataErrReader} {
			got, err := io.ReadAll(&sentry{blame: func(error) {}, ReadWriteCloser: struct {
				io.Reader
				io.WriteCloser
			}{Reader: cut(bytes.NewReader(data))}})
			if (err != nil) != want || !want && !bytes.Equal(got, data) {
				t.Errorf("%q gives %q, %v", data, got, err)
			}
		}
	})
}

func FuzzCountItems(f *testing.F) {
	f.Add(`{"a":[1,[],{"b":"],\"[","c":[null,2]}],"d":"\\"}`)
	f.Fuzz(func(t *testing.T, text string) {
		got, want := countItems([]byte(text)), 0
		decoder := json.NewDecoder(strings.NewReader(text))
		if decoder.UseNumber(); !json.Valid([]byte(text)) {
			return
		}
		var open []json.Token
		for last := json.Token(nil); ; {
			token, err := decoder.Token()
			if errors.Is(err, io.EOF) {
				break
			}
			if len(open) > 0 && open[len(open)-1] == json.Delim('[') && (token != json.Delim(']') || last == json.Delim('[')) {
				want++
			}
			switch last = token; token {
			case json.Delim('['), json.Delim('{'):
				open = append(open, token)
			case json.Delim(']'), json.Delim('}'):
				open = open[:len(open)-1]
			}
		}
		expect.Equal(t, got, want)
	})
}

func FuzzText(f *testing.F) {
	f.Add("a\xff", `{"base64":"/w=="}`)
	f.Fuzz(func(t *testing.T, a, b string) {
		var again Texts
		if expect.OK(t, json.Unmarshal(expect.Value(json.Marshal(Texts{a, b})), &again)); !slices.Equal(again, Texts{a, b}) {
			t.Errorf("%q and %q came back as %q", a, b, again)
		}
	})
}

// What the host accepts it logs and passes on, so it must encode, and mean the same to the next reader.
func FuzzMessages(f *testing.F) {
	var types []reflect.Type
	for i, seed := range []any{
		ScanResult{Skipped: []Skipped{{"\xff", "why"}}}, Asked{Folders: Texts{"a"}}, ExecResult{Bumped: Texts{"/a"}}, Outcome{ExitCode: 1},
		Cell{Value: new("1"), Tables: []Table{{Rows: [][]any{{1.5}}}}}, ListResult{Entries: []FileEntry{{}}}, Parked{Evicted: []Loss{{}}},
		StateDescription{Sessions: []SessionDescription{{Variables: []Fingerprinted{{}}}}}, JobList{Jobs: []Job{{}}}, Keeping{}, AppAnswer{Result: []byte("1")},
		Command{Argv: Texts{"a"}, Env: map[string]Text{"A": "b"}}, Check{Command: "true", Retries: new(1)}, Options{Workspace: "."},
	} {
		types = append(types, reflect.TypeOf(seed))
		f.Add(uint8(i), expect.Value(json.Marshal(seed)))
	}
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		if err := decodeReply(Failure, data, nil); err.Error() == "" || strings.Trim(string(fault.From(err).Code), "abcdefghijklmnopqrstuvwxyz_") != "" {
			t.Errorf("%q is the error %+v", data, fault.From(err))
		}
		fresh := func() any { return reflect.New(types[int(which)%len(types)]).Interface() }
		first, second := fresh(), fresh()
		if Unmarshal(data, first) != nil {
			return
		}
		once, err := json.Marshal(first)
		expect.OK(t, err)
		expect.OK(t, decodeStrictly("test", once, second))
		expect.Equal(t, string(expect.Value(json.Marshal(second))), string(once))
	})
}

func FuzzSandboxConfig(f *testing.F) {
	f.Add([]byte(`{"name":"a","env":{"A":"1","B":{"base64":"/w=="}},"labels":{"x":"y"}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		config, err := DecodeSandboxConfig(data)
		if err != nil {
			expect.Equal(t, fault.From(err).Code, fault.Invalid)
			return
		}
		once := expect.Value(json.Marshal(config))
		config, err = DecodeSandboxConfig(once)
		expect.OK(t, err)
		expect.Equal(t, string(expect.Value(json.Marshal(config))), string(once))
	})
}

// The guest makes a manifest plain, and the host then does so again.
func FuzzManifest(f *testing.F) {
	f.Add([]byte(`{"app_id":"a","name":"a.b","description":"d","socket_path":"/tmp/a","input_schema":{"type":"object"},"verify":{"strategy":"command","command":"true"},"rollback":{"primitive":"a.c"}}` + "\n"))
	f.Fuzz(func(t *testing.T, line []byte) {
		var m AppManifest
		if ReadLine(bytes.NewReader(line), 1<<10, &m) != nil {
			return
		}
		m, err := m.Plain()
		if err != nil {
			return
		}
		var sent AppManifest
		once := expect.Value(json.Marshal(m))
		expect.OK(t, json.Unmarshal(once, &sent))
		sent, err = sent.Plain()
		expect.OK(t, err)
		expect.Equal(t, string(expect.Value(json.Marshal(sent))), string(once))
	})
}
