package wire

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// link is both ends of a connection. Its guest echoes calls, and dials to port 7.
type link struct {
	t        *testing.T
	conn     *Conn
	host     *Host
	accepted chan *Pipe
}

func newLink(t *testing.T) *link {
	hostEnd, guestEnd := tcpPair(t)
	l, table := &link{t: t, accepted: make(chan *Pipe)}, Handlers{}
	var errs [2]error
	l.conn, errs[0] = Dial(hostEnd)
	l.host, errs[1] = Accept(guestEnd)
	expect.OK(t, errors.Join(errs[:]...))
	echo.Handle(table, func(in Text, _ *Stream) (Text, error) { return in, nil })
	table.HandleDials(func(port uint16, p *Pipe) {
		if port != 7 {
			_ = p.Answer(Refused)
		} else if p.Answer(Connected) == nil {
			_, _ = io.Copy(p, p)
		}
	})
	go l.host.Serve(table) //nolint:errcheck // it ends with the test
	go l.conn.ServePipes(func(_ Want, p *Pipe) {
		l.accepted <- p
		<-t.Context().Done()
	})
	return l
}

func (l *link) pipe() (guest, host *Pipe) {
	guest, err := l.host.Open(Want{Purpose: ToProxy})
	expect.OK(l.t, err)
	return guest, <-l.accepted
}

// joined returns two TCP connections with a pipe between them.
func (l *link) joined() (client, server *net.TCPConn) {
	guest, host := l.pipe()
	client, inner := tcpPair(l.t)
	server, outer := tcpPair(l.t)
	go guest.Join(inner)
	go host.Join(outer)
	return client, server
}

// settle waits until every pipe has been released.
func (l *link) settle() {
	for l.host.session.NumStreams()+l.conn.session.NumStreams()+len(l.host.pipes)+len(l.conn.pipes) > 0 {
		time.Sleep(time.Millisecond)
	}
}

func tcpPair(t *testing.T) (a, b *net.TCPConn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	expect.OK(t, err)
	defer listener.Close()
	a, err = net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(listener.Addr().String())))
	expect.OK(t, err)
	b, err = listener.AcceptTCP()
	expect.OK(t, err)
	t.Cleanup(func() { _, _ = a.Close(), b.Close() })
	return a, b
}

func TestJoinedConnectionsKeepEveryByteAndHalfCloses(t *testing.T) {
	l := newLink(t)
	var all sync.WaitGroup
	for seed := range byte(24) {
		random := rand.NewChaCha8([32]byte{seed})
		data := make([]byte, random.Uint64()%(1<<seed))
		_, _ = random.Read(data)
		client, server := l.joined()
		all.Go(func() { // it answers only once the client has finished
			got, _ := io.ReadAll(server)
			_, _ = server.Write(got)
			_ = server.Close()
		})
		all.Go(func() {
			_, _ = client.Write(data)
			_ = client.CloseWrite()
			if got, err := io.ReadAll(client); err != nil || !bytes.Equal(got, data) {
				t.Errorf("seed %d: %d of %d bytes came back: %v", seed, len(got), len(data), err)
			}
		})
	}
	all.Wait()
	l.settle()
}

func TestAResetIsNotAnEnd(t *testing.T) {
	l := newLink(t)
	client, server := l.joined()
	expect.OK(t, errors.Join(server.SetLinger(0), server.Close()))
	if _, err := io.ReadAll(client); err == nil {
		t.Error("a reset connection ended as a whole one does")
	}
	l.settle()
}

func TestAWriterLearnsThatItsReaderHasGone(t *testing.T) {
	l := newLink(t)
	client, server := l.joined()
	expect.OK(t, client.Close())
	for err := error(nil); err == nil; {
		_, err = server.Write(make([]byte, 64<<10))
	}
	l.settle()
}

// stall writes to a pipe until its window is full.
func stall(t *testing.T, p *Pipe) {
	for {
		expect.OK(t, p.SetWriteDeadline(time.Now().Add(10*time.Millisecond)))
		if _, err := p.Write(make([]byte, 1<<20)); err != nil {
			return
		}
	}
}

