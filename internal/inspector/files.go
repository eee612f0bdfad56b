package inspector

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/options"
	"github.com/redoubt-sandbox/redoubt/internal/patch"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/tree"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Bounds on what is shown of a checkpoint's file and folder.
const (
	maxContent  = 1 << 20
	maxChildren = 5000
)

// policyFor returns what the command line would have in that workspace, with no flags.
func (in *Inspector) policyFor(key string) (policy.Policy, error) {
	return options.Policy(wire.Options{Workspace: wire.Text(key)}, in.ConfigDir, "/")
}

func (in *Inspector) diff(r *http.Request) (any, error) {
	from, errFrom := in.Engine.Stored(r.URL.Query().Get("from"))
	to, errTo := in.Engine.Stored(r.URL.Query().Get("to"))
	if err := cmp.Or(errFrom, errTo); err != nil {
		return nil, err
	}
	p, err := in.policyFor(to.Workspace)
	if err != nil {
		return nil, err
	}
	return in.Engine.Between(r.Context(), p, from, to)
}

type entry struct {
	Name wire.Text `json:"name"`
	Kind string    `json:"kind"`
	Size int64     `json:"size"`
	// Note is where a link leads, or why something was not saved.
	Note wire.Text `json:"note,omitempty"`
}

func entryOf(e *tree.Entry) entry {
	kind := map[tree.Kind]string{tree.File: "file", tree.Dir: "folder", tree.Symlink: "link", tree.FIFO: "pipe", tree.Omitted: "omitted"}[e.Kind]
	return entry{wire.Text(e.Name), kind, e.Size(), wire.Text(e.Target)}
}

type filesReply struct {
	entry
	Children []entry `json:"children"`
	Text     string  `json:"text"`
	// Image is the whole of a picture, whose type is MIME.
	Image    []byte `json:"image,omitempty"`
	MIME     string `json:"mime,omitempty"`
	Binary   bool   `json:"binary,omitempty"`
	Withheld bool   `json:"withheld,omitempty"`
	Partial  bool   `json:"partial,omitempty"`
}

func (in *Inspector) files(r *http.Request) (any, error) {
	cp, err := in.Engine.Stored(r.URL.Query().Get("checkpoint"))
	if err != nil {
		return nil, err
	}
	p, err := in.policyFor(cp.Workspace)
	if err != nil {
		return nil, err
	}
	b, err := in.Engine.Browse(r.Context(), p, cp, cmp.Or(r.URL.Query().Get("path"), "."), maxContent)
	if err != nil {
		return nil, err
	}
	reply := filesReply{entry: entryOf(b.Entry), Children: []entry{}, Withheld: b.Withheld, Partial: b.Entry.Size() > maxContent || len(b.Children) > maxChildren}
	for _, folders := range []bool{true, false} {
		for i := range b.Children {
			if child := &b.Children[i]; child.Is(tree.Dir) == folders && len(reply.Children) < maxChildren {
				reply.Children = append(reply.Children, entryOf(child))
			}
		}
	}
	media := http.DetectContentType(b.Content)
	if slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, media) && !reply.Partial {
		reply.Image, reply.MIME = b.Content, media
	} else if reply.Binary = patch.IsBinary(b.Content); !reply.Binary {
		reply.Text = strings.ToValidUTF8(string(b.Content), "\ufffd")
	}
	return reply, nil
}
