package wire

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/capture"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// Bounds on a guest's error.
const (
	maxCode    = 40
	maxMessage = 64 << 10
	maxHint    = 4 << 10
)

// decodeReply fills in a guest's result, or returns its error, made fit for a log, a header and a person.
func decodeReply(kind Kind, data []byte, out any) error {
	if kind == Result {
		return Unmarshal(data, out)
	} else if kind != Failure {
		return Unexpected(kind)
	}
	failure := new(fault.Error)
	if err := Unmarshal(data, failure); err != nil {
		return err
	}
	Vet(failure)
	return failure
}

// Vet bounds an error that came from a sandbox.
func Vet(failure *fault.Error) {
	if code := string(failure.Code); code == "" || len(code) > maxCode || strings.Trim(code, "abcdefghijklmnopqrstuvwxyz_") != "" {
		failure.Code = fault.Internal
	}
	failure.Message = cmp.Or(capture.Clip(failure.Message, maxMessage), "the sandbox failed, and gave no reason")
	if failure.Hint = capture.Clip(failure.Hint, maxHint); len(failure.Target) > maxName {
		failure.Target = nil
	}
}

// maxDecoded bounds the memory for the items of a message's lists. Two bytes of JSON can stand for hundreds.
const maxDecoded = 128 << 20

// Unmarshal is json.Unmarshal for what a guest sent.
func Unmarshal(data []byte, v any) error {
	const harmless = 64 << 10
	if len(data) > harmless {
		if n := countItems(data); n > maxDecoded/widestItem(reflect.TypeOf(v), map[reflect.Type]bool{}) {
			return fault.New(fault.TooLarge, "the sandbox sent a message with %d items, which is too many", n).WithHint("ask for less at a time")
		}
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fault.New(fault.Internal, "the sandbox sent a malformed message: %.200s", err.Error())
	}
	return nil
}

// countItems returns how many items the arrays of a JSON text hold. An empty one counts as one.
func countItems(data []byte) (n int) {
	var open []byte
	for i := 0; i < len(data); i++ {
		switch c := data[i]; c {
		case '"':
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
		case '[':
			open, n = append(open, c), n+1
		case '{':
			open = append(open, c)
		case ']', '}':
			open = open[:max(0, len(open)-1)]
		case ',':
			if len(open) > 0 && open[len(open)-1] == '[' {
				n++
			}
		}
	}
	return n
}

// widestItem returns the most bytes that one item takes of any list within a type.
func widestItem(t reflect.Type, seen map[reflect.Type]bool) int {
	widest := int(reflect.TypeFor[any]().Size())
	if t == nil || seen[t] {
		return widest
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Slice:
		widest = max(int(t.Elem().Size()), widestItem(t.Elem(), seen))
	case reflect.Pointer, reflect.Map:
		widest = widestItem(t.Elem(), seen)
	case reflect.Struct:
		for i := range t.NumField() {
			widest = max(widest, widestItem(t.Field(i).Type, seen))
		}
	default:
	}
	return widest
}

// Yamux's frames, as far as we look at them.
const (
	muxHeader = 12
	muxData   = 0
	muxPing   = 2
	muxSYN    = 1
)

// sentry ends the connection to a guest that pings, which no honest one does. Yamux
// starts a goroutine for each answer, so one that pinged and did not read could fill the host's memory.
type sentry struct {
	io.ReadWriteCloser
	blame  func(error)
	header [muxHeader]byte
	have   int    // of the header
	body   uint32 // how much of a body is still to come
}

func (s *sentry) Read(b []byte) (int, error) {
	n, err := s.ReadWriteCloser.Read(b)
	for rest := b[:n]; len(rest) > 0; {
		skip := min(uint64(s.body), uint64(len(rest)))
		rest, s.body = rest[skip:], s.body-uint32(skip)
		taken := copy(s.header[s.have:], rest)
		if rest, s.have = rest[taken:], (s.have+taken)%muxHeader; taken == 0 || s.have > 0 {
			continue
		}
		if s.header[1] == muxData {
			s.body = binary.BigEndian.Uint32(s.header[8:])
		} else if s.header[1] == muxPing && s.header[3]&muxSYN != 0 {
			err = errors.New("protocol error: its guest sent a ping")
			s.blame(err)
			return 0, err
		}
	}
	return n, err
}
