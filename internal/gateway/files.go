package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"
	"reflect"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

func fileRoutes() []route {
	paths := []string{apiSandbox + "/files", api + "/files"}
	path := parameter{"path", "string", "The file or folder."}
	archive := parameter{"archive", "boolean", "The body is a tar of the folder's contents."}
	inside := parameter{workspaceOnly, "boolean", "Refuse a path that leaves the workspace. By default true."}
	return []route{
		{
			method: http.MethodPut, paths: paths, name: "upload", about: "Store the body, of any size, by fs.upload.", access: anyToken,
			query: []parameter{path, archive, {"create_dirs", "boolean", "Make the folders above it."}, {"mode", "string", "A file's mode in octal, such as 755."}, inside},
			takes: mediaBytes, reply: reflect.TypeFor[envelope](), handle: (*gateway).upload,
		},
		{
			method: http.MethodGet, paths: paths, name: "download", about: "Fetch a file or a folder, of any size, by fs.download.", access: anyToken,
			query: []parameter{path, archive, inside}, gives: mediaBytes, handle: (*gateway).download,
		},
	}
}

func (g *gateway) upload(w http.ResponseWriter, r *http.Request) error {
	params, err := queryParams(r, methods()[wire.Upload.Name], nil)
	if err != nil {
		return err
	}
	x, control, piece := newExchange(wire.Upload.Name, params), http.NewResponseController(w), make([]byte, 256<<10)
	var broken error
	x.streams.Input = func(ctx context.Context) ([]byte, error) {
		_ = control.SetReadDeadline(time.Now().Add(stallTimeout)) // if the connection has closed, the read says so
		defer context.AfterFunc(ctx, func() { _ = control.SetReadDeadline(time.Now()) })()
		n, err := r.Body.Read(piece)
		switch ended := errors.Is(err, io.EOF); {
		case ended && n > 0:
			err = nil // the next read says so again
		case ended:
			_ = control.SetReadDeadline(time.Time{}) // the server now reads on, to see if the client goes
		case err != nil && ctx.Err() == nil:
			broken = unreadable(err)
		}
		return piece[:n], err
	}
	if err := g.perform(r, x); broken != nil {
		return broken
	} else if err != nil {
		w.Header().Set("Connection", "close") // rather than wait for the rest of the body
		return err
	}
	writeEncoded(w, x.appendEnvelope(nil))
	return nil
}

func (g *gateway) download(w http.ResponseWriter, r *http.Request) error {
	params, err := queryParams(r, methods()[wire.Download.Name], nil)
	if err != nil {
		return err
	}
	x, begun := newExchange(wire.Download.Name, params), false
	w.Header().Set("Content-Type", mediaBytes) // never one that a browser would run
	x.streams.Output = func(_ wire.Kind, data []byte) error {
		begun = true
		_, err := patientWriter{w}.Write(data)
		return err
	}
	if err = g.perform(r, x); err != nil && begun {
		panic(http.ErrAbortHandler) // a part must not pass for the whole
	}
	return err
}
