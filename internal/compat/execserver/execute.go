package execserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/policy"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// outcome is the reply to an install, and the start of that to code.
type outcome struct {
	Success bool    `json:"success"`
	Output  string  `json:"output"`
	Error   *string `json:"error"`
}

type execution struct {
	outcome
	Plots  []string `json:"plots"`
	Tables []table  `json:"tables"`
}

type table struct {
	Name     string   `json:"name"`
	Markdown string   `json:"markdown"`
	Shape    [2]int64 `json:"shape"`
}

func failed(output, why string) execution {
	return execution{outcome{Output: output, Error: &why}, []string{}, []table{}}
}

func (s *server) timedOut() string {
	return fmt.Sprintf("Code execution timed out after %g seconds.", s.timeout.Seconds())
}

// execute counts the wait for the session's turn and its sandbox against the timeout, as the client does.
func (s *server) execute(ctx context.Context, id, code string) execution {
	one, expired, err := s.enter(id)
	if err != nil {
		return failed("", explain(err))
	}
	defer s.leave(one)
	if expired != "" {
		return failed("", expired+" This code was not run. Run the earlier code again first.")
	}
	deadline := time.Now().Add(s.timeout)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(one.life, func() { cancel(context.Cause(one.life)) })()
	waiting, stop := context.WithDeadlineCause(ctx, deadline, errors.New(s.timedOut()+" It was still waiting for the session's earlier code, and was not run."))
	defer stop()
	release, err := take(waiting, one.turn)
	if err != nil {
		return failed("", explain(err))
	}
	defer release()
	if one.lost {
		one.lost = false
		return failed("", explain(errLost))
	}

	if err := s.ready(waiting, one); err != nil {
		return failed("", explain(cmp.Or(context.Cause(one.life), err)))
	}
	b := one.box
	spare := context.AfterFunc(one.life, func() { s.discard(b) }) // a reset does not wait for the code to heed it
	cell, r, err := s.run(ctx, b, invocation("execute", code), time.Until(deadline))
	if !spare() {
		one.box = nil
	}
	if err = s.checkEnded(one, err); cell.StateLost {
		s.drop(one)
	}
	switch {
	case one.life.Err() != nil:
		return failed(string(cell.Stdout), explain(errReset))
	case err != nil:
		return failed("", explain(err))
	case cell.Error != nil || cell.TimedOut || !r.found:
		return failed(string(cell.Stdout), s.describeFailure(one, cell, r))
	}
	return execution{outcome{Success: true, Output: string(cell.Stdout)}, s.vouchPlots(id, r.Plots), append([]table{}, r.Tables...)}
}

func (s *server) describeFailure(one *session, cell wire.Cell, r reply) (text string) {
	switch {
	case cell.TimedOut && cell.StateLost:
		return s.timedOut() + " It had to be killed, so the session's variables are gone. Do less in one step."
	case cell.TimedOut:
		return s.timedOut() + " The session's variables are kept. Do less in one step, or work on a sample.\n" + r.Error
	case cell.Error == nil:
		return "The code ran, but its plots and tables could not be returned. " + string(cell.Stderr[max(0, len(cell.Stderr)-500):])
	case cell.StateLost && cell.Error.Type != "SessionLost": // it died between calls, so nothing was run
		return explain(errLost)
	}
	text = cmp.Or(r.Error, cell.Error.Type+": "+cell.Error.Message)
	for _, d := range cell.Denials {
		// The engine judges by the policy, which the session's own folder is not in.
		if !policy.Within(s.path("sessions", one.id), d.Target) {
			text = strings.TrimRight(text, "\n") + "\n[sandbox" + map[bool]string{true: ", a guess"}[d.Guess] + ": " + d.Reason + "]"
		}
	}
	return text
}

// vouchPlots keeps the names that are files or folders in the session's plots folder. Its code may have forged them.
func (s *server) vouchPlots(id string, names []string) []string {
	folder, paths := s.path("sessions", id, "plots"), []string{}
	if info, err := os.Lstat(folder); err != nil || !info.IsDir() {
		return paths
	}
	for _, name := range names {
		path := filepath.Join(folder, name)
		if info, err := os.Lstat(path); err == nil && filepath.Dir(path) == folder && filepath.Base(path) == name && (info.IsDir() || info.Mode().IsRegular()) {
			paths = append(paths, path)
		}
	}
	return paths
}

func (s *server) install(ctx context.Context, names string) outcome {
	timedOut := fault.New(fault.TimedOut, "Installation of %s timed out after %g seconds", names, s.timeout.Seconds())
	ctx, cancel := context.WithTimeoutCause(ctx, s.timeout, timedOut)
	defer cancel()
	result, err := s.installInTurn(ctx, splitRequirements(names))
	switch {
	case err == nil:
		return outcome{Success: true, Output: result.Output}
	case errors.Is(context.Cause(ctx), timedOut):
		return outcome{Output: result.Output, Error: &timedOut.Message}
	}
	return outcome{Output: result.Output, Error: new(fmt.Sprintf("Error installing %.1000s: %s", names, explain(err)))}
}

func (s *server) installInTurn(ctx context.Context, requirements []string) (result wire.InstallResult, err error) {
	if err := s.awaitSetUp(ctx); err != nil {
		return result, err
	}
	release, err := take(ctx, s.installing)
	if err != nil {
		return result, err
	}
	defer release()
	if result, err = s.addPackages(ctx, requirements, 0); len(result.Installed) > 0 {
		s.pool.Renew()
	}
	return result, err
}

func (s *server) reset(id string) string {
	s.mu.Lock()
	old, expired := s.sessions[id], s.wasExpired(id)
	if old != nil {
		s.add(id)
	}
	s.mu.Unlock()
	if old == nil {
		return strings.TrimSpace("Session " + id + " did not exist (nothing to reset) " + expired)
	}
	s.retire(old)
	return "Session " + id + " reset successfully"
}
