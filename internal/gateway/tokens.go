package gateway

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"net/http"
	"reflect"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/eventlog"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	maxTokenLabel    = 200
	maxSandboxTokens = 1000
)

// tokenRequest asks for a token that is limited to one sandbox.
type tokenRequest struct {
	Sandbox string `json:"sandbox_id" jsonschema:"The sandbox's id or name."`
	Label   string `json:"label,omitempty" jsonschema:"A note on who holds it."`
}

// tokenRecord describes one. The database keeps only its hash.
type tokenRecord struct {
	ID        string `json:"id"`
	Sandbox   string `json:"sandbox_id"`
	Label     string `json:"label"`
	CreatedAt int64  `json:"created_at"`
	Token     string `json:"token,omitempty" jsonschema:"The token itself, which is shown only when it is made."`
}

type tokenList struct {
	Tokens []tokenRecord `json:"tokens"`
}

func tokenRoutes() []route {
	return []route{
		{
			method: http.MethodPost, paths: []string{api + "/tokens"}, name: "createToken", about: "Make a token that is limited to one sandbox.",
			body: reflect.TypeFor[tokenRequest](), reply: reflect.TypeFor[tokenRecord](), handle: (*gateway).createToken,
		},
		{
			method: http.MethodGet, paths: []string{api + "/tokens"}, name: "listTokens", about: "List those tokens, oldest first.",
			query: []parameter{{"sandbox_id", "string", "Only this sandbox's."}}, reply: reflect.TypeFor[tokenList](), handle: (*gateway).listTokens,
		},
		{
			method: http.MethodDelete, paths: []string{api + "/tokens/{token_id}"}, name: "revokeToken", about: "Revoke one, and end its requests.",
			status: http.StatusNoContent, handle: (*gateway).revokeToken,
		},
	}
}

// newToken has 130 random bits, and a prefix that tells people and scanners what it is.
func newToken() string { return "redoubt_" + strings.ToLower(rand.Text()) }

// findToken returns the zero Caller if there is no such token.
func (g *gateway) findToken(hash [sha256.Size]byte) (who Caller, err error) {
	err = g.db.Read(func(tx *eventlog.Tx) error {
		return tx.Query(`SELECT sandbox, id FROM tokens WHERE hash = ?`, func(r eventlog.Row) error {
			who = Caller{r.Text(0), r.Text(1)}
			return nil
		}, hash[:])
	})
	return who, err
}

// selectTokens takes an id and a sandbox, each of which may be empty for any.
func selectTokens(tx *eventlog.Tx, id, sandbox string) ([]tokenRecord, error) {
	found := []tokenRecord{}
	err := tx.Query(`SELECT id, sandbox, label, created FROM tokens WHERE ? IN ('', id) AND ? IN ('', sandbox) ORDER BY created`, func(r eventlog.Row) error {
		found = append(found, tokenRecord{ID: r.Text(0), Sandbox: r.Text(1), Label: r.Text(2), CreatedAt: time.Unix(0, r.Int(3)).Unix()})
		return nil
	}, id, sandbox)
	return found, err
}

// tokenStands says yes if it cannot tell: each new request is checked anyway.
func (g *gateway) tokenStands(id string) (stands bool) {
	err := g.db.Read(func(tx *eventlog.Tx) error {
		return tx.Query(`SELECT 1 FROM tokens WHERE id = ?`, func(eventlog.Row) error { stands = true; return nil }, id)
	})
	return stands || err != nil
}

func (g *gateway) createToken(w http.ResponseWriter, r *http.Request) error {
	asked, err := decodeBody[tokenRequest](r, "the token")
	switch {
	case err != nil:
		return err
	case asked.Sandbox == "":
		return fault.New(fault.Invalid, "sandbox_id is required").WithHint("name the one sandbox that the token is for")
	case len(asked.Label) > maxTokenLabel:
		return fault.New(fault.Invalid, "the label has %d bytes", len(asked.Label)).WithHint("use at most %d", maxTokenLabel)
	}
	target, err := g.fleet.Get(asked.Sandbox)
	if err != nil {
		return err
	}
	token, now := newToken(), time.Now()
	hash := sha256.Sum256([]byte(token))
	record := tokenRecord{ID: "tok-" + strings.ToLower(rand.Text()[:12]), Sandbox: target.ID, Label: asked.Label, CreatedAt: now.Unix()}
	err = g.db.Write(eventlog.Durable, func(tx *eventlog.Tx) error {
		exists := false // still: its tokens go with its row
		if err := tx.Query(`SELECT 1 FROM sandboxes WHERE id = ?`, func(eventlog.Row) error { exists = true; return nil }, target.ID); err != nil {
			return err
		} else if !exists {
			return fault.New(fault.NotFound, "sandbox %s has just been destroyed", target.ID).WithHint("create another")
		}
		if others, err := selectTokens(tx, "", target.ID); err != nil {
			return err
		} else if len(others) >= maxSandboxTokens {
			return withStatus(http.StatusConflict, fault.New(fault.TooLarge, "this sandbox has %d tokens, which is the limit", len(others)).WithHint("revoke some"))
		}
		_, err := tx.AppendFor(target.ID, "", "token.created", record)
		return cmp.Or(err, tx.Exec(`INSERT INTO tokens VALUES (?, ?, ?, ?, ?)`, hash[:], record.ID, record.Sandbox, record.Label, now.UnixNano()))
	})
	if err != nil {
		return err
	}
	record.Token = token
	return writeJSON(w, record)
}

func (g *gateway) listTokens(w http.ResponseWriter, r *http.Request) error {
	var target wire.SandboxRecord
	var list tokenList
	var err error
	if ref := r.URL.Query().Get("sandbox_id"); ref != "" {
		if target, err = g.fleet.Get(ref); err != nil {
			return err
		}
	}
	if err := g.db.Read(func(tx *eventlog.Tx) error {
		list.Tokens, err = selectTokens(tx, "", target.ID)
		return err
	}); err != nil {
		return err
	}
	return writeJSON(w, list)
}

func (g *gateway) revokeToken(w http.ResponseWriter, r *http.Request) error {
	err := g.db.Write(eventlog.Durable, func(tx *eventlog.Tx) error {
		found, err := selectTokens(tx, r.PathValue("token_id"), "")
		if err != nil {
			return err
		} else if len(found) == 0 { // the id is not repeated: it may be a token, given by mistake
			return fault.New(fault.NotFound, "no token has that id").WithHint("GET %s/tokens lists them", api)
		}
		_, err = tx.AppendFor(found[0].Sandbox, "", "token.revoked", found[0])
		return cmp.Or(err, tx.Exec(`DELETE FROM tokens WHERE id = ?`, found[0].ID))
	})
	if err != nil {
		return err
	}
	g.requests.cancelRevoked(g.tokenStands)
	w.WriteHeader(http.StatusNoContent)
	return nil
}
