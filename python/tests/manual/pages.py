"""Reads a Markdown page: its blocks of code, its spans of code, its links and its anchors."""

import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

SHELL = ("sh", "console")
RUNNABLE = (*SHELL, "python", "go")

_BLOCK = re.compile(
    r"^(?: *<!-- (?P<mark>[^\n]*?) -->\n+)?(?P<indent> *)(?P<fence>`{3,}|~{3,})(?P<language>.*)\n"
    r"(?P<code>(?s:.*?))^(?P=indent)(?P=fence)$"
    r"|^<!-- unseen (?P<unseen>\w+)\n(?P<setup>(?s:.*?))^-->$",
    re.M,
)
_SPAN = re.compile(r"`((?:[^`\n]|\n(?!\n))+)`")


@dataclass
class Block:
    line: int
    language: str
    code: str
    output: str = None  # what a Python, Go or sh block must print, if the page shows that
    not_run: str = ""  # why
    saved_as: str = ""
    keeps_running: bool = False

    def commands(self):
        """Splits a shell block into commands, each with the output that is shown, or None."""
        if self.language == "sh":
            return [(self.code, self.output)]
        before, *parts = re.split(r"^\$ (.*)\n", self.code, flags=re.M)
        if before:
            raise ValueError("a console block starts with `$ ` and a command")
        return list(zip(parts[::2], parts[1::2]))


@dataclass
class Page:
    path: Path
    blocks: list = field(default_factory=list)
    mistakes: list = field(default_factory=list)  # lines, and what is wrong there
    prose: str = ""  # the rest, on the lines where it was

    @classmethod
    def read(cls, path):
        page, text = cls(path), path.read_text()
        for match in _BLOCK.finditer(text):
            line = text.count("\n", 0, match.start("fence" if match["fence"] else 0)) + 1
            try:
                page._add(line, match)
            except ValueError as mistake:
                page.mistakes.append((line, str(mistake)))
        page.prose = _BLOCK.sub(lambda match: "\n" * match[0].count("\n"), text)
        for line, _ in page._find(r"(```|~~~|<!-- (?:unseen|not run|save as|keeps running))"):
            page.mistakes.append((line, "a fence or a mark that belongs to no block"))
        for line, _ in page._find(r"(?m)^(<{7} |={7}$|>{7} )", text):
            page.mistakes.append((line, "a merge left a conflict here"))
        return page

    def _add(self, line, match):
        language = match["unseen"] or match["language"]
        block = Block(line, language, textwrap.dedent(match["setup"] or match["code"] or ""))
        mark, _, detail = (match["mark"] or "").partition(": ")
        if mark == "not run" and detail:
            block.not_run = detail
        elif mark == "save as" and detail:
            block.saved_as = detail
        elif mark == "keeps running" and language in SHELL:
            block.keeps_running = True
        elif mark:
            raise ValueError(f"there is no mark {match['mark']!r}")

        if language == "output":
            last = self.blocks[-1] if self.blocks else None
            if not last or last.language not in ("sh", "python", "go") or last.output is not None:
                raise ValueError("output follows a block of sh, python or go")
            last.output = block.code
        elif language in (*RUNNABLE, "text") or block.saved_as or block.not_run:
            if language == "console":
                block.commands()
            self.blocks.append(block)
        else:
            raise ValueError(f"a block of {language or 'no language'} would go unchecked")

    def _find(self, pattern, text=None):
        text = self.prose if text is None else text
        return [(text.count("\n", 0, m.start()) + 1, m[1]) for m in re.finditer(pattern, text)]

    def spans(self):
        return [(line, " ".join(span.split())) for line, span in self._find(_SPAN)]

    def links(self):
        plain = _SPAN.sub(lambda match: "\n" * match[0].count("\n"), self.prose)
        return self._find(r"\]\(([^)\s]+)\)", plain)

    def anchors(self):
        """Names the headings as GitHub does."""
        anchors = []
        for _, title in self._find(r"(?m)^#+ (.*)"):
            anchor = first = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            count = 0
            while anchor in anchors:
                count += 1
                anchor = f"{first}-{count}"
            anchors.append(anchor)
        return anchors


def matches(shown, printed):
    """In what a page shows, `...` stands for anything, and an id or a time for any other."""
    parts = re.split(r"(\.\.\.\n?)", _tidy(shown))
    pattern = "".join(".*" if part.startswith("...") else re.escape(part) for part in parts)
    return re.fullmatch(pattern, _tidy(printed), re.S) is not None


def _tidy(text):
    text = re.sub(r"\b[0-9a-f]{10,}\b|\bsb-[0-9a-f]{8}\b", "ID", text)
    text = re.sub(r"\b\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\b", "TIME", text)
    return "".join(line.rstrip() + "\n" for line in text.splitlines())
