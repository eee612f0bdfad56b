package eventlog

import (
	"cmp"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestAttachmentsGoByAgeAndRoomAndAreNeverDamaged(t *testing.T) {
	db, err := Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	attach := func(text string, age time.Duration) string {
		name, err := db.For("box").Attach([]byte(text))
		if err = cmp.Or(err, os.Chtimes(filepath.Join(db.attachmentsOf("box"), name), time.Time{}, time.Now().Add(-age))); err != nil {
			t.Fatal(err)
		}
		return name
	}
	names := []string{attach("new", 0), attach("older", time.Hour), attach("expired", attachmentsAge+time.Hour)}
	for _, c := range []struct {
		room int64
		left int
	}{{attachmentsRoom, 2}, {leastAttachment, 1}} {
		if err := db.trimAttachments(c.room); err != nil {
			t.Fatal(err)
		}
		for i, name := range names {
			if _, err := db.Attachment("box", name); (err == nil) != (i < c.left) {
				t.Errorf("with room for %d bytes, attachment %d: %v", c.room, i, err)
			}
		}
	}
	if err := os.WriteFile(filepath.Join(db.attachmentsOf("box"), names[0]), []byte("ne"), 0o600); err != nil {
		t.Fatal(err)
	}
	if data, err := db.Attachment("box", names[0]); err == nil {
		t.Errorf("half an attachment was read: %q", data)
	}
}
