package code

import (
	"fmt"
	"slices"
	"strings"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/guest/files"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// Code serves the primitives. Its handlers must be called with a command's rights,
// but for Search, which takes them for each of its threads.
type Code struct {
	Files *files.Files
	// AsCommand runs work on a thread with those rights.
	AsCommand func(work func() error) error
	// Gate is held while a file is searched.
	Gate wire.Gate
}

// Symbols serves code.symbols.
func (c *Code) Symbols(in wire.SymbolsParams, _ *wire.Stream) (out wire.SymbolList, err error) {
	kinds := []string{kindFunction, kindMethod, kindClass, kindInterface, kindTrait, kindType}
	for _, kind := range in.Kinds {
		if !slices.Contains(kinds, kind) {
			return out, fault.New(fault.Invalid, "there is no kind %.40q", kind).WithHint("the kinds are %s", strings.Join(kinds, ", "))
		}
	}
	text, err := c.readText(in.Within, in.Path)
	if err != nil {
		return out, err
	}
	out = wire.SymbolList{Symbols: []wire.Symbol{}, Language: "unknown"}
	src, err := parse(string(in.Path), text)
	if fault.Is(err, fault.Unsupported) {
		out.Note = fault.From(err).Hint
		return out, nil
	} else if err != nil {
		return out, err
	}
	for _, s := range src.symbols {
		if len(in.Kinds) == 0 || slices.Contains(in.Kinds, s.Kind) {
			out.Symbols = append(out.Symbols, s.Symbol)
		}
	}
	if out.Language, out.Total = string(src.language), len(out.Symbols); src.broken > 0 {
		out.Note = fmt.Sprintf("a bracket, a string or a comment on line %d is not closed or not opened, so the symbols may be wrong", src.broken)
	}
	return out, nil
}

func (c *Code) readText(within wire.Within, name wire.Text) (string, error) {
	if err := c.Files.KeepWithin(within, name); err != nil {
		return "", err
	}
	return c.Files.ReadText(name)
}

// ReadSymbol serves repo.read_symbol.
func (c *Code) ReadSymbol(in wire.SymbolParams, _ *wire.Stream) (out wire.SymbolSource, err error) {
	text, err := c.readText(in.Within, in.Path)
	if err != nil {
		return out, err
	}
	_, s, err := lookUp(in, text)
	if err != nil {
		return out, err
	}
	return wire.SymbolSource{
		Path: in.Path, Symbol: s.fullName(), Kind: s.Kind, StartLine: s.StartLine, EndLine: s.EndLine, Content: wire.Text(text[s.start:s.end]),
	}, nil
}

// PatchSymbol serves repo.patch_symbol.
func (c *Code) PatchSymbol(in wire.PatchParams, _ *wire.Stream) (out wire.Patched, err error) {
	if strings.TrimSpace(string(in.Body)) == "" {
		return out, fault.New(fault.Invalid, "the body is empty").WithHint("give the whole new declaration; fs.write can remove one")
	} else if err := c.Files.KeepWithin(in.Within, in.Path); err != nil {
		return out, err
	}
	out.Path = in.Path
	out.WriteResult, err = c.Files.Splice(in.Path, func(text string) (start, end int, replacement string, err error) {
		src, s, err := lookUp(in.SymbolParams, text)
		if err != nil {
			return 0, 0, "", err
		}
		out.Symbol = s.fullName()
		replacement, err = src.fit(s, string(in.Body))
		return s.start, s.end, replacement, err
	})
	return out, err
}
