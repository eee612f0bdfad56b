package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
)

// maxCulprits is how many paths a refusal names.
const maxCulprits = 5

var errOverBudget = errors.New("the workspace is over its limits")

// usage is what the names directly in one folder add up to.
type usage struct {
	files, folders int64
	bytes          int64 // without holes

	largest      string // the name of the largest file
	largestBytes int64
	unreadBytes  int64
}

func (u *usage) count(it *item, bytes int64) {
	switch it.Kind {
	case tree.Dir:
		u.folders++
	case tree.File, tree.Symlink, tree.FIFO:
		u.files++
	case tree.Omitted:
	}
	u.bytes += bytes
	if it.unread {
		u.unreadBytes += bytes
	}
	if bytes > u.largestBytes {
		u.largest, u.largestBytes = it.Name, bytes
	}
}

// budget holds a walk to the limits, of which zero means none. Folders are held
// to maxFiles too, on a count of their own.
type budget struct {
	maxFiles, maxBytes    int64
	files, folders, bytes atomic.Int64
}

// charge adds what u has gained since it was last charged.
func (b *budget) charge(u, charged *usage) error {
	files := b.files.Add(u.files - charged.files)
	folders := b.folders.Add(u.folders - charged.folders)
	bytes := b.bytes.Add(u.bytes - charged.bytes)
	*charged = *u
	if exceeds(max(files, folders), b.maxFiles) || exceeds(bytes, b.maxBytes) {
		return errOverBudget
	}
	return nil
}

func exceeds(n, limit int64) bool { return limit > 0 && n > limit }

// refusal explains an abandoned walk by what it had seen.
func (b *budget) refusal(top *folder) error {
	var m measure
	limit, key := b.maxFiles, "maxFiles"
	switch {
	case exceeds(b.files.Load(), b.maxFiles):
		m.weigh = func(u *usage) int64 { return u.files }
		m.format = func(n int64) string { return fmt.Sprintf("%d files", n) }
	case exceeds(b.folders.Load(), b.maxFiles):
		m.weigh = func(u *usage) int64 { return u.folders }
		m.format = func(n int64) string { return fmt.Sprintf("%d folders", n) }
	default:
		limit, key, m.countsFiles = b.maxBytes, "maxSize", true
		m.weigh = func(u *usage) int64 { return u.bytes }
		m.format = func(n int64) string { return policy.Size(n).String() }
	}

	message := "the workspace is too large to checkpoint: it holds more than " + m.format(limit)
	var names []string
	_, parts := m.survey(top)
	for _, p := range parts[:min(len(parts), maxCulprits)] {
		names = append(names, fmt.Sprintf("%q (%s)", p.path, m.format(p.weight)))
	}
	if len(names) > 0 {
		message += "; the largest seen so far: " + strings.Join(names, ", ")
	}
	return fault.New(fault.TooLarge, "%s", message).WithHint(
		"leave paths out with --exclude PATH or checkpoints.exclude in the policy file, or raise checkpoints.%s there", key)
}

// measure is the quantity that went over its limit.
type measure struct {
	weigh       func(*usage) int64
	format      func(int64) string
	countsFiles bool // a single file can be the culprit
}

// culprit is a path worth excluding.
type culprit struct {
	path   string
	weight int64
}

// survey returns a folder's weight and its parts, heaviest first. A part is named
// by the deepest path that holds nearly all of it: "web/node_modules", not "web".
func (m *measure) survey(f *folder) (total int64, parts []culprit) {
	total = m.weigh(&f.usage)
	if m.countsFiles && f.usage.largestBytes > 0 {
		parts = append(parts, culprit{tree.Join(f.path, f.usage.largest), f.usage.largestBytes})
	}
	for _, sub := range f.subs {
		weight, inner := m.survey(sub)
		total += weight
		if len(inner) > 0 && inner[0].weight >= weight-weight/10 {
			parts = append(parts, inner[0])
		} else if weight > 0 {
			parts = append(parts, culprit{sub.path, weight})
		}
	}
	slices.SortStableFunc(parts, func(a, b culprit) int { return cmp.Compare(b.weight, a.weight) })
	return total, parts
}
