package fleet

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/redoubt-sandbox/redoubt/internal/lease"
)

// desk is where other gateways find this one: a folder that it holds, with a named pipe
// that it reads. Only while it lives can the pipe be opened for writing.
type desk struct {
	folder *lease.Folder
	pipe   *os.File
}

func openDesk(parent string) (d *desk, err error) {
	for dead := range lease.Expired(parent) {
		_ = dead.Remove() // the next gateway tries again
	}
	d = new(desk)
	if d.folder, err = lease.New(parent); err != nil {
		return nil, fmt.Errorf("make the gateway's folder: %w", err)
	}
	name := filepath.Join(d.folder.Path, strconv.Itoa(os.Getpid()))
	if err = syscall.Mkfifo(name, 0o600); err == nil {
		d.pipe, err = os.OpenFile(name, os.O_RDWR, 0) // as a writer too, or it would end with each request
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("make the gateway's pipe: %w", err), d.folder.Remove())
	}
	return d, nil
}

// name is FOLDER/PID.
func (d *desk) name() string {
	return filepath.Join(filepath.Base(d.folder.Path), filepath.Base(d.pipe.Name()))
}

// listen passes on each request for a family, until ctx ends.
func (d *desk) listen(ctx context.Context, asked func(family, by string)) {
	defer context.AfterFunc(ctx, func() { _ = d.pipe.SetDeadline(time.Now()) })()
	for lines := bufio.NewScanner(d.pipe); lines.Scan(); {
		if family, by, ok := strings.Cut(lines.Text(), " "); ok {
			asked(family, by)
		}
	}
}

// ask requests a family of another gateway, unless that is "". It reports whether the gateway lives.
func (d *desk) ask(other, family string) bool {
	if other == "" {
		return false
	}
	pipe, err := syscall.Open(filepath.Join(filepath.Dir(d.folder.Path), other), syscall.O_WRONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return !errors.Is(err, syscall.ENXIO) && !errors.Is(err, syscall.ENOENT)
	}
	defer syscall.Close(pipe)
	if family != "" {
		_, _ = syscall.Write(pipe, []byte(family+" "+d.name()+"\n")) // it is asked again
	}
	return true
}

// elsewhere reports whether a holder is another gateway, and lives.
func (d *desk) elsewhere(holder string) bool { return holder != d.name() && d.ask(holder, "") }

func (d *desk) close() error { return errors.Join(d.pipe.Close(), d.folder.Remove()) }
