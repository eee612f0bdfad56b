package wire

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// ErrLost means that the connection ended before a call did.
var ErrLost = errors.New("lost the sandbox")

// Effect is the most that a primitive can do.
type Effect string

// The effects.
const (
	Reads  Effect = "read"
	Writes Effect = "write"
	Runs   Effect = "exec"
)

// Primitive declares a call: its name, its effect, and the types of its
// parameters and result.
type Primitive[In, Out any] struct {
	Name   string
	Effect Effect
}

type request struct {
	Method string          `json:"method"`
	Params json.RawMessage `json:"params"`
}

func muxConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	// Either side may be suspended for hours, by Ctrl-Z or a closed lid, which these timers
	// would take for its death. A dead peer shows as the end of the connection, and the watchdog finds a silent one.
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = 10 * 365 * 24 * time.Hour
	config.StreamOpenTimeout, config.StreamCloseTimeout = 0, 0
	config.MaxStreamWindowSize = 512 << 10 // its buffer grows by doubling, which a new guest pays for in page faults
	config.LogOutput = io.Discard
	return config
}

// maxIdle bounds the streams that wait for another call.
const maxIdle = 4

// Conn is the host's end of the connection.
type Conn struct {
	session *yamux.Session
	// idle holds streams whose last call left nothing unread. To use one again
	// saves four messages, which is most of what a small call costs.
	idle     chan *lane
	pipes    slots
	watchdog watchdog
	failure  atomic.Pointer[fault.Error]
}

// lane is a stream of the connection, which carries one call at a time.
type lane struct {
	*yamux.Stream
	reader *bufio.Reader
	lost   atomic.Bool // its session is about to close
}

func newLane(stream *yamux.Stream) *lane {
	l := &lane{Stream: stream}
	l.reader = bufio.NewReader(l)
	return l
}

// hangUp also ends any read or write, which Close alone would leave waiting.
func (l *lane) hangUp() {
	_ = l.SetDeadline(time.Now())
	_ = l.Close()
}

// Dial starts the protocol on a connection to a guest, and owns it from then on.
func Dial(conn io.ReadWriteCloser) (*Conn, error) {
	c := &Conn{idle: make(chan *lane, maxIdle), pipes: make(slots, MaxPipes)}
	c.watchdog.conn, c.watchdog.debts, c.watchdog.patience = c, map[*debt]struct{}{}, WorkPatience
	var err error
	c.session, err = startSession(yamux.Client, &sentry{ReadWriteCloser: conn, blame: c.blame})
	return c, err
}

// blame notes why the connection is about to end.
func (c *Conn) blame(why error) {
	c.failure.CompareAndSwap(nil, fault.New(fault.Closed, "%w", fmt.Errorf("%w: %w", ErrLost, why)))
}

// fail ends the connection to a guest that cannot be worked with.
func (c *Conn) fail(why error) {
	if !c.session.IsClosed() {
		c.blame(why)
	}
	_ = c.Close()
}

// Failure returns an ErrLost that says why, if the host has given the guest up.
func (c *Conn) Failure() error {
	if why := c.failure.Load(); why != nil {
		return fault.New(why.Code, "%w", why).WithHint("all that was saved is safe; try again in a new sandbox")
	}
	return nil
}

// lost is the error for a call whose lane has failed.
func (c *Conn) lost(err error) error { return cmp.Or(c.Failure(), fmt.Errorf("%w: %w", ErrLost, err)) }

// Close ends the connection and every call on it.
func (c *Conn) Close() error {
	losePipes(c.session)
	return c.session.Close()
}

// Lost is closed when the connection has ended.
func (c *Conn) Lost() <-chan struct{} { return c.session.CloseChan() }

func (c *Conn) lane() (*lane, error) {
	select {
	case l := <-c.idle:
		return l, nil
	default:
	}
	stream, err := c.open()
	if err != nil {
		return nil, c.lost(err)
	}
	return newLane(stream), nil
}

// open waits if the guest has yet to admit hundreds of streams, or has stopped reading.
func (c *Conn) open() (*yamux.Stream, error) {
	defer c.watchdog.expect(&debt{what: "a request for a stream"})()
	return c.session.OpenStream()
}

// joiner sends a small yamux frame in one write. Yamux writes its header apart,
// which would wake the peer twice.
type joiner struct {
	io.ReadWriteCloser
	held []byte // a header that waits for its body
	body int    // how much of a body is still to come
}

func (j *joiner) Write(data []byte) (int, error) {
	const small = 16 << 10
	switch {
	case j.body > 0 && len(j.held) == 0:
	case j.body > 0:
		_, err := j.ReadWriteCloser.Write(append(j.held, data...))
		j.held, j.body = j.held[:0], j.body-len(data)
		return len(data), err
	case len(data) == muxHeader && data[1] == muxData:
		if j.body = int(binary.BigEndian.Uint32(data[8:])); j.body > 0 && j.body <= small {
			j.held = append(slices.Grow(j.held, muxHeader+j.body), data...)
			return len(data), nil
		}
		return j.ReadWriteCloser.Write(data)
	}
	j.body = max(0, j.body-len(data))
	return j.ReadWriteCloser.Write(data)
}
