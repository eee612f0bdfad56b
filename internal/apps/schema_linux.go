package apps

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// checkSchema fails if the schema is one that it cannot use. It fetches no reference.
func checkSchema(_ context.Context, c wire.SchemaCheck) (problem string, err error) {
	var schema jsonschema.Schema
	var value any
	if err := errors.Join(json.Unmarshal(c.Schema, &schema), json.Unmarshal(c.Value, &value)); err != nil {
		return "", err
	}
	if !strings.Contains(schema.Schema, "draft-07") {
		schema.Schema = "" // it would find fault with every value, for a draft that it does not know
	} else {
		schema.Schema = "http://json-schema.org/draft-07/schema#"
	}
	resolved, err := schema.Resolve(nil)
	if err != nil {
		return "", err
	}
	if err := resolved.Validate(value); err != nil {
		problem = strings.NewReplacer("validating root: ", "", "validating /properties/", "", "validating ", "").Replace(err.Error())
	}
	return problem, nil
}
