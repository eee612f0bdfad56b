package drivers

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/redoubt-sandbox/redoubt"
	"github.com/redoubt-sandbox/redoubt/internal/expect"
	"github.com/redoubt-sandbox/redoubt/internal/testmain"
)

// start runs the program until the test ends, and returns the first line that it prints.
func (w *world) start(args ...string) (*exec.Cmd, string) {
	cmd := exec.Command(w.bin, args...)
	cmd.Dir = w.dir
	out, err := cmd.StdoutPipe()
	expect.OK(w, cmp.Or(err, cmd.Start()))
	w.Cleanup(func() { _, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait() })
	line, err := bufio.NewReader(out).ReadString('\n')
	expect.OK(w, err)
	return cmd, strings.TrimSpace(line)
}

func TestTheInspectorWatchesAndStopsAContainer(t *testing.T) {
	onContainers(t, func(w *world) {
		gateway, err := testmain.StartGateway(exec.Command(w.bin, "serve", "--listen", "127.0.0.1:0", "--workspace", ""))
		expect.OK(w, err)
		w.Cleanup(func() { _ = gateway.End(syscall.SIGTERM) })
		run, _ := w.start(slices.Concat([]string{"run"}, w.flags(), []string{"--", "sh", "-c", `trap 'echo told >told; exit 3' TERM; echo ready; sleep 600 & wait`})...)
		_, link := w.start("ui", "--no-open")
		address, key, _ := strings.Cut(link, "#key=")
		ask := func(method, route, body string) string {
			request, err := http.NewRequestWithContext(w.Context(), method, address+"api/"+route, strings.NewReader(body))
			expect.OK(w, err)
			request.Header = http.Header{"Authorization": {"Bearer " + key}, "Content-Type": {"application/json"}}
			response, err := http.DefaultClient.Do(request)
			expect.OK(w, err)
			defer response.Body.Close()
			reply, err := io.ReadAll(response.Body)
			expect.OK(w, err)
			return string(reply)
		}
		var number int64
		var subject string
		expect.Eventually(w, "it is measured", func() bool {
			var state struct {
				Subjects []struct {
					ID   string
					Runs []struct {
						Run int64
						Use struct{ Processes, Memory int64 }
					}
				}
			}
			expect.OK(w, json.Unmarshal([]byte(ask(http.MethodGet, "state", "")), &state))
			for _, s := range state.Subjects {
				for _, r := range s.Runs {
					if r.Use.Processes == 2 && r.Use.Memory > 0 {
						subject, number = s.ID, r.Run
					}
				}
			}
			return number != 0
		})
		expect.Eventually(w, "its output shows", func() bool {
			return strings.Contains(ask(http.MethodGet, fmt.Sprint("output?call=0&run=", number), ""), "ready")
		})
		expect.Equal(w, ask(http.MethodPost, "stop", fmt.Sprintf(`{"subject":%q,"run":%d}`, subject, number)), "{}\n")
		_ = run.Wait()
		expect.Equal(w, run.ProcessState.ExitCode(), 3)
		expect.Equal(w, w.read("told"), "told\n")
	})
}

func TestAContainersStepsAreReplayedInItsImage(t *testing.T) {
	onContainers(t, func(w *world) {
		w.write("given", "1")
		sb := w.open(redoubt.Options{Workspace: w.dir})
		w.sh(sb, "ls / /usr/bin | tee listed; cat given")
		w.py(sb, "import sys; sys.version")
		w.sh(sb, "date +%s%N; cat /proc/sys/kernel/random/uuid")
		out, _ := w.try(w.bin, "replay", "--sandbox", sb.Info().ID)
		expect.Contains(w, out, "2 the same, 1 diverged, 0 not replayed")

		expect.OK(w, sb.Close())
		w.tool(w.bin, slices.Concat([]string{"run"}, w.flags(), []string{"--", "sh", "-c", "ls /usr/bin | tee again"})...)
		var listed struct{ Steps []struct{ ID int64 } }
		expect.OK(w, json.Unmarshal([]byte(w.tool(w.bin, "replay", "--list", "--json")), &listed))
		expect.Contains(w, w.tool(w.bin, "replay", "--from", fmt.Sprint(listed.Steps[len(listed.Steps)-1].ID)), "no divergence: 1 the same")
	})
}
