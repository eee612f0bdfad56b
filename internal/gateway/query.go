package gateway

import (
	"encoding/json"
	"maps"
	"net/http"
	"strconv"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// queryBool reads a parameter of the query.
func queryBool(r *http.Request, name string, otherwise bool) (bool, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return otherwise, nil
	}
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, fault.New(fault.Invalid, "%s cannot be %.40q", name, text).WithHint("write true or false")
	}
	return value, nil
}

func queryNumber(r *http.Request, name string, otherwise int64) (int64, error) {
	if text := r.URL.Query().Get(name); text != "" {
		return parseNumber(name, text)
	}
	return otherwise, nil
}

func parseNumber(name, text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0, fault.New(fault.Invalid, "%s cannot be %.40q", name, text).WithHint("write a whole number, 0 or more")
	}
	return n, nil
}

// queryParams makes a primitive's parameters of a query, over some defaults.
func queryParams(r *http.Request, m *method, defaults object) (json.RawMessage, error) {
	params := object{}
	maps.Copy(params, defaults)
	for name, values := range r.URL.Query() {
		text, schema := values[0], m.input.Properties[name]
		switch {
		case text == "":
		case schema != nil && schema.Type == "boolean":
			value, err := queryBool(r, name, false)
			if err != nil {
				return nil, err
			}
			params.set(name, value)
		case schema != nil && schema.Type == "integer":
			base := 10
			if name == "mode" {
				base = 8
			}
			value, err := strconv.ParseInt(text, base, 64)
			if err != nil {
				return nil, fault.New(fault.Invalid, "%s cannot be %.40q", name, text).WithHint("write a whole number, in base %d", base)
			}
			params.set(name, value)
		default:
			params.set(name, wire.Text(text))
		}
	}
	return params.encode(), nil
}
