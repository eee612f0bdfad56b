package mcp

import (
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// maxSessions is for all clients together.
const maxSessions = 1024

// sessions bounds those that the SDK keeps. Many clients never end theirs, so a new one
// is not refused: it takes the place of an old one, whose client is told to initialize again.
type sessions struct {
	mu    sync.Mutex
	byID  map[string]*session
	clock int64
}

type session struct {
	*sdk.ServerSession
	scope string
	used  int64
}

func (all *sessions) add(scope string, s *sdk.ServerSession) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.clock++
	if all.byID[s.ID()] = (&session{s, scope, all.clock}); len(all.byID) > maxSessions {
		spare := all.spare()
		delete(all.byID, spare.ID())
		go spare.Close() // which waits for its calls
	}
	go func() {
		_ = s.Wait() // its client has heard of any failure
		all.mu.Lock()
		defer all.mu.Unlock()
		delete(all.byID, s.ID())
	}()
}

// spare returns the longest unused session of the scope that has most, so that no client pushes out another's.
func (all *sessions) spare() (found *session) {
	held := map[string]int{}
	for _, s := range all.byID {
		held[s.scope]++
	}
	for _, s := range all.byID {
		if found == nil || held[s.scope] > held[found.scope] || held[s.scope] == held[found.scope] && s.used < found.used {
			found = s
		}
	}
	return found
}

func (all *sessions) touch(id string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if s := all.byID[id]; s != nil {
		all.clock++
		s.used = all.clock
	}
}
