package wire

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

var (
	echo  = Primitive[Text, Text]{"test.echo", Reads}
	fail  = Primitive[struct{}, struct{}]{"test.fail", Reads}
	relay = Primitive[struct{}, int]{"test.relay", Runs}
)

// serve returns a connection to a guest, and the guest's end of the pipe.
func serve(t *testing.T) (*Conn, net.Conn) {
	table := Handlers{}
	echo.Handle(table, func(in Text, _ *Stream) (Text, error) { return in, nil })
	fail.Handle(table, func(struct{}, *Stream) (struct{}, error) {
		return struct{}{}, fmt.Errorf("outer: %w", fault.New(fault.Conflict, "inner").WithHint("a way out"))
	})
	relay.Handle(table, func(_ struct{}, s *Stream) (frames int, err error) {
		for ; ; frames++ {
			kind, data, err := s.Receive()
			if err != nil || kind == End {
				return frames, err
			}
			if err := s.Send(Stdout, data); err != nil {
				return frames, err
			}
		}
	})
	host, guest := net.Pipe()
	served := make(chan struct{})
	go func() {
		defer close(served)
		_ = table.Serve(guest)
	}()
	conn, err := Dial(host)
	expect.OK(t, err)
	t.Cleanup(func() {
		_ = conn.Close()
		<-served
	})
	return conn, guest
}

func TestCallsRunSideBySide(t *testing.T) {
	conn, _ := serve(t)
	call, err := relay.Start(t.Context(), conn, struct{}{})
	expect.OK(t, err)
	defer call.Close()
	expect.OK(t, call.Send(Stdin, []byte("one ")))

	if got, err := echo.Do(t.Context(), conn, "\xff"); err != nil || got != "\xff" {
		t.Errorf("echo: got %q, %v", got, err)
	}

	expect.OK(t, call.Stream.Queue(Stdin, []byte("two")))
	expect.OK(t, call.Send(End, nil))
	var output string
	frames, err := call.Wait(func(_ Kind, data []byte) error {
		output += string(data)
		return nil
	})
	if err != nil || frames != 2 || output != "one two" {
		t.Errorf("relay: got %d frames of %q, %v", frames, output, err)
	}
}

func TestFaultsSurviveTheTrip(t *testing.T) {
	conn, _ := serve(t)
	_, err := fail.Do(t.Context(), conn, struct{}{})
	if !fault.Is(err, fault.Conflict) || err.Error() != "outer: inner" || fault.From(err).Hint != "a way out" {
		t.Errorf("got %#v", err)
	}
	if _, err := (Primitive[int, int]{Name: "test.absent"}).Do(t.Context(), conn, 1); !fault.Is(err, fault.NotFound) {
		t.Errorf("unknown primitive: got %v", err)
	}
	if _, err := (Primitive[int, int]{Name: echo.Name}).Do(t.Context(), conn, 1); !fault.Is(err, fault.Invalid) {
		t.Errorf("wrong parameters: got %v", err)
	}
}

func TestCancellingEndsJustThatCall(t *testing.T) {
	conn, _ := serve(t)
	ctx, cancel := context.WithCancelCause(t.Context())
	call, err := relay.Start(ctx, conn, struct{}{})
	expect.OK(t, err)
	defer call.Close()
	cause := errors.New("interrupted")
	go cancel(cause)
	if _, err := call.Wait(nil); !errors.Is(err, cause) {
		t.Errorf("got %v, want the cause of the cancellation", err)
	}
	_, err = echo.Do(t.Context(), conn, "still there")
	expect.OK(t, err)
}

func TestCloseUnblocksASender(t *testing.T) {
	conn, _ := serve(t)
	call, err := relay.Start(t.Context(), conn, struct{}{})
	expect.OK(t, err)
	sent := make(chan error)
	go func() { sent <- call.Stream.SendPieces(Stdin, make([]byte, 16<<20)) }() // more than both windows hold
	_, _, err = call.Stream.Receive()
	expect.OK(t, err)
	call.Close()
	if <-sent == nil {
		t.Error("the send succeeded, though nothing read its echo")
	}
}

func TestALostGuestFailsEveryCall(t *testing.T) {
	conn, guest := serve(t)
	call, err := relay.Start(t.Context(), conn, struct{}{})
	expect.OK(t, err)
	defer call.Close()
	expect.OK(t, guest.Close())
	if _, err := call.Wait(nil); !errors.Is(err, ErrLost) {
		t.Errorf("a call in progress: got %v", err)
	}
	if _, err := echo.Do(t.Context(), conn, ""); !errors.Is(err, ErrLost) {
		t.Errorf("a new call: got %v", err)
	}
}
