package python

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// The kinds of frame that only guest and kernel use, as in kernel/core.py.
const (
	kindCell    wire.Kind = 32 + iota // its number in four bytes, a byte that says whether it is plain, and its code
	kindPipes                         // one more byte follows, carrying a new stdout and stderr
	kindHello                         // the version of Python
	kindValue                         // a repr
	kindError                         // JSON: a wire.CellError
	kindImage                         // JSON: a wire.Image
	kindTable                         // JSON: a wire.Table
	kindDisplay                       // JSON: text by MIME type

	kindPark // the inodes of its stdout and stderr, and then a socket for a parked copy
	kindReap // nothing: it waits for its parked child to end

	// These are for a parked process, as is a Request.
	kindFork     // a socket for a copy
	kindMove     // nothing: it forks and exits, and the copy takes its place
	kindWake     // a stdout and a stderr: it becomes a session's interpreter
	kindEmigrate // a socket, and the namespaces of a fork: a copy moves there

	kindBindings // of a cell: a count, and then four fields for each wire.Binding, with a zero byte between any two
)

// What the guest takes from a kernel. An honest one keeps within these: see kernel/show.py.
const (
	maxShown     = 256      // images, tables and displays, together
	maxReply     = 24 << 20 // all of a cell's frames
	maxText      = 2 << 20  // a repr, an error, a table or a list of variables
	maxRows      = 100
	maxColumns   = 100
	maxForms     = 32 // of one display
	maxFailure   = 64 << 10
	maxVariables = 5000
	maxBindings  = 96 << 10
)

var errGarbled = errors.New("it broke the session's protocol")

// receive tells a frame that makes no sense from the end of the kernel.
func receive(channel *wire.Stream) (wire.Kind, []byte, error) {
	kind, data, err := channel.Receive()
	if fault.Is(err, fault.TooLarge) {
		err = errGarbled
	}
	return kind, data, err
}

// readCell fills in a cell from a kernel's frames, until its Result.
func readCell(channel *wire.Stream, cell *wire.Cell) error {
	// Beside what is shown come a value, an error, the bindings and the result.
	for frames, size := 0, 0; frames < maxShown+4; frames++ {
		kind, data, err := receive(channel)
		if err != nil || kind == wire.Result {
			return err
		}
		if size += len(data); size > maxReply || !add(cell, kind, data) {
			return fmt.Errorf("%w with a frame of kind %d and %d bytes", errGarbled, kind, len(data))
		}
	}
	return errGarbled
}

func add(cell *wire.Cell, kind wire.Kind, data []byte) (ok bool) {
	switch kind {
	case kindValue:
		if ok = len(data) <= maxText; ok {
			cell.Value = new(string(data))
		}
	case kindError:
		ok = len(data) <= maxText && decode(data, &cell.Error)
	case kindImage:
		var image wire.Image
		if ok = decode(data, &image) && (image.MIME == "image/png" || image.MIME == "image/jpeg"); ok {
			cell.Images = append(cell.Images, image)
		}
	case kindTable:
		var table wire.Table
		if ok = len(data) <= maxText && decode(data, &table) && isTable(table); ok {
			cell.Tables = append(cell.Tables, table)
		}
	case kindBindings:
		ok = addBindings(cell, data)
	case kindDisplay:
		var forms map[string]string
		if ok = len(data) <= maxReply/3 && decode(data, &forms) && len(forms) <= maxForms; ok {
			cell.Displays = append(cell.Displays, forms)
		}
	}
	return ok
}

func addBindings(cell *wire.Cell, data []byte) bool {
	const perBinding = 4
	if len(data) > maxBindings {
		return false
	}
	fields := strings.Split(strings.ToValidUTF8(string(data), "\ufffd"), "\x00")
	count, err := strconv.Atoi(fields[0])
	if fields = fields[1:]; err != nil || len(fields)%perBinding != 0 || len(fields)/perBinding > min(count, wire.MaxBindings) {
		return false
	}
	cell.VariablesChanged, cell.Variables = count, nil
	for f := range slices.Chunk(fields, perBinding) {
		cell.Variables = append(cell.Variables, wire.Binding{Name: f[0], Status: f[1], Before: f[2], After: f[3]})
	}
	return true
}

// decode keeps numbers as they were spelled, so that 1.0 does not become 1.
func decode(data []byte, into any) bool {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode(into) == nil
}

func isTable(t wire.Table) bool {
	return len(t.Rows) <= maxRows && len(t.Columns) <= maxColumns &&
		len(t.DTypes) == len(t.Columns) && len(t.Index) == len(t.Rows) && areScalars(t.Index) &&
		!slices.ContainsFunc(t.Rows, func(row []any) bool { return len(row) != len(t.Columns) || !areScalars(row) })
}

func areScalars(values []any) bool {
	for _, value := range values {
		switch value := value.(type) {
		case nil, bool, string:
		case json.Number:
			if _, err := value.Float64(); err != nil {
				return false
			}
		default:
			return false
		}
	}
	return true
}

// readFailure returns a kernel's refusal. It cannot claim, say, that the sandbox has closed.
func readFailure(data []byte) (refusal *fault.Error, err error) {
	if len(data) > maxFailure || !decode(data, &refusal) || refusal == nil {
		return nil, errGarbled
	}
	if !slices.Contains([]fault.Code{fault.NotFound, fault.Unsupported, fault.TooLarge, fault.Cancelled}, refusal.Code) {
		refusal.Code = fault.Invalid
	}
	return refusal, nil
}
