package db

import (
	"bytes"
	"encoding/json"
	"math"
	"strconv"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// maxResult bounds a result's rows, in bytes of JSON.
const maxResult = 8 << 20

// table collects a result.
type table struct {
	columns []wire.ResultColumn
	rows    []json.RawMessage
	limited bool

	maxRows, size int
}

// newTable renames each column whose name an earlier one has: id, id_2.
func newTable(columns []wire.ResultColumn, maxRows int) *table {
	given, used := map[string]bool{}, map[string]bool{}
	for _, c := range columns {
		given[c.Name] = true
	}
	for i, c := range columns {
		name := c.Name
		for n := 2; used[name] || name != c.Name && given[name]; n++ {
			name = c.Name + "_" + strconv.Itoa(n)
		}
		columns[i].Name, used[name] = name, true
	}
	return &table{columns: columns, rows: []json.RawMessage{}, maxRows: maxRows}
}

// add takes a row, unless the table is full, and reports whether it did.
func (t *table) add(value func(column int) any) (added bool, err error) {
	if t.limited = len(t.rows) == t.maxRows; t.limited {
		return false, nil
	}
	row := []byte{'{'}
	for i, c := range t.columns {
		name, _ := json.Marshal(c.Name) // any string can be
		encoded, err := json.Marshal(value(i))
		if err != nil {
			return false, err
		} else if i > 0 {
			row = append(row, ',')
		}
		row = append(append(append(row, name...), ':'), encoded...)
	}
	if t.size += len(row); t.size <= maxResult {
		t.rows = append(t.rows, append(row, '}'))
		return true, nil
	} else if len(t.rows) == 0 {
		return false, fault.New(fault.TooLarge, "the first row is larger than %d MiB", maxResult>>20).WithHint("select less of it, as with substr")
	}
	t.limited = true
	return false, nil
}

// blob is how JSON holds bytes.
type blob struct {
	Base64 []byte `json:"base64"`
}

func blobOf(data []byte) blob { return blob{append([]byte{}, data...)} }

// integer is a string where a reader that has only floats would round it.
func integer(n int64) any {
	const exact = 1<<53 - 1
	if n > exact || n < -exact {
		return strconv.FormatInt(n, 10)
	}
	return n
}

// float is a string where JSON has no number.
func float(f float64) any {
	switch {
	case math.IsNaN(f):
		return "NaN"
	case math.IsInf(f, 1):
		return "Infinity"
	case math.IsInf(f, -1):
		return "-Infinity"
	}
	return f
}

// argument returns nil, a bool, a json.Number, a string or bytes. Any other list or object is its JSON text.
func argument(raw json.RawMessage) any {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	_ = decoder.Decode(&value) // it was part of valid JSON
	switch value := value.(type) {
	case map[string]any:
		var b blob
		if len(value) == 1 && json.Unmarshal(raw, &b) == nil && b.Base64 != nil {
			return b.Base64
		}
		return string(raw)
	case []any:
		return string(raw)
	}
	return value
}

// catalog builds a schema from a dialect's two queries, which return a JSON object for each table and each index.
func catalog(each func(query string, take func(object []byte) error) error, tables, indexes string) (wire.DBSchema, error) {
	schema := wire.DBSchema{Tables: []wire.DBTable{}, Indexes: []wire.DBIndex{}}
	if err := each(tables, appendTo(&schema.Tables)); err != nil {
		return schema, err
	}
	err := each(indexes, appendTo(&schema.Indexes))
	return schema, err
}

func appendTo[T any](list *[]T) func([]byte) error {
	return func(object []byte) error {
		*list = append(*list, *new(T))
		return json.Unmarshal(object, &(*list)[len(*list)-1])
	}
}
