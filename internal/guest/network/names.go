package network

import (
	"container/list"
	"encoding/binary"
	"net/netip"
	"sync"
)

// Made-up addresses come from 198.18.0.0/15, which is reserved for benchmarks.
const (
	firstAddress = 198<<24 | 18<<16
	addressCount = 1 << 17
)

// maxNames bounds the table. The name that has gone unused for longest is forgotten.
const maxNames = 16 << 10

func offset(address netip.Addr) uint32 {
	return binary.BigEndian.Uint32(address.AsSlice()) - firstAddress
}

func madeUp(address netip.Addr) bool { return address.Is4() && offset(address) < addressCount }

// names gives each name an address of its own. The zero value is ready.
type names struct {
	mu       sync.Mutex
	used     list.List // of entries, the last used first
	byName   map[string]*list.Element
	byOffset map[uint32]*list.Element
	last     uint32
}

type entry struct {
	name   string
	offset uint32
}

func entryOf(e *list.Element) entry { return e.Value.(entry) } //nolint:forcetypeassert // the list holds nothing else

func (t *names) address(name string) netip.Addr {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.byName[name]
	if e == nil {
		e = t.add(name)
	}
	t.used.MoveToFront(e)
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, firstAddress+entryOf(e).offset)))
}

func (t *names) add(name string) *list.Element {
	if t.byName == nil {
		t.byName, t.byOffset = map[string]*list.Element{}, map[uint32]*list.Element{}
	}
	if t.used.Len() == maxNames {
		oldest := entryOf(t.used.Back())
		t.used.Remove(t.used.Back())
		delete(t.byName, oldest.name)
		delete(t.byOffset, oldest.offset)
	}
	// Round the whole range, so that an address that a program kept leads nowhere, rather than elsewhere.
	for t.last = (t.last + 1) % addressCount; t.byOffset[t.last] != nil; {
		t.last = (t.last + 1) % addressCount
	}
	e := t.used.PushFront(entry{name, t.last})
	t.byName[name], t.byOffset[t.last] = e, e
	return e
}

// name returns "" for an address that has none.
func (t *names) name(address netip.Addr) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.byOffset[offset(address)]
	if e == nil {
		return ""
	}
	t.used.MoveToFront(e)
	return entryOf(e).name
}
