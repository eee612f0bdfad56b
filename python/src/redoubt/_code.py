"""Searching a sandbox's files, and reading and replacing what they declare."""

from __future__ import annotations

from . import _arguments, _streams
from ._arguments import Words
from ._frames import AnyPath, spell
from ._link import Link
from ._operation import operation
from ._record import Field, Record, each, file_name, integer, text
from ._reports import Skipped


class Match(Record):
    """A line. `content` has no space at either end, and `indent` has what began it."""

    _quiet = ("indent",)

    file = Field(file_name)
    line = Field(integer)
    content = Field(text)
    indent = Field(text)
    before = Field(each(text))
    after = Field(each(text))


class Search(Record):
    """The first matches, by path and then by line."""

    _always = ("matches",)

    matches = Field(each(Match))
    truncated = Field(bool)
    """Whether there are more."""
    skipped = Field(each(Skipped))


class Symbol(Record):
    """A declaration. Its lines include its decorators, and not the comment above it."""

    name = Field(text)
    parent = Field(text)
    kind = Field(text)
    start_line = Field(integer)
    end_line = Field(integer)
    signature = Field(text)


class SymbolPatch(Record):
    """What a patch did. If its tests did not pass, it was taken back where that could be done."""

    _quiet = ("diff", "test_output")
    _always = ("passed",)

    symbol = Field(text)
    diff = Field(text)
    passed = Field(bool)
    rolled_back = Field(bool)
    test_output = Field(text)


class Code:
    _link: Link

    @operation
    async def search(
        self,
        query: str,
        path: AnyPath | None = None,
        *,
        regex: bool = False,
        case_sensitive: bool = False,
        globs: Words | None = None,
        all: bool = False,
        context: int = 0,
        max_results: int = 50,
    ) -> Search:
        """Finds the lines that contain a text, or match a regular expression in RE2's syntax.

        It leaves out binary files and, unless `all` is set, what `.gitignore` and `.ignore` files
        name. `globs` narrow it further; one that starts with `!` excludes.
        """
        params = {
            "query": query,
            "path": _arguments.path(path),
            "regex": regex,
            "case_sensitive": case_sensitive,
            "globs": _arguments.words(globs),
            "all": all,
            "context": context,
            "max_results": max_results,
        }
        return Search(await self._link.call("code.search", params))

    @operation
    async def symbols(self, path: AnyPath, *, kinds: Words | None = None) -> list[Symbol]:
        """Lists what a file of Python, Go, JavaScript, TypeScript, Rust or Java declares."""
        params = {"path": spell(path), "kinds": _arguments.words(kinds)}
        return each(Symbol)((await self._link.call("code.symbols", params)).get("symbols"))

    @operation
    async def read_symbol(self, path: AnyPath, symbol: str, *, line: int | None = None) -> str:
        """Returns a declaration: `name` or `Class.method`. Among namesakes, a `line` picks."""
        params = {"path": spell(path), "symbol": symbol, "line": line}
        return text((await self._link.call("repo.read_symbol", params)).get("content"))

    @operation
    async def patch_symbol(
        self,
        path: AnyPath,
        symbol: str,
        body: str,
        *,
        tests: str | None,
        line: int | None = None,
        timeout: float | None = None,
    ) -> SymbolPatch:
        """Replaces a declaration, runs the command `tests`, and takes the patch back if they fail.

        The body has its decorators and signature, at any indentation. With None, no tests run.
        """
        params = {
            "path": spell(path),
            "symbol": symbol,
            "body": spell(_streams.utf8(body, "the body")),
            "test_command": tests or "",
            "line": line,
            "timeout_s": _arguments.timeout(timeout),
        }
        return SymbolPatch(await self._link.call("repo.patch_symbol", params))
