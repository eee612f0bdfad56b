package tools

import (
	"context"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/printable"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

const (
	maxLines      = 2000
	maxLineLength = 2000
	maxEntries    = 300
)

type readArguments struct {
	Path      string `json:"path" jsonschema:"The file or folder."`
	StartLine int    `json:"start_line,omitempty" jsonschema:"The first line to read, counted from 1. With symbol: one of its lines, if several have that name."`
	EndLine   int    `json:"end_line,omitempty" jsonschema:"The last line to read."`
	Symbol    string `json:"symbol,omitempty" jsonschema:"Read only this function or class, such as parse or Parser.next. For Python, Go, JavaScript, TypeScript, Rust and Java."`
}

func (b *Box) read(ctx context.Context, in readArguments, r *reply) error {
	name := wire.Text(in.Path)
	if in.Symbol != "" {
		s, err := call(ctx, b, wire.ReadSymbol, wire.SymbolParams{Path: name, Symbol: in.Symbol, Line: in.StartLine})
		if err != nil {
			return err
		}
		in.StartLine, in.EndLine = s.StartLine, s.EndLine
	}
	// If it cannot be looked at, the attempt to read it has the better explanation.
	if entry, _ := call(ctx, b, wire.StatFile, wire.StatParams{Path: name}); entry.IsDir {
		return b.list(ctx, name, r)
	} else if entry.Size > 0 && slices.Contains([]string{".png", ".jpg", ".jpeg", ".gif", ".webp"}, strings.ToLower(path.Ext(in.Path))) {
		return b.showImage(ctx, name, r)
	}
	first := min(max(in.StartLine, 1), math.MaxInt-maxLines)
	last := first + maxLines - 1
	if in.EndLine > 0 {
		last = min(last, in.EndLine)
	}
	file, err := call(ctx, b, wire.ReadFile, wire.ReadParams{Path: name, StartLine: first, EndLine: last})
	if err != nil {
		return err
	} else if strings.Contains(string(file.Content), "\x00") {
		return fault.New(fault.Invalid, "%s is not text", printable.Argument(in.Path)).WithHint("look at it with run or python")
	}
	// The count includes the empty line after a final newline, which nobody is to be sent on to.
	if file.TotalLines > last && last != in.EndLine || len(file.Content) > maxText/2 {
		end, err := call(ctx, b, wire.ReadFile, wire.ReadParams{Path: name, StartLine: file.TotalLines})
		if err == nil && end.Content == "" {
			file.TotalLines--
		}
	}
	showLines(file, first, last, in.EndLine, r)
	return nil
}

// showLines numbers the lines that were read, from first to last. Of those that were wanted, 0 stands for all.
func showLines(file wire.ReadResult, first, last, wanted int, r *reply) {
	next, size, cut := first, 0, false
	for line := range strings.Lines(strings.TrimPrefix(string(file.Content), "\ufeff")) {
		if line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"); len(line) > maxLineLength {
			line, cut = head(line, maxLineLength)+"…", true
		}
		line = fmt.Sprintf("%d\t%s", next, strings.ToValidUTF8(line, "\ufffd"))
		if size += len(line) + 1; size > maxText {
			break
		}
		r.text(line)
		next++
	}
	switch {
	case file.TotalLines == 0:
		r.say("The file is empty")
	case next == first:
		r.say("The file ends before line %d", first)
	case size > maxText || next > last && next <= file.TotalLines && last != wanted:
		r.say("That is lines %d to %d of %d. To go on, read with start_line %d", first, next-1, file.TotalLines, next)
	}
	if cut {
		r.say("Lines that end in … are cut at %d bytes: use run or python for the rest", maxLineLength)
	}
	if file.Encoding == "binary" {
		r.say("The file is not UTF-8: \ufffd stands for other bytes, which edit cannot match")
	}
}

func (b *Box) list(ctx context.Context, folder wire.Text, r *reply) error {
	list, err := call(ctx, b, wire.ListFiles, wire.ListParams{Path: folder, Limit: maxEntries})
	if err != nil {
		return err
	}
	for _, e := range list.Entries {
		switch name := printable.Line(string(e.Name)); {
		case e.Denied:
			r.text(name + "\thidden by the policy")
		case e.IsDir:
			r.text(name + "/")
		case e.Target != "":
			r.text(name + " -> " + printable.Line(string(e.Target)))
		default:
			r.text(fmt.Sprintf("%s\t%d bytes", name, e.Size))
		}
	}
	if list.Truncated {
		r.say("Those are the first %d. For the rest, run ls", maxEntries)
	} else if len(list.Entries) == 0 {
		r.say("The folder is empty")
	}
	return nil
}

