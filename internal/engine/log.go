package engine

import "github.com/redoubt-sandbox/redoubt/internal/eventlog"

// Log returns the database, which lasts until the engine is closed.
func (e *Engine) Log() (*eventlog.DB, error) {
	if err := e.openLog(); err != nil {
		return nil, err
	}
	return e.db, nil
}
