package policy

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// wantInvalid checks that err is an Invalid fault with a hint, and that its
// message and hint contain each part.
func wantInvalid(t *testing.T, err error, parts ...string) {
	t.Helper()
	if !fault.Is(err, fault.Invalid) || fault.From(err).Hint == "" {
		t.Fatalf("got %#v, want an invalid fault with a hint and %q", err, parts)
	}
	text := err.Error() + "\n" + fault.From(err).Hint
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("error %q lacks %q", text, part)
		}
	}
}

func checkParser[T comparable](t *testing.T, parse func(string) (T, error), good map[string]T, bad map[string]string) {
	t.Helper()
	for in, want := range good {
		if got, err := parse(in); got != want || err != nil {
			t.Errorf("%q: got %v, %v, want %v", in, got, err, want)
		}
	}
	for in, cause := range bad {
		t.Run(in, func(t *testing.T) {
			_, err := parse(in)
			wantInvalid(t, err, cause)
		})
	}
}

func TestParseSize(t *testing.T) {
	checkParser(t, ParseSize, map[string]Size{
		"0": 0, "12": 12, "12 B": 12, "1k": 1024, ".5K": 512, "1.5G": 3 << 29, "2Ti": 2 << 40,
		"512M": 512 << 20, "512MiB": 512 << 20, "512mb": 512 << 20, " 512 MiB ": 512 << 20,
		"9223372036854775807": math.MaxInt64,
	}, map[string]string{
		"": "number", "G": "number", ".": "number", "NaN": "number", "-1M": "negative",
		"1,5G": "followed by", "1e9": "followed by", "5X": "followed by", "5MM": "followed by",
		"1.000": "fraction", "0.0001K": "fraction",
		"8E": "too large", "9223372036854775808": "too large", "7.99999999999999999999E": "too large",
	})
}

func TestSizeString(t *testing.T) {
	for size, want := range map[Size]string{
		0: "0 B", 12: "12 B", 1023: "1023 B", 1024: "1 KiB", 1<<20 - 1: "1 MiB", 512 << 20: "512 MiB",
		3 << 29: "1.5 GiB", -2048: "-2 KiB", math.MaxInt64: "8 EiB", math.MinInt64: "-8 EiB",
	} {
		if got := size.String(); got != want {
			t.Errorf("%d: got %q, want %q", int64(size), got, want)
		}
	}
}

func TestParseDuration(t *testing.T) {
	checkParser(t, ParseDuration, map[string]time.Duration{
		"0": 0, "30": 30 * time.Second, "30s": 30 * time.Second, "30 s": 30 * time.Second,
		"0.5": time.Second / 2, "1h30m": 90 * time.Minute, "0h5m": 5 * time.Minute,
	}, map[string]string{
		"": "number", "inf": "number", "-5": "negative", "2d": "s, m or h", "1h30": "s, m or h",
		"99999999999": "too long", "0.0000000001": "too short",
	})
}

func TestParseCPUs(t *testing.T) {
	const cause = "from 0.01 to 4096"
	checkParser(t, ParseCPUs, map[string]float64{"0.01": 0.01, ".5": 0.5, "2": 2, "4096": 4096}, map[string]string{
		"": cause, "0": cause, "0.009": cause, "4097": cause, "-1": cause, "NaN": cause, "1,5": cause, "500m": cause,
	})
}

func TestParseNetwork(t *testing.T) {
	checkParser(t, ParseNetwork, map[string]Network{"none": NetNone, "host": NetHost, "Host": NetHost, "allow": NetAllow, "Public": NetPublic}, map[string]string{
		"all": "unknown", "hots": `did you mean "host"`, "": "unknown",
	})
}

func TestClosest(t *testing.T) {
	choices := []string{"allowRead", "allowWrite", "denyRead", "memory", "gpu"}
	for word, want := range map[string]string{
		"memory": "memory", "memroy": "memory", "mem": "memory", "gpus": "gpu", "ALLOW_WRITE": "allowWrite",
		"alowRead": "allowRead", "allow": "", "banana": "", "x": "", "": "",
	} {
		if got := Closest(word, choices); got != want {
			t.Errorf("%q: got %q, want %q", word, got, want)
		}
	}
}
