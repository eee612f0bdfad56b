package wire

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// The ports that a guest keeps on the sandbox's loopback. It takes them before any
// command starts, and they are low so that no server of theirs misses them.
const (
	DNSPort   = 53
	ProxyPort = 1017 // HTTP, CONNECT and SOCKS5
	RelayPort = 1018 // where the trap leads connections
)

// MaxPipes bounds the pipes that each side may have opened at a time.
const MaxPipes = 2048

// ErrBusy means that a side has MaxPipes open.
var ErrBusy error = &fault.Error{Code: fault.TooLarge, Message: "the sandbox has too many open connections", Hint: "close some"}

// Purpose says why the guest opened a pipe.
type Purpose byte

// The purposes, and what the host does about each.
const (
	// ToProxy carries a client's bytes for the proxy. There is no verdict.
	ToProxy Purpose = iota + 1
	// ToHost asks for Name, which may be an address, at Port. The host answers Allowed
	// before it resolves and dials, then Connected. A failure takes the place of either.
	ToHost
	// ToLoopback asks for Port on the host's loopback. The answer is Connected or a failure.
	ToLoopback
	// ToSocket asks for the Unix socket at the path Name. The answer is as for ToLoopback.
	ToSocket
	// Lookup asks whether Name could be allowed. The answer is Allowed or Denied, and nothing follows.
	Lookup
	// Listening lasts. Whenever the ports that listen inside change, the host gets all
	// of them from ReceivePorts, and answers Allowed once it listens on what it can.
	Listening
)

// Want is what a pipe is for. It comes from the guest, so it may hold anything.
type Want struct {
	Purpose Purpose
	Port    uint16
	Name    string
}

// Verdict is an answer on a pipe.
type Verdict byte

// The verdicts. All but the first two are failures.
const (
	Allowed     Verdict = iota + 1 // the policy has no objection
	Connected                      // the connection's bytes follow
	Denied                         // the policy forbids it
	Refused                        // nothing listens there
	Unreachable                    // the name does not resolve, or the dial failed otherwise
	Busy                           // past a bound
)

// maxName is the longest path, and more than any host's name.
const maxName = 4096

func (w Want) encode() []byte {
	b := binary.BigEndian.AppendUint16([]byte{byte(w.Purpose)}, w.Port)
	return append(binary.BigEndian.AppendUint16(b, uint16(len(w.Name))), w.Name...)
}

func readWant(r io.Reader) (Want, error) {
	var head [5]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return Want{}, err
	}
	w, size := Want{Purpose: Purpose(head[0]), Port: binary.BigEndian.Uint16(head[1:])}, binary.BigEndian.Uint16(head[3:])
	if w.Purpose < ToProxy || w.Purpose > Listening || size > maxName {
		return Want{}, fmt.Errorf("protocol error: a pipe of purpose %d with a name of %d bytes", w.Purpose, size)
	}
	name := make([]byte, size)
	_, err := io.ReadFull(r, name)
	w.Name = string(name)
	return w, err
}

// Answer sends a verdict.
func (p *Pipe) Answer(v Verdict) error {
	_, err := p.Write([]byte{byte(v)})
	return err
}

// Verdict waits for the next verdict. A pipe that ends without one is Unreachable.
func (p *Pipe) Verdict() Verdict {
	var v [1]byte
	if _, err := io.ReadFull(p, v[:]); err != nil {
		return Unreachable
	}
	return Verdict(v[0])
}

// MaxListening bounds the ports that a guest reports.
const MaxListening = 256

// SendPorts reports the first MaxListening of ports.
func (p *Pipe) SendPorts(ports []uint16) error {
	ports = ports[:min(len(ports), MaxListening)]
	return binary.Write(p, binary.BigEndian, append([]uint16{uint16(len(ports))}, ports...))
}

// ReceivePorts waits for the next report on a Listening pipe.
func (p *Pipe) ReceivePorts() ([]uint16, error) {
	var n uint16
	if err := binary.Read(p, binary.BigEndian, &n); err != nil {
		return nil, err
	} else if n > MaxListening {
		return nil, fmt.Errorf("protocol error: %d ports listen", n)
	}
	ports := make([]uint16, n)
	return ports, binary.Read(p, binary.BigEndian, ports)
}

// ServePipes hands each pipe that the guest opens to handle, on a goroutine of
// its own, and closes it afterwards. It returns when the connection has ended.
func (c *Conn) ServePipes(handle func(Want, *Pipe)) {
	// An honest guest stays well below this, although the two see a pipe end at different times.
	open := make(slots, 2*MaxPipes)
	for {
		select {
		case open <- struct{}{}:
		case <-c.Lost():
			return
		}
		stream, err := c.session.AcceptStream()
		if err != nil {
			return
		}
		go func() {
			p := newPipe(newLane(stream), open.free)
			defer p.Close()
			if want, err := readWant(p); err == nil {
				handle(want, p)
			}
		}()
	}
}

// Open opens a pipe to the host.
func (h *Host) Open(want Want) (*Pipe, error) {
	p, err := h.pipes.open(h.session)
	if err != nil {
		return nil, err
	}
	if _, err := p.Write(want.encode()); err != nil {
		p.Reset()
		return nil, err
	}
	return p, nil
}

// Drain makes the guest take no new connection outward, and returns when those that were
// made have ended. It is for a sandbox whose commands have: their last bytes may still be inside.
var Drain = Primitive[struct{}, struct{}]{Name: "net.drain"}

// dialMethod turns its lane into a pipe to a port inside.
const dialMethod = "net.dial"

// DialInside connects to a port on the sandbox's loopback. If nothing listens
// there, the error's code is fault.Unreachable.
func (c *Conn) DialInside(ctx context.Context, port uint16) (*Pipe, error) {
	p, err := c.pipes.open(c.session)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = p.SetDeadline(time.Now()) })
	params, _ := json.Marshal(port)
	verdict := Unreachable
	if NewStream(p.lane.Stream).SendJSON(Request, request{dialMethod, params}) == nil {
		verdict = p.Verdict()
	}
	switch {
	case !stop():
		err = context.Cause(ctx)
	case verdict != Connected:
		err = fault.New(fault.Unreachable, "nothing listens on port %d in the sandbox", port)
	default:
		return p, nil
	}
	p.Reset()
	return nil, err
}

// HandleDials makes handle serve DialInside. It answers Connected or a failure,
// and its pipe is closed afterwards.
func (table Handlers) HandleDials(handle func(port uint16, p *Pipe)) {
	Primitive[uint16, struct{}]{Name: dialMethod}.Handle(table, func(port uint16, s *Stream) (struct{}, error) {
		if l, ok := s.w.(*lane); ok {
			s.used.Store(true) // the lane takes no other call, and once it is closed, no reply
			ended := make(chan struct{})
			p := newPipe(l, func() { close(ended) })
			handle(port, p)
			_ = p.Close()
			<-ended
		}
		return struct{}{}, nil
	})
}
