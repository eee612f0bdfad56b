package wire

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

// stalling returns a connection to a guest that sends Started for each call and each Stdin, and never ends one.
func stalling(t *testing.T) *Conn {
	table := Handlers{}
	for _, name := range []string{Scan.Name, Pause.Name, Exec.Name} {
		Primitive[any, any]{Name: name}.Handle(table, func(_ any, s *Stream) (_ any, err error) {
			for kind := Stdin; err == nil; kind, _, err = s.Receive() {
				if kind == Stdin {
					_ = s.Send(Started, nil)
				}
			}
			return nil, err
		})
	}
	host, guest := net.Pipe()
	go func() { _ = table.Serve(guest) }()
	conn, err := Dial(host)
	expect.OK(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// elapse has the watchdog look as often as it would in that time, and lets the guest answer each ping.
func elapse(c *Conn, d time.Duration) {
	for w := &c.watchdog; d > 0; d -= AnswerPatience / looks {
		for w.look(); w.probing.Load(); {
			time.Sleep(10 * time.Microsecond)
		}
	}
}

var errGot = errors.New("got a frame")

func started(t *testing.T, c *Conn, method string) *Exchange {
	call, err := c.Start(context.Background(), method, nil)
	expect.OK(t, err)
	t.Cleanup(call.Close)
	if err := call.WaitInto(nil, func(Kind, []byte) error { return errGot }); !errors.Is(err, errGot) {
		t.Fatal(err)
	}
	return call
}

func wantGivenUp(t *testing.T, c *Conn, why string) {
	t.Helper()
	select {
	case <-c.Lost():
	case <-time.After(time.Minute):
		t.Fatal("the connection lasts")
	}
	if err := c.Failure(); !errors.Is(err, ErrLost) || !strings.Contains(err.Error(), why) {
		t.Errorf("got %v, want %q", err, why)
	}
}

func TestSlowWorkIsNotSilence(t *testing.T) {
	c := stalling(t)
	call := started(t, c, Scan.Name)
	for range 2 {
		elapse(c, WorkPatience*2/3)
		expect.OK(t, call.Send(Data, nil))
	}
	elapse(c, WorkPatience+AnswerPatience)
	wantGivenUp(t, c, "snapshot.scan for 30m")
}

func TestAPauseLastsAsLongAsTheHostLikes(t *testing.T) {
	c := stalling(t)
	call := started(t, c, Pause.Name)
	elapse(c, 2*WorkPatience)
	expect.OK(t, call.Send(End, nil))
	elapse(c, WorkPatience+AnswerPatience)
	wantGivenUp(t, c, "sandbox.pause for 30m")
}

func TestASlowReaderExcusesAnOverdueCall(t *testing.T) {
	c := stalling(t)
	call := started(t, c, Exec.Name)
	elapse(c, 2*WorkPatience) // until it is overdue, it may take any time
	call.Overdue()
	expect.OK(t, call.Send(Stdin, nil))
	_ = call.WaitInto(nil, func(Kind, []byte) error { elapse(c, 2*AnswerPatience); return errGot })
	expect.OK(t, call.Send(Data, nil))
	elapse(c, 2*AnswerPatience)
	wantGivenUp(t, c, "past its timeout for 1m")
}

func TestAGuestThatAdmitsNoStreamIsGivenUp(t *testing.T) {
	host, guest := net.Pipe()
	session, err := yamux.Server(guest, muxConfig())
	expect.OK(t, err)
	defer session.Close()
	c, err := Dial(host)
	expect.OK(t, err)
	for range muxConfig().AcceptBacklog {
		_, err = c.lane()
		expect.OK(t, err)
	}
	c.Hurry(10 * time.Millisecond)
	if _, err = echo.Do(t.Context(), c, ""); !errors.Is(err, ErrLost) {
		t.Errorf("got %v", err)
	}
	wantGivenUp(t, c, "a request for a stream")
}
