package snapshot

import (
	"bytes"
	"context"
	"fmt"

	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// foldersAtOnce bounds what one answer holds.
const foldersAtOnce = 512

// answer is what the host sent up to an End.
type answer struct {
	cache   []byte
	objects [][]byte
}

// asker is a scan's way to what the host has stored.
type asker struct {
	stream  *wire.Stream
	answers chan answer
}

func receiveAnswer(s *wire.Stream) (a answer, _ error) {
	for {
		kind, data, err := s.Receive()
		switch {
		case err != nil:
			return a, err
		case kind == wire.End:
			return a, nil
		case kind == wire.Object:
			a.objects = append(a.objects, bytes.Clone(data))
			continue
		case kind != wire.Cache:
			return a, wire.Unexpected(kind)
		}
		if size := len(a.cache) + len(data); len(a.cache) > 0 && size > cap(a.cache) {
			a.cache = append(make([]byte, 0, max(roomyCache, 4*size)), a.cache...)
		}
		a.cache = append(a.cache, data...)
	}
}

// listen passes on answers, and returns when the host hangs up.
func (h *asker) listen(ctx context.Context) error {
	for {
		a, err := receiveAnswer(h.stream)
		if err != nil {
			return err
		}
		select {
		case h.answers <- a:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (h *asker) ask(ctx context.Context, what wire.Asked) (answer, error) {
	if err := h.stream.SendJSON(wire.Ask, what); err != nil {
		return answer{}, err
	}
	select {
	case a := <-h.answers:
		return a, nil
	case <-ctx.Done():
		return answer{}, context.Cause(ctx)
	}
}

// listings visits each of the folders that the base has, by its index.
func (h *asker) listings(ctx context.Context, folders []string, visit func(int, []tree.Entry)) error {
	for start := 0; start < len(folders); start += foldersAtOnce {
		some := folders[start:min(len(folders), start+foldersAtOnce)]
		a, err := h.ask(ctx, wire.Asked{Folders: some})
		if err != nil {
			return err
		}
		if len(a.objects) != len(some) {
			return fmt.Errorf("protocol error: %d listings came for %d folders", len(a.objects), len(some))
		}
		for i, data := range a.objects {
			if len(data) == 0 {
				continue
			}
			listing, err := tree.DecodeListing(data)
			if err != nil {
				return err
			}
			visit(start+i, listing)
		}
	}
	return nil
}
