package replbox

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// maxRequest bounds a request's line, in bytes.
const maxRequest = 1 << 30

// request is one of set, get and code, with its text.
type request struct {
	verb, text string
	// direct is our own addition, for the module repl_box. It has the parameters of python.set or
	// python.get, whose input or output then follows the line as it is, of any size.
	direct json.RawMessage
}

// readRequest returns io.EOF if there is nothing to answer.
func readRequest(from *bufio.Reader, limit int) (r request, err error) {
	var line []byte
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var piece []byte
		piece, err = from.ReadSlice('\n')
		if line = append(line, piece...); len(line) > limit {
			return r, fmt.Errorf("the line is over %d bytes; send large values with repl_box's set, or as files", limit)
		}
	}
	line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff")))
	if len(line) == 0 || err != nil && !errors.Is(err, io.EOF) {
		return r, io.EOF
	}
	var fields map[string]json.RawMessage // a struct's would match in any case
	if err := json.Unmarshal(line, &fields); err != nil {
		if _, ok := errors.AsType[*json.UnmarshalTypeError](err); !ok {
			return r, err
		}
	}
	for _, verb := range []string{"set", "get", "code"} {
		if value, ok := fields[verb]; ok {
			r = request{verb: verb, direct: fields["direct"]}
			if value[0] != '"' || json.Unmarshal(value, &r.text) != nil {
				return r, fmt.Errorf("'%s' must be a string", verb)
			}
			return r, nil
		}
	}
	return r, errors.New("missing 'code', 'set', or 'get'")
}

// reply is the answer to any request.
type reply struct {
	Stdout string  `json:"stdout"`
	Stderr string  `json:"stderr"`
	Error  *string `json:"error"`

	isGet, direct bool
	value         []byte // in the format wire.FormatValue
}

func failed(why string) reply { return reply{Error: &why} }

func (r reply) write(to io.Writer) error {
	out := bufio.NewWriter(to) // which keeps its first error for Flush
	fmt.Fprintf(out, `{"stdout": %s, "stderr": %s, "error": %s`, spell(&r.Stdout), spell(&r.Stderr), spell(r.Error))
	switch {
	case !r.isGet:
		fmt.Fprint(out, "}\n")
	case r.Error != nil:
		fmt.Fprint(out, `, "value": null}`+"\n")
	case r.direct:
		fmt.Fprintf(out, `, "size": %d}`+"\n", len(r.value))
		_, _ = out.Write(r.value)
	default:
		fmt.Fprint(out, `, "value": "`)
		writePickle(out, r.value)
		fmt.Fprint(out, `"}`+"\n")
	}
	return out.Flush()
}

func spell(text *string) []byte {
	encoded, _ := json.Marshal(text) // a string cannot fail
	return encoded
}

// writePickle writes, in base64, a pickle of the call repl_box._values.load(value). A client will
// load it, so none of its instructions may be the sandbox's: those bytes are only an argument.
func writePickle(to *bufio.Writer, value []byte) {
	const (
		protocol4, global, bytes8 = "\x80\x04", "c", "\x8e"
		tuple1, reduce, stop      = "\x85", "R", "."
	)
	head := binary.LittleEndian.AppendUint64([]byte(protocol4+global+"repl_box._values\nload\n"+bytes8), uint64(len(value)))
	encoder := base64.NewEncoder(base64.StdEncoding, to)
	for _, part := range [][]byte{head, value, []byte(tuple1 + reduce + stop)} {
		_, _ = encoder.Write(part)
	}
	_ = encoder.Close()
}
