package replbox

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/cli"
	"github.com/redoubt-sandbox/redoubt/internal/engine"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// session turns requests into calls on the sandbox's default session.
type session struct {
	inv        cli.Invocation
	box        *engine.Sandbox
	transcript bool

	turn  chan struct{} // held by the request in progress, and guards cells
	cells int
}

func call[In, Out any](ctx context.Context, s *session, p wire.Primitive[In, Out], in In, streams engine.Streams) (out Out, err error) {
	params, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	result, err := s.box.Call(ctx, p.Name, params, streams)
	if s.tell(); err == nil {
		err = json.Unmarshal(result, &out)
	}
	return out, err
}

// tell shows the sandbox's notes and alarms on our own stderr.
func (s *session) tell() {
	for _, note := range s.box.Notes() {
		s.inv.Notice(note)
	}
}

// begin starts the interpreter, and gives it the variables in a file, if there is one.
func (s *session) begin(ctx context.Context, initial *os.File) error {
	if _, err := call(ctx, s, wire.ListVariables, wire.SessionParams{}, engine.Streams{}); err != nil || initial == nil {
		return err
	}
	if err := s.load(ctx, wire.SetParams{}, initial); err != nil {
		return fmt.Errorf("REPL_BOX_INIT: %w", err)
	}
	return nil
}

// answer serves a request in its turn. The input is what follows its line.
func (s *session) answer(ctx context.Context, r request, input io.Reader) (answer reply) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return failed("the request was cancelled before its turn came")
	}
	var err error
	switch r.verb {
	case "set":
		err = s.set(ctx, r, input)
	case "get":
		answer = reply{isGet: true, direct: r.direct != nil}
		if answer.value, err = s.get(ctx, r); fault.Is(err, fault.NotFound) {
			answer.Error = new(fmt.Sprintf("NameError: name '%s' is not defined", r.text))
			return answer
		}
	default:
		answer, err = s.run(ctx, r.text)
	}
	if err != nil {
		answer.Error = new(cli.Explain(err))
	}
	return answer
}

func (s *session) set(ctx context.Context, r request, input io.Reader) error {
	if r.direct == nil {
		pickle, err := base64.StdEncoding.DecodeString(r.text)
		if err != nil {
			return fmt.Errorf("'set' must be a pickled dict in base64: %w", err)
		}
		return s.load(ctx, wire.SetParams{}, bytes.NewReader(pickle))
	}
	params, err := wire.SetVariables.Decode(r.direct)
	if err != nil {
		return err
	}
	var size int64
	for _, part := range params.Sizes {
		size += part
	}
	return s.load(ctx, params, io.LimitReader(input, size))
}

// load has the sandbox unpickle some variables.
func (s *session) load(ctx context.Context, params wire.SetParams, from io.Reader) error {
	params.Session, params.Format = "", wire.FormatPickle
	piece := make([]byte, 256<<10)
	_, err := call(ctx, s, wire.SetVariables, params, engine.Streams{Input: func(context.Context) ([]byte, error) {
		n, err := io.ReadAtLeast(from, piece, 1) // ends with the client's connection, or the server
		return piece[:n], err
	}})
	return err
}

func (s *session) get(ctx context.Context, r request) (value []byte, err error) {
	var params wire.GetParams
	if r.direct != nil {
		if params, err = wire.GetVariable.Decode(r.direct); err != nil {
			return nil, err
		}
	}
	params.Session, params.Name, params.Format = "", r.text, wire.FormatValue
	var output bytes.Buffer
	_, err = call(ctx, s, wire.GetVariable, params, engine.Streams{Output: func(_ wire.Kind, piece []byte) error {
		if int64(output.Len()+len(piece)) > maxValue {
			return errors.New("the sandbox sent more than a value may be")
		}
		_, err := output.Write(piece)
		return err
	}})
	return output.Bytes(), err
}

// maxValue is the guest's own limit, which the host cannot count on.
const maxValue = 4 << 30

func (s *session) run(ctx context.Context, code string) (answer reply, err error) {
	s.cells++
	cell, err := call(ctx, s, wire.RunCell, wire.CellParams{Code: code, Plain: true, Bounds: wire.Bounds{MaxOutput: wire.MaxOutput}}, engine.Streams{})
	for _, denial := range cell.Denials {
		s.inv.Denied(denial)
	}
	answer = reply{Stdout: string(cell.Stdout), Stderr: string(cell.Stderr)}
	if s.transcript {
		answer.Stdout = transcript(s.cells, code, answer.Stdout, cell.Value)
	}
	if cell.Error != nil {
		answer.Error = new(traceback(cell))
	}
	if cell.StateLost && (cell.Error == nil || cell.Error.Type != "SessionLost") {
		answer.Stderr = "repl-box: the interpreter died since the last request, and its variables are lost\n" + answer.Stderr
	}
	return answer, err
}

func transcript(n int, code, printed string, value *string) string {
	code = strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(code), "\n")
	text := fmt.Sprintf("In [%d]: %s\n%s", n, strings.ReplaceAll(code, "\n", "\n   ...: "), printed)
	if !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	if value != nil {
		text += fmt.Sprintf("Out[%d]: %s\n", n, *value)
	}
	return text
}

// traceback describes a cell's error, with repl-box's name for the user's code.
func traceback(cell wire.Cell) string {
	e := cell.Error
	text := cmp.Or(strings.TrimSuffix(e.Traceback, "\n"), e.Type+": "+e.Message)
	if cell.TimedOut && strings.HasSuffix(text, "\nKeyboardInterrupt") {
		text += ": " + e.Message
	}
	// Compiled here, as every sandbox's start would pay for a variable of the package.
	return regexp.MustCompile(`(?m)^([ |]*File )"<cell \d+>"`).ReplaceAllString(text, `$1"<repl>"`)
}
