package policy

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

// sizeUnits holds the first letters of the powers of 1024, from the first on.
const sizeUnits = "KMGTPE"

// The range of a CPU limit. The kernel's smallest quota is a hundredth of its
// default period.
const (
	minCPUs = 0.01
	maxCPUs = 4096
)

// ParseSize reads a size such as 512M, 1.5G, 512MiB, 512mb or a bare number of
// bytes. Every unit is a power of 1024.
func ParseSize(s string) (Size, error) {
	refuse := func(why string) (Size, error) {
		return 0, fault.New(fault.Invalid, "size %.40q %s", s, why).
			WithHint("write a size such as 512M or 1.5G, or a number of bytes")
	}
	number, unit := cutDecimal(s)
	if number == "" {
		return refuse(whyNoNumber(s))
	}
	shift, ok := unitShift(unit)
	if !ok {
		return refuse("is not a number followed by K, M, G or T")
	}
	// The whole part stays an integer: a float would round sizes above 2^53.
	digits, decimals, _ := strings.Cut(number, ".")
	whole, err := strconv.ParseInt("0"+digits, 10, 64)
	if err != nil || whole > math.MaxInt64>>shift {
		return refuse("is too large")
	}
	fraction, _ := strconv.ParseFloat("0."+decimals, 64) // cutDecimal left only digits
	size := whole<<shift + int64(math.Ldexp(fraction, shift))
	switch {
	case size < 0:
		return refuse("is too large")
	case shift == 0 && decimals != "", size == 0 && !isZero(number):
		// This also catches 1.000 written for a thousand.
		return refuse("has a fraction of a byte")
	}
	return Size(size), nil
}

// unitShift returns the power of two that a unit stands for.
func unitShift(unit string) (int, bool) {
	unit = strings.ToUpper(unit)
	if unit == "" || unit == "B" {
		return 0, true
	}
	power := strings.IndexByte(sizeUnits, unit[0]) + 1
	switch unit[1:] {
	case "", "B", "I", "IB":
		return 10 * power, power > 0
	}
	return 0, false
}

// String formats s for people, to one decimal: "12 B", "512 MiB", "1.5 GiB".
func (s Size) String() string {
	if -1024 < s && s < 1024 {
		return strconv.FormatInt(int64(s), 10) + " B"
	}
	value, unit := float64(s)/1024, 0
	for math.Abs(value) >= 1023.95 { // would be rounded to 1024
		value /= 1024
		unit++
	}
	number := strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0")
	return number + " " + sizeUnits[unit:unit+1] + "iB"
}

// ParseDuration reads a duration such as 30s, 1h30m or a bare number of seconds.
func ParseDuration(s string) (time.Duration, error) {
	refuse := func(why string) (time.Duration, error) {
		return 0, fault.New(fault.Invalid, "duration %.40q %s", s, why).
			WithHint("write a duration such as 30s, 10m or 1h30m, or a number of seconds")
	}
	number, rest := cutDecimal(s)
	if number == "" {
		return refuse(whyNoNumber(s))
	}
	if rest == "" {
		rest = "s"
	}
	d, err := time.ParseDuration(number + rest)
	switch {
	case err != nil:
		return refuse("is not in ms, s, m or h, or is too long")
	case d == 0 && !isZero(number):
		// Zero would mean no limit.
		return refuse("is too short")
	}
	return d, nil
}

// ParseCPUs reads a number of CPUs, from 0.01 to 4096.
func ParseCPUs(s string) (float64, error) {
	number, rest := cutDecimal(s)
	cpus, err := strconv.ParseFloat(number, 64)
	if err != nil || rest != "" || !validCPUs(cpus) {
		return 0, fault.New(fault.Invalid, "%.40q is not a number of CPUs from %v to %v", s, minCPUs, maxCPUs).
			WithHint("write a number such as 2 or 0.5")
	}
	return cpus, nil
}

func validCPUs(cpus float64) bool { return cpus >= minCPUs && cpus <= maxCPUs }

// cutDecimal splits s into a leading unsigned decimal number, empty if there is
// none, and the rest, without the spaces around either. Unlike strconv it takes
// no exponents, hexadecimal digits, infinities or NaN.
func cutDecimal(s string) (number, rest string) {
	const digits = "0123456789"
	s = strings.TrimSpace(s)
	rest = strings.TrimLeft(s, digits)
	if decimals, ok := strings.CutPrefix(rest, "."); ok {
		rest = strings.TrimLeft(decimals, digits)
	}
	if number = s[:len(s)-len(rest)]; number == "." {
		return "", s
	}
	return number, strings.TrimSpace(rest)
}

func isZero(number string) bool { return strings.Trim(number, "0.") == "" }

func whyNoNumber(s string) string {
	if strings.HasPrefix(strings.TrimSpace(s), "-") {
		return "is negative"
	}
	return "does not start with a number"
}
