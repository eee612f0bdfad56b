// Package mcp serves a sandbox's tools over the Model Context Protocol. It only
// translates: the tools are package tools', and a sandbox's tools.call runs them.
//
//	err := mcp.ServeStreams(ctx, sandbox, os.Stdin, os.Stdout)
//
// It asks nobody for a token. Over HTTP that is the gateway's job.
package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/redoubt-sandbox/redoubt/internal/cli"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/tools"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// progressInterval is how often a client that asked for it hears that a call goes on.
const progressInterval = 2 * time.Second

// Sandbox makes a call of tools.call.
type Sandbox func(context.Context, wire.ToolCall) (wire.ToolResult, error)

// Calling returns the Sandbox whose primitives a function calls.
func Calling(call func(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error)) Sandbox {
	return func(ctx context.Context, c wire.ToolCall) (result wire.ToolResult, err error) {
		encoded, err := json.Marshal(c)
		if err == nil {
			encoded, err = call(ctx, wire.CallTool.Name, encoded)
		}
		if err == nil {
			err = json.Unmarshal(encoded, &result)
		}
		return result, err
	}
}

// newServer takes what names its sessions, or nil.
func newServer(sandbox Sandbox, sessionID func() string) *sdk.Server {
	list := tools.List()
	server := sdk.NewServer(&sdk.Implementation{Name: "redoubt", Title: "Redoubt", Version: cli.Version()}, &sdk.ServerOptions{
		Instructions: list.Instructions, GetSessionID: sessionID,
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}}, // the list never changes
	})
	for _, t := range list.Tools {
		server.AddTool(&sdk.Tool{
			Name: t.Name, Title: t.Title, Description: t.Description, InputSchema: t.InputSchema,
			Annotations: &sdk.ToolAnnotations{Title: t.Title, ReadOnlyHint: t.ReadOnly, DestructiveHint: &t.Destructive, OpenWorldHint: &t.OpenWorld},
		}, sandbox.handle)
	}
	return server
}

func (s Sandbox) handle(ctx context.Context, req *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
	defer reportProgress(ctx, req)()
	result, err := s(ctx, wire.ToolCall{Name: req.Params.Name, Arguments: req.Params.Arguments})
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		// A client shows the model a result, and may keep a protocol error to itself.
		result = wire.ToolResult{IsError: true, Text: "The sandbox cannot be used, which only the user can mend: " + err.Error()}
		if hint := fault.From(err).Hint; hint != "" {
			result.Text += "\nHint: " + hint
		}
	}
	content := []sdk.Content{&sdk.TextContent{Text: result.Text}}
	for _, image := range result.Images {
		content = append(content, &sdk.ImageContent{MIMEType: image.MIME, Data: image.Data})
	}
	return &sdk.CallToolResult{Content: content, IsError: result.IsError}, nil
}

// reportProgress goes on until it is stopped, and sends nothing after that.
func reportProgress(ctx context.Context, req *sdk.CallToolRequest) (stop func()) {
	token := req.Params.GetProgressToken()
	if token == nil {
		return func() {}
	}
	ended := make(chan struct{})
	var reporting sync.WaitGroup
	reporting.Go(func() {
		for waited := progressInterval; ; waited += progressInterval {
			select {
			case <-ended:
				return
			case <-time.After(progressInterval):
			}
			_ = req.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ // the result meets any error too
				ProgressToken: token, Progress: waited.Seconds(), Message: fmt.Sprintf("still working, after %v", waited),
			})
		}
	})
	return func() { close(ended); reporting.Wait() }
}

// until cancels calls when life ends, which the SDK would wait for.
func (s Sandbox) until(life context.Context) Sandbox {
	return func(ctx context.Context, call wire.ToolCall) (wire.ToolResult, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(life, cancel)()
		return s(ctx, call)
	}
}
