package db

import (
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func TestAStatementThatNeedsTooMuchMemoryFailsAlone(t *testing.T) {
	f := sqliteFile(t.TempDir() + "/a.db")
	change := func(query string) error {
		_, err := f.execute(t.Context(), wire.Statement{Query: query})
		return err
	}
	if err := change("CREATE TABLE t (a)"); err != nil {
		t.Fatal(err)
	}
	_, err := f.query(t.Context(), wire.Statement{Query: "SELECT length(randomblob(300e6))"}, 1)
	for _, err := range []error{err, change("INSERT INTO t VALUES (1), (randomblob(300e6))")} {
		if !fault.Is(err, fault.TooLarge) {
			t.Errorf("got %v", err)
		}
	}
	if err := change("INSERT INTO t VALUES (2)"); err != nil {
		t.Errorf("afterwards: %v", err)
	}
	if left, err := f.query(t.Context(), wire.Statement{Query: "SELECT a FROM t"}, 9); err != nil || len(left.rows) != 1 {
		t.Errorf("it holds %+v: %v", left, err)
	}
}
