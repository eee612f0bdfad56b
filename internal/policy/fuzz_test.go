package policy

import (
	"math/big"
	"strconv"
	"strings"
	"testing"

	"github.com/redoubt-sandbox/redoubt/internal/expect"
)

func FuzzQuantities(f *testing.F) {
	for _, seed := range []string{"1.5 GiB", "8388607.9999t", "1h30m", ".001", "8080:80"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		number, unit := cutDecimal(text)
		exact, _ := new(big.Rat).SetString(number)
		if size, err := ParseSize(text); err == nil {
			shift, _ := unitShift(unit)
			off := new(big.Rat).Mul(exact, big.NewRat(1<<shift, 1))
			// Zero would mean no limit.
			if off.Sub(off, big.NewRat(int64(size), 1)).Abs(off).Cmp(big.NewRat(1, 1)) > 0 || (size == 0) != (exact.Sign() == 0) {
				t.Errorf("%q is %d bytes", text, size)
			}
		}
		if d, err := ParseDuration(text); err == nil && (d < 0 || d == 0 && strings.ContainsAny(text, "123456789")) {
			t.Errorf("%q is %v", text, d)
		}
		if cpus, err := ParseCPUs(text); err == nil {
			expect.Equal(t, expect.Value(ParseCPUs(strconv.FormatFloat(cpus, 'f', -1, 64))), cpus)
		}
		if outside, inside, err := ParsePublish(text); err == nil && (outside < 0 || inside < 1 || max(outside, inside) > 65535) {
			t.Errorf("%q is %d:%d", text, outside, inside)
		}
	})
}

func FuzzCeiling(f *testing.F) {
	f.Add([]byte(`{"filesystem":{"allowWrite":["/a"]},"network":{"allowedDomains":["a.test"],"publish":["1024-2000"]},
		"limits":{"memory":"1G","lifetime":"1h","sandboxes":3},"env":["A"], /* c */}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := ParseCeiling("ceiling.json", data)
		if err != nil {
			wantInvalid(t, err, "ceiling.json")
			return
		}
		for _, span := range append(c.Publish, c.HostPorts...) {
			if span[0] < 1 || span[0] > span[1] || span[1] > 65535 {
				t.Errorf("it allows the ports %v", span)
			}
		}
		if c.Network == NetNone && len(c.Allow) > 0 || min(c.Lifetime, c.Limits.Timeout) < 0 || c.Limits.Memory < 0 || c.Sandboxes < 0 {
			t.Errorf("got %+v", c)
		}
	})
}
