package replbox

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"unicode/utf8"

	"github.com/redoubt-sandbox/redoubt/internal/cli"
	"github.com/redoubt-sandbox/redoubt/internal/fault"
)

const (
	usage = "usage: repl-box-client CODE\n       repl-box-client -      reads the code from stdin\n"
	// maxCode is what a session takes.
	maxCode = 16 << 20
)

// Client is the command repl-box-client.
func Client(args []string) int {
	if len(args) != 1 {
		fmt.Fprint(os.Stderr, usage)
		return 1
	} else if args[0] == "--help" {
		fmt.Print(usage)
		return 0
	}
	answer, err := send(socketPath(), args[0])
	if err == nil {
		err = errors.Join(cli.Show(os.Stdout, answer.Stdout), cli.Show(os.Stderr, answer.Stderr))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "repl-box-client:", cli.Explain(err))
		return 1
	} else if answer.Error != nil {
		_ = cli.Show(os.Stderr, *answer.Error+"\n")
		return 1
	}
	return 0
}

func send(path, argument string) (answer reply, err error) {
	code := []byte(argument)
	if argument == "-" {
		if code, err = io.ReadAll(io.LimitReader(os.Stdin, maxCode+1)); err != nil {
			return answer, fmt.Errorf("cannot read the code: %w", err)
		}
	}
	if len(code) > maxCode {
		return answer, fault.New(fault.TooLarge, "the code is over %d MiB", maxCode>>20).WithHint("send data as a variable or a file")
	} else if !utf8.Valid(code) || bytes.IndexByte(code, 0) >= 0 {
		return answer, fault.New(fault.Invalid, "the code is not UTF-8 text").WithHint("save it as UTF-8, or convert it with iconv")
	}
	for _, look := range []func(string) (os.FileInfo, error){os.Lstat, os.Stat} {
		if info, err := look(path); err == nil && !isOurs(info) {
			return answer, fault.New(fault.Denied, "%s belongs to another user", path).WithHint("set REPL_BOX_SOCKET to your own server's socket")
		}
	}
	conn, err := net.Dial("unix", addressOf(path))
	if err != nil {
		return answer, fault.New(fault.Unreachable, "no server answers on %s: %w", path, errors.Unwrap(err)).
			WithHint("start repl-box, or set REPL_BOX_SOCKET to its socket")
	}
	defer conn.Close()
	_ = json.NewEncoder(conn).Encode(map[string]string{"code": string(code)}) // a server that will not read says why
	if err := json.NewDecoder(conn).Decode(&answer); err != nil {
		return answer, fault.New(fault.Closed, "the server did not answer: %w", err).WithHint("see whether repl-box still runs")
	}
	return answer, nil
}
