package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	gorilla "github.com/gorilla/websocket"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/transport/websocket"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// Each message of this protocol starts with the number of its channel. It is the first in which input can end.
const (
	execProtocol = "v5.channel.k8s.io"

	stdinChannel, stdoutChannel, stderrChannel, statusChannel, closeChannel = 0, 1, 2, 3, 255
)

const (
	// Pings keep load balancers from cutting an idle stream, and their answers show that it lives.
	pingEvery, silenceLimit = 15 * time.Second, 75 * time.Second

	maxSent, maxReceived, maxComplaint = 32<<10 - 1, 1 << 20, 2 << 10
)

// stream is the standard input and output of a command in a pod.
type stream struct {
	socket *gorilla.Conn
	// output has room for a greeting that nobody reads yet, so that the end of the stream is noticed behind it.
	output  chan []byte
	unread  []byte
	failure error // is set before output is closed: io.EOF if the command succeeded
	ended   atomic.Bool
	closed  chan struct{}
	closing sync.Once
	writing sync.Mutex
}

// exec starts a command. ctx bounds only that.
func (c *cluster) exec(ctx context.Context, r ref, container string, command ...string) (*stream, error) {
	address := c.pods("GET", r.namespace).Name(r.name).SubResource("exec").Param("container", container).
		Param("stdin", "true").Param("stdout", "true").Param("stderr", "true")
	for _, word := range command {
		address.Param("command", word)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.URL().String(), nil)
	if err != nil {
		return nil, err
	}
	transport, holder, err := websocket.RoundTripperFor(c.access().config)
	if err != nil {
		return nil, err
	}
	socket, err := websocket.Negotiate(transport, holder, request, execProtocol)
	if refusal, ok := errors.AsType[*httpstream.UpgradeFailureError](err); ok {
		return nil, explainUpgrade(refusal.Cause)
	} else if err != nil {
		return nil, err
	}
	return newStream(socket), nil
}

// explainUpgrade words a refusal that has no reason of the API server's, and will not pass.
func explainUpgrade(err error) error {
	if errors.Is(err, gorilla.ErrBadHandshake) && (strings.Contains(err.Error(), "(400 ") || strings.Contains(err.Error(), "(403 ")) {
		return fault.New(fault.Unsupported, "the cluster refuses a stream to the pod: %w", err).
			WithHint("it needs Kubernetes 1.30 or later, and any proxy in front of it must pass WebSockets on")
	}
	return err
}

func newStream(socket *gorilla.Conn) *stream {
	s := &stream{socket: socket, output: make(chan []byte, 4), closed: make(chan struct{})}
	go func() {
		s.failure = s.receive()
		s.ended.Store(true)
		close(s.output)
	}()
	go s.ping(pingEvery)
	return s
}

func (s *stream) receive() error {
	heard := func(string) error { return s.socket.SetReadDeadline(time.Now().Add(silenceLimit)) }
	s.socket.SetReadLimit(maxReceived)
	s.socket.SetPongHandler(heard)
	var complaint []byte
	for {
		_ = heard("") // the read fails too
		_, message, err := s.socket.ReadMessage()
		if err != nil {
			return err
		}
		if len(message) < 2 {
			continue
		}
		switch body := message[1:]; message[0] {
		case stdoutChannel:
			select {
			case s.output <- body:
			case <-s.closed:
				return io.ErrClosedPipe
			}
		case stderrChannel:
			complaint = append(complaint, body[:min(len(body), maxComplaint-len(complaint))]...)
		case statusChannel:
			var status meta.Status
			if err := json.Unmarshal(body, &status); err != nil || status.Status == meta.StatusSuccess {
				return cmp.Or(err, io.EOF)
			}
			return &commandError{cmp.Or(strings.TrimSpace(string(complaint)), status.Message)}
		}
	}
}

// commandError is what a command that failed had to say.
type commandError struct{ text string }

func (e *commandError) Error() string { return e.text }

func (s *stream) ping(every time.Duration) {
	for ticks := time.Tick(every); ; {
		select {
		case <-ticks:
			_ = s.socket.WriteControl(gorilla.PingMessage, nil, time.Now().Add(silenceLimit)) // the reader finds out
			// The API server does not count pings, and cuts a stream that has had no message for four hours. It skips an empty one.
			if s.writing.TryLock() {
				_ = s.socket.WriteMessage(gorilla.BinaryMessage, nil)
				s.writing.Unlock()
			}
		case <-s.closed:
			return
		}
	}
}

func (s *stream) Read(into []byte) (int, error) {
	if len(s.unread) == 0 {
		var more bool
		if s.unread, more = <-s.output; !more {
			return 0, s.failure
		}
	}
	n := copy(into, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *stream) Write(data []byte) (written int, err error) {
	for written < len(data) {
		piece := data[written:min(len(data), written+maxSent)]
		if err := s.send(stdinChannel, piece); err != nil {
			return written, err
		}
		written += len(piece)
	}
	return written, nil
}

func (s *stream) send(channel byte, body []byte) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	message, err := s.socket.NextWriter(gorilla.BinaryMessage)
	if err != nil {
		return err
	}
	if _, err = message.Write([]byte{channel}); err == nil {
		_, err = message.Write(body)
	}
	return cmp.Or(err, message.Close())
}

// Close cuts the stream, which ends the command's input.
func (s *stream) Close() error {
	s.closing.Do(func() {
		close(s.closed)
		_ = s.socket.Close() // nothing is buffered
	})
	return nil
}

// run gives a command its input, and waits for it to succeed. Whatever it prints is why it has
// failed: a runtime may never report the status of a command that left input unread.
func (c *cluster) run(ctx context.Context, r ref, container string, input io.Reader, command ...string) error {
	s, err := c.exec(ctx, r, container, command...)
	if err != nil {
		return err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { s.Close() })()
	fed := make(chan error, 1)
	go func() {
		_, err := io.CopyBuffer(s, struct{ io.Reader }{input}, make([]byte, 8*maxSent))
		if err == nil {
			err = s.send(closeChannel, []byte{stdinChannel})
		}
		if fed <- err; err != nil {
			// The command's own reason may be on its way.
			time.AfterFunc(time.Second, func() { s.Close() })
		}
	}()
	said := make([]byte, maxComplaint)
	if n, err := s.Read(said); n > 0 {
		return &commandError{strings.TrimSpace(string(said[:n]))}
	} else if !errors.Is(err, io.EOF) {
		return cmp.Or(ctx.Err(), err)
	}
	return <-fed
}
