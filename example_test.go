//go:build linux

package redoubt_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/redoubt-sandbox/redoubt"
)

// must stands in for a program's own handling of errors.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func Example() {
	ctx := context.Background()
	sb := must(redoubt.Open(ctx, redoubt.Options{})) // a scratch workspace
	defer sb.Close()

	must(sb.Run(ctx, redoubt.Shell("echo 'my only copy' > notes.txt")))
	before := must(sb.Checkpoint(ctx, "before"))

	must(sb.Run(ctx, redoubt.Exec("rm", "notes.txt")))
	for _, change := range must(sb.Diff(ctx, nil)).Files {
		fmt.Println(change.Path, "lost", change.LinesRemoved, "line")
	}

	must(sb.Restore(ctx, before.ID, nil))
	fmt.Printf("%s", must(sb.Files().Read(ctx, "notes.txt")))
	// Output:
	// notes.txt lost 1 line
	// my only copy
}

func ExampleSandbox_Run() {
	ctx := context.Background()
	sb := must(redoubt.Open(ctx, redoubt.Options{}))
	defer sb.Close()

	sort := redoubt.Shell("sort; exit 3")
	sort.Stdin, sort.Stdout = strings.NewReader("pear\napple\n"), os.Stdout
	fmt.Println("status", must(sb.Run(ctx, sort)).ExitCode)
	// Output:
	// apple
	// pear
	// status 3
}

func ExampleSandbox_Start() {
	ctx := context.Background()
	sb := must(redoubt.Open(ctx, redoubt.Options{}))
	defer sb.Close()

	job := must(sb.Start(ctx, redoubt.Command{Line: "read name; echo hello, $name", OpenStdin: true}))
	if err := job.Write(ctx, strings.NewReader("Ada\n")); err != nil {
		panic(err)
	}
	fmt.Print(must(job.Wait(ctx)).Stdout)
	// Output: hello, Ada
}

func ExampleFiles() {
	ctx := context.Background()
	sb := must(redoubt.Open(ctx, redoubt.Options{}))
	defer sb.Close()
	files := sb.Files()

	must(files.Upload(ctx, "conf/app.ini", strings.NewReader("[app]\r\ndebug = no\r\n"), 0))
	must(files.Edit(ctx, "conf/app.ini", "debug = no\n", "debug = yes\nport = 80\n"))
	for entry, err := range files.List(ctx, ".", &redoubt.ListOptions{Recursive: true, Pattern: "*.ini"}) {
		path := must(entry, err).Path
		fmt.Printf("%s: %q\n", path, must(files.Read(ctx, path)))
	}

	err := files.Write(ctx, "/usr/redoubt-example", nil)
	fmt.Println("denied:", errors.Is(err, redoubt.ErrDenied))
	// Output:
	// conf/app.ini: "[app]\r\ndebug = yes\r\nport = 80\r\n"
	// denied: true
}

func ExampleSession() {
	ctx := context.Background()
	sb := must(redoubt.Open(ctx, redoubt.Options{}))
	defer sb.Close()
	py := sb.Python("")

	if err := py.Set(ctx, map[string]any{"prices": []float64{2.5, 4, 5.5}}); err != nil {
		panic(err)
	}
	fmt.Println(must(py.Run(ctx, "summary = {'total': sum(prices)}\nlen(prices)", nil)).Value)
	fmt.Println(must(py.Run(ctx, "1 / 0", nil)).Exception.Type)

	var summary struct{ Total float64 }
	if err := py.Get(ctx, "summary", &summary); err != nil {
		panic(err)
	}
	fmt.Println(summary.Total)
	// Output:
	// 3
	// ZeroDivisionError
	// 12
}
