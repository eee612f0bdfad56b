package gateway

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// readBody returns a body that is meant to be JSON, without a byte order mark.
func readBody(r *http.Request) ([]byte, error) {
	var body bytes.Buffer
	var err error
	if r.ContentLength <= maxBody {
		body.Grow(int(min(max(r.ContentLength, 0), smallBody)) + bytes.MinRead) // a mere claim gets no more
		_, err = body.ReadFrom(io.LimitReader(r.Body, maxBody+1))
	}
	switch {
	case max(r.ContentLength, int64(body.Len())) > maxBody:
		return nil, withStatus(http.StatusRequestEntityTooLarge, fault.New(fault.TooLarge, "the body is over %d MiB", maxBody>>20).
			WithHint("send a large file by PUT %s/files", apiSandbox))
	case err != nil:
		return nil, unreadable(err)
	}
	return bytes.TrimPrefix(body.Bytes(), []byte("\ufeff")), nil
}

func unreadable(err error) error {
	if _, worded := errors.AsType[statusError](err); worded {
		return err
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		return withStatus(http.StatusRequestTimeout, fault.New(fault.TimedOut, "the body did not arrive within %v", stallTimeout))
	}
	return fault.New(fault.Invalid, "cannot read the body: %w", err).WithHint("send as many bytes as Content-Length says")
}

// checkDepth refuses JSON that is nested too deeply, without parsing it.
func checkDepth(data []byte) error {
	depth, quoted := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == '}' || c == ']':
			depth--
		case c == '{' || c == '[':
			if depth++; depth > maxDepth {
				return fault.New(fault.Invalid, "the JSON is nested more than %d levels deep", maxDepth).WithHint("send such a value as a string, or in a file")
			}
		}
	}
	return nil
}

// readJSON is readBody and checkDepth.
func readJSON(r *http.Request) ([]byte, error) {
	body, err := readBody(r)
	return body, cmp.Or(err, checkDepth(body))
}

// decodeBody reads an object, which may be left out, and refuses any key that T does not have.
func decodeBody[T any](r *http.Request, what string) (value T, err error) {
	body, err := readJSON(r)
	if body = bytes.TrimSpace(body); err != nil || len(body) == 0 {
		return value, err
	} else if !json.Valid(body) {
		return value, fault.New(fault.Invalid, "%s: %w", what, json.Unmarshal(body, new(any))).WithHint("send one JSON object")
	}
	return wire.Primitive[T, struct{}]{Name: what}.Decode(body)
}
