package python

import (
	"encoding/json"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// A cell can write its interpreter's frames. Whatever the guest takes from them, the host must be able to read.
func FuzzCellFrames(f *testing.F) {
	f.Add(byte(kindTable), []byte(`{"columns":["a"],"dtypes":["int"],"index":[0],"rows":[[1.0]]}`))
	f.Add(byte(kindImage), []byte(`{"mime":"image/png","data":"AA=="}`))
	f.Add(byte(kindError), []byte(`{"code":"closed","message":"m"}`))
	f.Add(byte(kindDisplay), []byte(`{"text/html":"<b>"}`))
	f.Fuzz(func(t *testing.T, kind byte, data []byte) {
		if refusal, err := readFailure(data); err == nil && refusal.Code == fault.Closed {
			t.Errorf("%q closes the sandbox", data)
		}
		var cell, received wire.Cell
		if add(&cell, wire.Kind(kind), data) {
			expect.OK(t, wire.Unmarshal(expect.Value(json.Marshal(cell)), &received))
			expect.Equal(t, len(received.Tables)+len(received.Images), len(cell.Tables)+len(cell.Images))
		}
	})
}
