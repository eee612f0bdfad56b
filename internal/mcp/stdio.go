package mcp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// ServeStreams serves one client, until its input or ctx ends. That cancels its calls.
func ServeStreams(ctx context.Context, sandbox Sandbox, in io.ReadCloser, out io.WriteCloser) error {
	server := newServer(sandbox.until(ctx), nil)
	s := &screen{server: server, Closer: in, lines: bufio.NewReaderSize(in, 64<<10), out: &lineWriter{WriteCloser: out}}
	err := server.Run(ctx, &sdk.IOTransport{Reader: s, Writer: s.out, MaxLineLength: -1})
	if err == nil || errors.Is(err, io.EOF) || ctx.Err() != nil {
		return nil
	}
	return fault.New(fault.Invalid, "the MCP client's connection failed: %w", err)
}

// screen answers the lines that are no message, and passes on the rest. The SDK would end the session at the first.
type screen struct {
	io.Closer
	server *sdk.Server
	lines  *bufio.Reader
	out    *lineWriter
	passed []byte
}

// refusal is JSON-RPC's answer to such a line. Its id is null unless the line had one.
type refusal struct {
	JSONRPC string        `json:"jsonrpc"`
	ID      any           `json:"id"`
	Error   jsonrpc.Error `json:"error"`
}

func refuse(id any, code int64, format string, args ...any) *refusal {
	return &refusal{"2.0", id, jsonrpc.Error{Code: code, Message: fmt.Sprintf(format, args...)}}
}

func (s *screen) Read(into []byte) (int, error) {
	for len(s.passed) == 0 {
		line, whole, err := s.readLine()
		if err != nil {
			return 0, err
		}
		line = bytes.Trim(bytes.TrimPrefix(line, []byte("\ufeff")), " \t\r\n")
		if whole && len(line) == 0 {
			continue
		} else if r := s.judge(line, whole); r == nil {
			line = append(line, '\n')
			s.passed = line
		} else if err := json.NewEncoder(s.out).Encode(r); err != nil {
			return 0, err
		}
	}
	n := copy(into, s.passed)
	s.passed = s.passed[n:]
	return n, nil
}

// readLine returns only the start of a line that is too long.
func (s *screen) readLine() (line []byte, whole bool, err error) {
	for more := true; more && err == nil; {
		var piece []byte
		if piece, more, err = s.lines.ReadLine(); len(line) <= maxMessage {
			line = append(line, piece...)
		}
	}
	if errors.Is(err, io.EOF) && len(line) > 0 {
		err = nil
	}
	return line, len(line) <= maxMessage, err
}

func (s *screen) judge(line []byte, whole bool) *refusal {
	switch {
	case !whole:
		return refuse(idIn(line), jsonrpc.CodeInvalidRequest, "invalid request: the message has over %d MiB", maxMessage>>20)
	case !json.Valid(line):
		return refuse(nil, jsonrpc.CodeParseError, "parse error: send one JSON-RPC message on each line")
	case line[0] == '[':
		return s.judgeBatch(line)
	}
	if _, err := jsonrpc.DecodeMessage(line); err != nil {
		return refuse(idIn(line), jsonrpc.CodeInvalidRequest, "invalid request: %.200s", err)
	}
	return nil
}

func (s *screen) judgeBatch(line []byte) *refusal {
	var batch []json.RawMessage
	if json.Unmarshal(line, &batch) != nil || len(batch) == 0 || !s.takesBatches() {
		return refuse(nil, jsonrpc.CodeInvalidRequest, "invalid request: send each message by itself")
	}
	calls := map[jsonrpc.ID]bool{}
	for _, raw := range batch {
		message, err := jsonrpc.DecodeMessage(raw)
		if err != nil {
			return refuse(nil, jsonrpc.CodeInvalidRequest, "invalid request: %.200s", err)
		} else if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() {
			if _, awaited := s.out.batched.Load(request.ID); awaited || calls[request.ID] {
				return refuse(nil, jsonrpc.CodeInvalidRequest, "invalid request: a call in the batch has another's id")
			}
			calls[request.ID] = true
		}
	}
	for id := range calls {
		s.out.batched.Store(id, true)
	}
	return nil
}

// takesBatches reports whether the client has chosen one of the versions that have them.
func (s *screen) takesBatches() bool {
	for session := range s.server.Sessions() {
		if p := session.InitializeParams(); p != nil {
			return p.ProtocolVersion == "2024-11-05" || p.ProtocolVersion == "2025-03-26"
		}
	}
	return false
}

// idIn finds the id in as much of an object as there is, so that its client does not wait for an answer.
func idIn(start []byte) any {
	decoder := json.NewDecoder(bytes.NewReader(start))
	decoder.UseNumber()
	if open, _ := decoder.Token(); open != json.Delim('{') {
		return nil
	}
	for {
		if key, err := decoder.Token(); err != nil || key != "id" && decoder.Decode(new(json.RawMessage)) != nil {
			return nil
		} else if key == "id" {
			break
		}
	}
	switch id, _ := decoder.Token(); id.(type) {
	case string, json.Number:
		return id
	}
	return nil
}

// lineWriter keeps the SDK's lines and the screen's apart. Each is one Write.
type lineWriter struct {
	io.WriteCloser
	mu      sync.Mutex
	batched sync.Map // the ids of the calls in batches that have no answer yet
}

func (w *lineWriter) Write(line []byte) (int, error) {
	var batch []json.RawMessage
	if bytes.HasPrefix(line, []byte("[")) && json.Unmarshal(line, &batch) == nil {
		for _, raw := range batch {
			message, _ := jsonrpc.DecodeMessage(raw) // the SDK has just encoded it
			if answer, ok := message.(*jsonrpc.Response); ok {
				w.batched.Delete(answer.ID)
			}
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.WriteCloser.Write(line)
}
