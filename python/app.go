// Package python gives the redoubt program the one module of the Python SDK that
// it offers inside sandboxes. It is no part of the Go client.
package python

import _ "embed"

// AppModule is the source of redoubt.app.
//
//go:embed src/redoubt/app.py
var AppModule string
