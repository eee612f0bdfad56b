package tools

import "testing"

func TestNoNumberOfCommandsPushesOutACell(t *testing.T) {
	b := New(nil, 0)
	if _, err := b.admit(&task{work: &cell{}}); err != nil {
		t.Fatal(err)
	}
	for id := range int64(2 * maxTasks) {
		b.remember(&task{work: &command{b, id}, name: jobName(id)})
	}
	if b.recall("cell-1") == nil || b.recall(jobName(2*maxTasks-1)) == nil || len(b.tasks) != maxTasks {
		t.Errorf("of %d tasks, the cell is %v", len(b.tasks), b.recall("cell-1"))
	}
}
