package engine

import (
	"crypto/aes"
	"crypto/cipher"
	"os"
	"path/filepath"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/checkpoint"
	"github.com/redoubt-sandbox/redoubt/internal/confine/view"
	"github.com/redoubt-sandbox/redoubt/internal/driver"
	"github.com/redoubt-sandbox/redoubt/internal/egress/secret"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/flat"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wholefile"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// What only the host's memory has of a kept sandbox goes in two files of its guest's
// folder. They hold secrets, so they are encrypted, and the key is in the guest's memory
// alone: it cannot read or forge the files, and once it has ended nobody can.
// Neither is synced, as no guest outlasts the machine.

const (
	originFile   = "origin"
	progressFile = "progress"
	keySize      = 32
)

// origin is what a sandbox was opened with. It never changes.
type origin struct {
	Options OpenOptions
	Policy  policy.Policy
	Host    view.Host
	View    *view.View
	Scope   wire.ScanParams
	Leaves  []secret.Leaf

	// Container is nil for the local driver. Home is the local folder that a pod was filled from.
	Container *driver.Spec
	Home      string

	// Workspace is the family's, and Lasting says that it is the user's own.
	Workspace string
	Lasting   bool

	// The rest is a fork's. Elders and Nest are the runs of its elders, nearest first, and of its host.
	Forked    bool
	Ancestors []string
	Elders    []int64
	Nest      int64
	Apart     string
}

// progress is what has happened to it since, and is neither in the log nor known to the guest.
type progress struct {
	Published []wire.Published
	Given     []string // as in secrets
	Reported  []string
	Merged    map[string]merged
	// Recalling is the target of a restore of files and memory that began at Since, until that ends.
	Recalling *checkpoint.Checkpoint
	Since     time.Time
}

func (s *Sandbox) origin() *origin {
	o := &origin{
		Options: OpenOptions{Scratch: s.options.Scratch, Timeout: s.options.Timeout},
		Policy:  s.box.policy, Host: s.engine.Host, View: s.box.View(), Scope: s.box.scope, Leaves: s.box.net.keys.vault.Leaves(),
		Workspace: s.family.workspace, Lasting: s.family.lasting,
		Forked: s.relative != nil, Ancestors: s.ancestors, Apart: s.apart,
	}
	if t := s.box.tether(); t != nil {
		o.Container, o.Home = &t.spec, s.home
	}
	for elder := s.elder; elder != nil; elder = elder.elder {
		o.Elders = append(o.Elders, elder.record.id)
	}
	if s.host != nil {
		o.Nest = s.host.record.id
	}
	return o
}

// jot changes a kept sandbox's progress. For any other it does nothing.
func (s *Sandbox) jot(change func(*progress)) {
	k := s.kept
	if k == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if change(&k.progress); k.keeping.Key == nil {
		return // entrust writes it
	}
	if err := seal(k, progressFile, &k.progress); err != nil && s.life.Err() == nil {
		s.engine.notify("the next gateway will not know of this call: %v", err)
	}
}

// recalling notes a restore of files and memory, until what it returns is called.
func (s *Sandbox) recalling(target *checkpoint.Checkpoint) (ended func()) {
	s.jot(func(p *progress) { p.Recalling, p.Since = target, time.Now() })
	return func() { s.jot(func(p *progress) { p.Recalling = nil }) }
}

func (k *kept) cipher() (cipher.AEAD, error) {
	block, err := aes.NewCipher(k.keeping.Key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func seal[T any](k *kept, name string, v *T) error {
	aead, err := k.cipher()
	if err != nil {
		return err
	}
	return wholefile.ReplaceUnsynced(filepath.Join(k.guest, name), aead.Seal(nil, nil, flat.Encode(v), []byte(name)))
}

func unseal[T any](k *kept, name string, v *T) error {
	data, err := os.ReadFile(filepath.Join(k.guest, name))
	if err != nil {
		return err
	}
	aead, err := k.cipher()
	if err == nil {
		data, err = aead.Open(nil, nil, data, []byte(name))
	}
	if err != nil {
		return fault.New(fault.Damaged, "its guest's key does not open %s: %w", filepath.Join(k.guest, name), err)
	}
	if err := flat.Decode(data, v); err != nil {
		return driver.OtherRelease(err)
	}
	return nil
}
