package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

func TestFrameLayout(t *testing.T) {
	var buf bytes.Buffer
	s := NewStream(&buf)
	expect.OK(t, s.Queue(Stdin, []byte("hi")))
	if buf.Len() > 0 {
		t.Error("a small queued frame did not wait")
	}
	expect.OK(t, s.Send(End, nil))
	if got, want := buf.String(), "\x05\x00\x00\x00\x02hi\x04\x00\x00\x00\x00"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if _, _, err := s.Receive(); err != nil || buf.Len() != headerSize {
		t.Errorf("Receive left %d bytes, %v; want just the next frame", buf.Len(), err)
	}
}

func TestConcurrentFramesStayWholeAndInOrder(t *testing.T) {
	sizes := []int{0, 1, 64 << 10, 64<<10 + 1, 7, 1 << 20, 3}
	kinds := []Kind{Stdout, Stderr, Object}
	s := NewStream(new(bytes.Buffer))
	var senders sync.WaitGroup
	for _, kind := range kinds {
		senders.Go(func() {
			for _, size := range sizes {
				if err := s.Queue(kind, bytes.Repeat([]byte{byte(kind)}, size)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	senders.Wait()
	expect.OK(t, s.Reply(nil, nil))

	got := map[Kind][]int{}
	expect.OK(t, s.Await(new(struct{}), func(kind Kind, data []byte) error {
		got[kind] = append(got[kind], bytes.Count(data, []byte{byte(kind)}))
		return nil
	}))
	for _, kind := range kinds {
		if !slices.Equal(got[kind], sizes) {
			t.Errorf("kind %d: got %v, want %v", kind, got[kind], sizes)
		}
	}
}

func TestSendPieces(t *testing.T) {
	for _, want := range []string{"", "a", strings.Repeat("abc", 1<<20)} {
		s := NewStream(new(bytes.Buffer))
		expect.OK(t, s.SendPieces(Cache, []byte(want)))
		var got []byte
		for {
			_, data, err := s.Receive()
			if errors.Is(err, io.EOF) {
				break
			}
			expect.OK(t, err)
			got = append(got, data...)
		}
		if string(got) != want {
			t.Errorf("%d bytes came back as %d", len(want), len(got))
		}
	}
}

func TestOversizedFramesAreRefused(t *testing.T) {
	if err := NewStream(new(bytes.Buffer)).Send(Object, make([]byte, MaxFrame+1)); !fault.Is(err, fault.TooLarge) {
		t.Errorf("Send: got %v", err)
	}
	if _, _, err := NewStream(bytes.NewBufferString("\x05\xff\xff\xff\xff")).Receive(); !fault.Is(err, fault.TooLarge) {
		t.Errorf("Receive: got %v", err)
	}
}

func TestAwaitRejectsBadReplies(t *testing.T) {
	for name, c := range map[string]struct {
		input string
		lost  bool
	}{
		"nothing":          {"", true},
		"half a header":    {"\x02\x00", true},
		"half a frame":     {"\x02\x00\x00\x00\x02{", true},
		"bad result":       {"\x02\x00\x00\x00\x01{", false},
		"bad failure":      {"\x03\x00\x00\x00\x01{", false},
		"unexpected frame": {"\x06\x00\x00\x00\x00", false},
	} {
		err := NewStream(bytes.NewBufferString(c.input)).Await(new(struct{}), nil)
		if err == nil || errors.Is(err, ErrLost) != c.lost {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestTextsKeepEveryByte(t *testing.T) {
	want := Texts{"", "plain", "caf\xe9", `{"base64":""}`, "\x00\ufffd"}
	data, err := json.Marshal(want)
	expect.OK(t, err)
	var got Texts
	expect.OK(t, json.Unmarshal(data, &got))
	if !slices.Equal(got, want) || !strings.HasPrefix(string(data), `["","plain",{"base64":"Y2Fm6Q=="},`) {
		t.Errorf("%q came back from %s", got, data)
	}
	for _, bad := range []string{`[1]`, `[{"base64":"!"}]`, `"a"`} {
		if json.Unmarshal([]byte(bad), &got) == nil {
			t.Errorf("%s: accepted", bad)
		}
	}
}
