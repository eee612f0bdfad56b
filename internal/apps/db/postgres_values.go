package db

import (
	"encoding/hex"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
)

// fieldType is the type of a result's column.
type fieldType struct {
	Name    string `json:"name"`
	OID     uint32 `json:"oid"`
	Element uint32 `json:"element"` // if it is an array
	NotNull bool   `json:"not_null"`
}

// decode turns the server's text into a value. What JSON has no word for stays that text.
func (t fieldType) decode(raw []byte) any {
	if raw == nil {
		return nil
	}
	var array pgtype.Array[pgtype.Text]
	if t.Element == 0 || t.Element == pgtype.BoxOID || pgtype.NewMap().Scan(pgtype.TextArrayOID, pgtype.TextFormatCode, raw, &array) != nil {
		return scalar(t.OID, string(raw))
	}
	values := make([]any, len(array.Elements))
	for i, element := range array.Elements {
		if element.Valid {
			values[i] = scalar(t.Element, element.String)
		}
	}
	for d := len(array.Dims) - 1; d > 0; d-- {
		var grouped []any
		for n := int(array.Dims[d].Length); n > 0 && len(values) >= n; values = values[n:] {
			grouped = append(grouped, values[:n])
		}
		values = grouped
	}
	return values
}

func scalar(oid uint32, text string) any {
	switch oid {
	case pgtype.BoolOID:
		return text == "t"
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID:
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return integer(n)
		}
	case pgtype.Float4OID, pgtype.Float8OID:
		if f, err := strconv.ParseFloat(text, 64); err == nil {
			return float(f)
		}
	case pgtype.NumericOID:
		// A number only if a float holds all of its digits.
		const floatDigits = 15
		whole, fraction, _ := strings.Cut(strings.TrimPrefix(text, "-"), ".")
		if len(whole)+len(strings.TrimRight(fraction, "0")) <= floatDigits && json.Valid([]byte(text)) {
			return json.Number(text)
		}
	case pgtype.JSONOID, pgtype.JSONBOID:
		return json.RawMessage(text)
	case pgtype.ByteaOID:
		if data, err := hex.DecodeString(strings.TrimPrefix(text, `\x`)); err == nil {
			return blobOf(data)
		}
	}
	return text
}
