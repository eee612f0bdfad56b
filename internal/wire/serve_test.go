package wire

import (
	"context"
	"errors"
	"net"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

var probe = Primitive[string, string]{"probe", Reads}

func serving(t *testing.T, handler func(string, *Stream) (string, error)) *Conn {
	host, guest := net.Pipe()
	table := Handlers{}
	probe.Handle(table, handler)
	go func() { _ = table.Serve(guest) }()
	conn, err := Dial(host)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestAbandoningFreesAGuestThatIsWriting(t *testing.T) {
	freed := make(chan error)
	conn := serving(t, func(_ string, s *Stream) (string, error) {
		for s.Send(Data, make([]byte, 1<<20)) == nil {
			continue
		}
		freed <- context.Cause(s.Context())
		return "", nil
	})
	call, err := probe.Start(t.Context(), conn, "")
	if err != nil {
		t.Fatal(err)
	}
	_, _ = call.Wait(func(Kind, []byte) error { return errors.New("enough") })
	call.Close()
	if cause := <-freed; !errors.Is(cause, ErrAbandoned) {
		t.Errorf("its context ended with %v", cause)
	}
}

func TestAnInterruptionReachesOnlyItsCall(t *testing.T) {
	conn := serving(t, func(in string, s *Stream) (string, error) {
		if in == "wait" {
			<-s.Context().Done()
		}
		if cause := context.Cause(s.Context()); cause != nil {
			return cause.Error(), nil
		}
		return "undisturbed", nil
	})
	for range 100 {
		for _, in := range []string{"wait", "hurry"} {
			call, _ := probe.Start(t.Context(), conn, in)
			call.Interrupt()
			if out, err := call.Wait(nil); err != nil || in == "wait" && out != ErrInterrupted.Error() {
				t.Fatalf("interrupted: %q, %v", out, err)
			}
			call.Close()
			if out, err := probe.Do(t.Context(), conn, ""); out != "undisturbed" {
				t.Fatalf("the next call: %q, %v", out, err)
			}
		}
	}
}

func TestLanesAreSharedOnlyWhenClean(t *testing.T) {
	conn := serving(t, func(in string, s *Stream) (string, error) {
		if strings.HasPrefix(in, "straggle") {
			go func() { _, _, _ = s.Receive() }()
		}
		return in, nil
	})
	lanes, goroutines := map[uint32]bool{}, runtime.NumGoroutine()
	for i := range 900 {
		in := []string{"plain", "straggle", "unread input"}[i/300]
		call, _ := probe.Start(t.Context(), conn, in)
		if in == "unread input" {
			_ = call.Send(Data, []byte("x"))
		}
		if out, err := call.Wait(nil); out != in {
			t.Fatalf("%s: %q, %v", in, out, err)
		}
		call.Close()
		if lanes[call.exchange.lane.StreamID()] = true; in == "plain" && len(lanes) > 1 {
			t.Fatal("plain calls took more than one lane")
		}
	}
	for deadline := time.Now().Add(time.Minute); conn.session.NumStreams() > maxIdle || runtime.NumGoroutine() > goroutines+20; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d lanes and %d goroutines are left", conn.session.NumStreams(), runtime.NumGoroutine())
		}
	}
}

func TestDecodeNamesWhatIsWrong(t *testing.T) {
	for params, want := range map[string]string{
		`{"comand": "ls"}`:         "did you mean command?",
		`{"timeout_s": "soon"}`:    "timeout_s cannot be a JSON string",
		`{"terminal": {"row": 1}}`: `unknown parameter "row"`,
		`[]`:                       "its parameters are command, argv",
	} {
		_, err := RunCommand.Decode([]byte(params))
		if !fault.Is(err, fault.Invalid) || !strings.Contains(err.Error()+fault.From(err).Hint, want) {
			t.Errorf("%s: %v", params, err)
		}
	}
	if in, err := RunCommand.Decode([]byte(`{"command": {"base64": "/w=="}, "timeout_s": 0}`)); err != nil || in.Command != "\xff" || in.TimeoutS == nil {
		t.Errorf("got %+v, %v", in, err)
	}
}