func (b *Box) showImage(ctx context.Context, name wire.Text, r *reply) error {
	var data []byte
	_, err := stream(ctx, b, wire.Download, wire.DownloadParams{Path: name}, func(_ wire.Kind, piece []byte) error {
		if data = append(data, piece...); len(data) > maxImageSize {
			return fault.New(fault.TooLarge, "the image is over %d bytes", maxImageSize).WithHint("make a smaller copy with python, and read that")
		}
		return nil
	})
	if err != nil {
		return err
	}
	if r.images([]wire.Image{{MIME: imageType(data), Data: data}}); len(r.Images) == 0 {
		return fault.New(fault.Invalid, "%s is not a PNG, JPEG, GIF or WebP image", printable.Argument(string(name))).WithHint("look at it with run or python")
	}
	r.say("The image is attached")
	return nil
}

type writeArguments struct {
	Path    string `json:"path" jsonschema:"The file."`
	Content string `json:"content" jsonschema:"All of its new content."`
}

func (b *Box) write(ctx context.Context, in writeArguments, r *reply) error {
	return b.change(ctx, "write", wire.WriteParams{Path: wire.Text(in.Path), Content: wire.Text(in.Content), CreateDirs: true}, r)
}

type editArguments struct {
	Path    string `json:"path" jsonschema:"The file."`
	OldText string `json:"old_text" jsonschema:"The passage, exactly as it is in the file, without line numbers. Include enough around the change to make it unique."`
	NewText string `json:"new_text" jsonschema:"What to put in its place."`
}

func (b *Box) edit(ctx context.Context, in editArguments, r *reply) error {
	if in.OldText == "" {
		return fault.New(fault.Invalid, "old_text is empty").WithHint("quote the passage to replace; write makes a new file")
	}
	return b.change(ctx, "edit", wire.WriteParams{Path: wire.Text(in.Path), Mode: wire.SearchReplace, Search: wire.Text(in.OldText), Replace: wire.Text(in.NewText)}, r)
}

func (b *Box) change(ctx context.Context, tool string, p wire.WriteParams, r *reply) error {
	before, err := b.saveBefore(ctx, tool)
	if err != nil {
		return err
	}
	written, err := call(ctx, b, wire.WriteFile, p)
	if err != nil {
		return err
	}
	if _, hunks, ok := strings.Cut(written.Diff, "\n@@"); ok && p.Mode == wire.SearchReplace {
		if r.text(legible("@@" + fitting(hunks, maxDetail, legible))); len(legible(hunks)) > maxDetail {
			r.say("The diff is cut short")
		}
	}
	r.say("Wrote %s, %d bytes", p.Path, written.BytesWritten)
	b.tellChanges(ctx, before, r)
	return nil
}

type searchArguments struct {
	Query         string   `json:"query" jsonschema:"The text to find, within one line."`
	Path          string   `json:"path,omitempty" jsonschema:"The folder or file to search. By default, the workspace."`
	Regex         bool     `json:"regex,omitempty" jsonschema:"Read the query as a regular expression: RE2, without look-around."`
	CaseSensitive bool     `json:"case_sensitive,omitempty" jsonschema:"By default, case is ignored."`
	Globs         []string `json:"globs,omitempty" jsonschema:"Search only these files, such as *.py or src/**/*.ts. A glob that starts with ! excludes."`
	All           bool     `json:"all,omitempty" jsonschema:"Also search what git ignores."`
	Context       int      `json:"context,omitempty" jsonschema:"How many lines to show before and after each match, up to 10."`
	MaxResults    int      `json:"max_results,omitempty" jsonschema:"The most matches to show. By default, 50."`
}

func (b *Box) search(ctx context.Context, in searchArguments, r *reply) error {
	found, err := call(ctx, b, wire.SearchCode, wire.SearchParams{
		Query: in.Query, Path: wire.Text(in.Path), Regex: in.Regex, CaseSensitive: in.CaseSensitive,
		Globs: in.Globs, All: in.All, Context: in.Context, MaxResults: min(in.MaxResults, maxLines),
	})
	if err != nil {
		return err
	}
	shown, size, through := 0, 0, 0 // through is the last line that was shown of the present file
	for i, m := range found.Matches {
		if i > 0 && m.File != found.Matches[i-1].File {
			through = 0
		}
		var block strings.Builder
		for j, text := range slices.Concat(m.Before, []string{m.Indent + m.Content}, m.After) {
			line, mark := m.Line-len(m.Before)+j, "-"
			if line == m.Line {
				mark = ":"
			} else if i+1 < len(found.Matches) && found.Matches[i+1].File == m.File && found.Matches[i+1].Line == line {
				break
			}
			if line > through {
				fmt.Fprintf(&block, "%s%s%d%s%s\n", printable.Line(string(m.File)), mark, line, mark, text)
				through = line
			}
		}
		if size += block.Len(); size > maxText {
			break
		}
		r.text(block.String())
		shown++
	}
	if found.Truncated || shown < found.Total {
		r.say("Those are the first %d matches, and there are more: narrow the query, the path or the globs", shown)
	} else if shown == 0 {
		r.say("No matches")
	}
	if len(found.Skipped) > 0 {
		var skipped []string
		for _, k := range found.Skipped {
			skipped = append(skipped, fmt.Sprintf("%s (%s)", k.Path, k.Why))
		}
		r.say("Not searched: %s", some(skipped, len(skipped)))
	}
	return nil
}
