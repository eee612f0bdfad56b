package daemon

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/redoubt-sandbox/redoubt/internal/cli"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/gateway"
)

func ui(i cli.Invocation) *cobra.Command {
	var port uint16
	var noOpen bool
	cmd := &cobra.Command{
		Use: "ui",
		Long: `Open the inspector: a web page with every sandbox and workspace, what was run in
each, what that changed, and the way back. Your gateway serves it on loopback
until this command is interrupted.

The link is printed on stdout. It holds a key, with which anyone who can reach
the port can read and restore all your workspaces. See docs/inspector.md.`,
		Example: `  redoubt ui
  redoubt ui --no-open --port 7070    # behind ssh -L 7070:127.0.0.1:7070`,
		Args: i.ArgCount(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			config, err := i.Config()
			if err != nil {
				return err
			}
			client, err := OwnGateway(ctx, config.StateDir)
			if err != nil {
				return err
			}
			request, err := http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprintf("http://gateway%s?port=%d", gateway.InspectorPath, port), nil)
			if err != nil {
				return err
			}
			response, err := client.Do(request)
			if err != nil {
				return fault.New(fault.Unreachable, "cannot reach the gateway: %w", err).WithHint("try again")
			}
			defer response.Body.Close()
			links, err := readLinks(response)
			if err != nil {
				return err
			}
			if _, err := fmt.Fprintln(os.Stdout, links.Link); err != nil {
				return err
			}
			if !noOpen && browse(links.Ticket) {
				i.Say("the inspector is opening in your browser, and is served until you press Ctrl-C")
			} else {
				i.Say("open that link in a browser; the inspector is served until you press Ctrl-C")
			}
			if _, _ = io.Copy(io.Discard, response.Body); ctx.Err() != nil {
				return nil
			}
			return fault.New(fault.Closed, "the gateway has ended, and the inspector with it").WithHint("run redoubt ui again")
		},
	}
	cmd.Flags().Uint16Var(&port, "port", 0, "the `port` on loopback (default any that is free)")
	cmd.Flags().BoolVar(&noOpen, "no-open", false, "only print the link, and start no browser")
	return cmd
}

func readLinks(response *http.Response) (links gateway.InspectorLinks, err error) {
	if response.StatusCode == http.StatusOK {
		line, _ := bufio.NewReader(response.Body).ReadBytes('\n') // a part of one is no JSON
		err = json.Unmarshal(line, &links)
		return links, err
	}
	code := response.Header.Get("Redoubt-Error")
	if code == "" {
		return links, fault.New(fault.Unsupported, "the gateway that is running is of a build without an inspector").
			WithHint("end it, which its named sandboxes outlive: its process id is in the file gateway/lock of the state folder")
	}
	said, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10))
	message, hint, _ := strings.Cut(strings.TrimSpace(string(said)), "\nhint: ")
	return links, fault.New(fault.Code(code), "%s", message).WithHint("%s", hint)
}

// browse starts $BROWSER, or on a desktop its own, and reports whether it could.
func browse(link string) bool {
	programs := strings.Split(os.Getenv("BROWSER"), ":")
	if os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY") != "" {
		programs = append(programs, "xdg-open")
	}
	for _, program := range programs {
		words := strings.Fields(strings.ReplaceAll(program, "%s", ""))
		if len(words) == 0 {
			continue
		}
		cmd := exec.Command(words[0], append(words[1:], link)...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // or Ctrl-C would close a browser that this started
		if cmd.Start() == nil {
			go func() { _ = cmd.Wait() }()
			return true
		}
	}
	return false
}
