package gateway

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/fleet"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
)

// response notes what a request came to, for the log and the metrics.
type response struct {
	http.ResponseWriter
	route   string // its path as the table has it, which holds nothing of the client's
	status  int
	failure *fault.Error
}

func (w *response) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

// Unwrap is for http.ResponseController.
func (w *response) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// statusError gives an error another status than its code's.
type statusError struct {
	error
	status int
}

func (e statusError) Unwrap() error { return e.error }

func withStatus(status int, err error) error { return statusError{err, status} }

func statusOf(err error) int {
	if given, ok := errors.AsType[statusError](err); ok {
		return given.status
	} else if errors.Is(err, fleet.ErrNoSandbox) {
		return http.StatusNotFound
	} else if errors.Is(err, fleet.ErrNotRunning) {
		return http.StatusConflict
	}
	switch fault.From(err).Code {
	case fault.Invalid:
		return http.StatusBadRequest
	case fault.Denied:
		return http.StatusForbidden
	case fault.NotFound:
		return http.StatusNotFound
	case fault.Conflict:
		return http.StatusConflict
	case fault.Closed:
		return http.StatusBadGateway
	case fault.Cancelled: // if anyone is left to read it, the gateway is shutting down
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

// fail answers with an error: its message, its hint on a second line, and its code in a header.
func (w *response) fail(err error) {
	w.failure = fault.From(err)
	text, status := printable.Line(w.failure.Message), statusOf(err)
	if w.failure.Hint != "" {
		text += "\nhint: " + printable.Line(w.failure.Hint)
	}
	switch w.Header().Set("Redoubt-Error", string(w.failure.Code)); status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", `Bearer realm="redoubt"`)
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	http.Error(w, text, status)
}

// writeJSON answers with a value.
func writeJSON(w http.ResponseWriter, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("encode the reply: %w", err)
	}
	writeEncoded(w, data)
	return nil
}

// writeEncoded answers with JSON, and takes over the buffer.
func writeEncoded(w http.ResponseWriter, data []byte) {
	data = append(data, '\n')
	w.Header().Set("Content-Type", mediaJSON)
	w.Header().Set("Content-Length", strconv.Itoa(len(data)))
	_, _ = patientWriter{w}.Write(data) // only a client that has gone can fail it
}

// record counts and logs a request. Neither a URL nor a header nor a body goes in the log.
func (g *gateway) record(w *response, r *http.Request, took time.Duration) {
	route, status := cmp.Or(w.route, "unknown"), cmp.Or(w.status, http.StatusOK)
	g.metrics.answered(route, status)
	level := slog.LevelDebug
	if status >= http.StatusInternalServerError || status == http.StatusUnauthorized || status == http.StatusForbidden {
		level = slog.LevelWarn
	}
	if !g.log.Enabled(r.Context(), level) {
		return
	}
	attrs := []any{"route", route, "status", status, "duration_ms", took.Seconds() * 1000, "peer", r.RemoteAddr}
	if w.route != "" {
		attrs = append(attrs, "method", r.Method)
	}
	if w.failure != nil {
		attrs = append(attrs, "code", w.failure.Code, "error", w.failure.Message)
	}
	g.log.Log(r.Context(), level, "request", attrs...)
}

// patientWriter gives up on a client that stops reading, however long the whole reply takes.
type patientWriter struct{ http.ResponseWriter }

// Unwrap is for http.ResponseController.
func (w patientWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w patientWriter) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(stallTimeout)) // the server clears it after each request
		var n int
		n, err = w.ResponseWriter.Write(data[written:min(len(data), written+256<<10)])
		written += n
	}
	return written, err
}
