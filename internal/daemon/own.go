package daemon

import (
	"context"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"github.com/redoubt-sandbox/redoubt/internal/gateway"
)

// OwnGateway returns a client whose every request goes to the per-user gateway, which it starts if need be.
func OwnGateway(ctx context.Context, stateDir string) (*http.Client, error) {
	return &http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		folder, err := os.Open(filepath.Dir(gateway.SocketPath(stateDir)))
		if err != nil {
			return nil, err
		}
		defer folder.Close()
		return dialWithin(folder)
	}}}, EnsureGateway(ctx, stateDir)
}