func TestAStalledPipeHoldsUpNothingElse(t *testing.T) {
	l := newLink(t)
	guest, host := l.pipe()
	stall(t, guest)
	stall(t, host)
	other, err := l.conn.DialInside(t.Context(), 7)
	expect.OK(t, err)
	_, err = other.Write([]byte("alive"))
	expect.OK(t, errors.Join(err, other.CloseWrite()))
	if got, err := io.ReadAll(other); string(got) != "alive" || err != nil {
		t.Errorf("another pipe gave %q, %v", got, err)
	}
	expect.OK(t, errors.Join(other.Close(), guest.Close(), host.Close()))
	l.settle()

	_, host = l.pipe()
	stall(t, host)
	if got, err := echo.Do(t.Context(), l.conn, "alive"); got != "alive" || err != nil {
		t.Errorf("a call gave %q, %v", got, err)
	}
}

func TestAReadGoesOnAfterItsDeadline(t *testing.T) {
	guest, host := newLink(t).pipe()
	expect.OK(t, host.SetReadDeadline(time.Now()))
	_, err := host.Read(make([]byte, 1))
	if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() {
		t.Fatalf("got %v, want a timeout", err)
	}
	expect.OK(t, errors.Join(host.SetReadDeadline(time.Time{}), guest.SendPorts([]uint16{80, 8000})))
	if ports, err := host.ReceivePorts(); !slices.Equal(ports, []uint16{80, 8000}) {
		t.Errorf("got %v, %v", ports, err)
	}
}

func TestPipesAreBounded(t *testing.T) {
	l := newLink(t)
	var guest, host *Pipe
	for range MaxPipes {
		guest, host = l.pipe()
	}
	if _, err := l.host.Open(Want{Purpose: ToProxy}); !errors.Is(err, ErrBusy) {
		t.Fatalf("one too many: %v", err)
	}
	expect.OK(t, errors.Join(guest.Close(), host.Close()))
	for len(l.host.pipes) == MaxPipes {
		time.Sleep(time.Millisecond)
	}
	l.pipe()
}

func TestALostConnectionResetsItsPipesAfterWhatHadArrived(t *testing.T) {
	l := newLink(t)
	guest, host := l.pipe()
	_, err := guest.Write([]byte("last"))
	expect.OK(t, err)
	_, err = echo.Do(t.Context(), l.conn, "after it")
	expect.OK(t, errors.Join(err, l.host.session.Close()))
	<-l.conn.Lost()
	if got, err := io.ReadAll(host); string(got) != "last" || !errors.Is(err, ErrReset) || !host.lane.lost.Load() {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestDialingAClosedPort(t *testing.T) {
	l := newLink(t)
	if _, err := l.conn.DialInside(t.Context(), 8); !fault.Is(err, fault.Unreachable) {
		t.Errorf("got %v", err)
	}
	l.settle()
}

func FuzzWant(f *testing.F) {
	f.Add(Want{ToHost, 443, "example.test"}.encode())
	f.Add([]byte{byte(Lookup), 0, 0, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, data []byte) {
		if w, err := readWant(bytes.NewReader(data)); err == nil && (!bytes.HasPrefix(data, w.encode()) || len(w.Name) > maxName) {
			t.Errorf("%q was read as %+v", data, w)
		}
	})
}

func FuzzPreamble(f *testing.F) {
	f.Add(Preamble{netip.MustParseAddrPort("198.18.0.1:443"), true}.Encode())
	f.Add(Preamble{netip.MustParseAddrPort("[::1]:22"), false}.Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		if p, err := ReadPreamble(bytes.NewReader(data)); err == nil {
			if again, _ := ReadPreamble(bytes.NewReader(p.Encode())); again != p || p.To.Addr().Is4In6() {
				t.Errorf("%+v came back as %+v", p, again)
			}
		}
	})
}
