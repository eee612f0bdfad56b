package checkpoint

import (
	"cmp"
	"context"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
)

// Wipe is Collect for secrecy's sake: afterwards no pack has a byte that no checkpoint needs, however
// few those were. The write-ahead log may, until the database is told to erase it.
func (s *Store) Wipe(ctx context.Context) (Collected, error) {
	lock, err := s.lockAlone(ctx)
	if err != nil {
		return Collected{}, err
	}
	defer lock.unlock()
	done, err := s.collect(ctx, true)
	if err != nil {
		return done, err
	}
	return done, s.db.Write(eventlog.Logged, rewriteSmallPacks)
}

// rewriteSmallPacks puts the packs that lie in rows on new pages. SQLite zeroes a row that
// it deletes, but not the copies that it left behind whenever it moved that row.
func rewriteSmallPacks(tx *eventlog.Tx) error {
	var rows [][]any
	if err := tx.Query(`SELECT id, size, data, data IS NULL FROM packs`, func(r eventlog.Row) error {
		if rows = append(rows, []any{r.Int(0), r.Int(1), r.Blob(2)}); r.Int(3) != 0 {
			rows[len(rows)-1][2] = nil
		}
		return nil
	}); err != nil {
		return err
	}
	err := tx.Exec(`DELETE FROM packs`)
	for _, row := range rows {
		err = cmp.Or(err, tx.Exec(`INSERT INTO packs VALUES (?, ?, ?)`, row...))
	}
	return err
}
