"""Every Markdown page, and every --help, against the product."""

import os
import subprocess
from pathlib import Path
from urllib.parse import unquote

import pytest

from manual import machine, usage
from manual.pages import RUNNABLE, SHELL, Page, matches
from manual.usage import REPOSITORY

pytestmark = pytest.mark.once


def _markdown():
    for folder, folders, files in os.walk(REPOSITORY):
        folders[:] = sorted(f for f in folders if f[0] != "." and f not in ("dist", "testdata"))
        yield from (Path(folder, name) for name in sorted(files) if name.endswith(".md"))


def _each(pages):
    names = [str(page.path.relative_to(REPOSITORY)) for page in pages]
    return pytest.mark.parametrize("page", pages, ids=names)


PAGES = [Page.read(path) for path in _markdown()]


def mistakes(page):
    """Yields the line and the nature of all that is wrong with a page, short of running it."""
    yield from page.mistakes
    for line, span in page.spans():
        yield from ((line, mistake) for mistake in usage.span_mistakes(span))
    for i, block in enumerate(page.blocks):
        yield from ((block.line, m) for m in _block_mistakes(block, page.blocks[i + 1 :]))
    for line, link in page.links():
        name, _, anchor = unquote(link).partition("#")
        target = page.path.parent / name if name else page.path
        if "://" in link:
            continue
        elif not target.exists():
            yield line, f"there is no {name}"
        elif anchor and anchor not in Page.read(target).anchors():
            yield line, f"there is no heading {link}"


def _block_mistakes(block, later):
    if block.language in SHELL:
        for code, _ in block.commands():
            yield from usage.shell_mistakes(code)
            if subprocess.run(["bash", "-n"], input=code, text=True).returncode:
                yield "it is not shell code"
    elif block.language == "python":
        yield from usage.python_mistakes(block.code)
    elif block.language == "text" and "$ " in [line[:2] for line in block.code.splitlines()]:
        yield "commands belong in a console block"
    name = os.path.basename(block.saved_as)
    if name and not any(name in other.code and _is_run(other) for other in later):
        yield f"no later block uses {name}"


def _is_run(block):
    return block.language in RUNNABLE and not block.not_run and not block.saved_as


@_each(PAGES)
def test_its_commands_flags_and_links_exist(page):
    found = "\n".join(f"{page.path}:{line}: {mistake}" for line, mistake in mistakes(page))
    assert not found, found


@_each([page for page in PAGES if any(_is_run(b) or b.language == "go" for b in page.blocks)])
def test_its_examples_do_what_it_shows(page, home):
    reader = machine.follow(page, home)
    assert reader.returncode == 0, reader.stderr


def test_the_readme_lists_every_page():
    listed = {link for _, link in Page.read(REPOSITORY / "README.md").links()}
    assert {f"docs/{path.name}" for path in REPOSITORY.glob("docs/*.md")} - listed == set()


def test_every_command_has_examples_that_it_would_take():
    commands = list(usage.every_command("redoubt"))
    assert ("redoubt", "sandbox", "merge") in commands
    for command in commands:
        examples = usage.help_of(*command).examples
        assert examples, command
        assert list(usage.shell_mistakes("\n".join(examples))) == []


@pytest.mark.parametrize(
    ("text", "mistake"),
    [
        ("```\nredoubt undo\n```", "would go unchecked"),
        ('```json\n{"a": 1}\n```', "would go unchecked"),
        ("<!-- save as: a.json -->\n```json\n{}\n```", "no later block uses a.json"),
        ("<!-- not run -->\n```sh\ntrue\n```", "there is no mark"),
        ("> ```sh\n> true\n> ```", "belongs to no block"),
        ("<!-- not run: slow -->\n```sh\nredoubt run --ro a --tiemout 1 -- ls\n```", "--tiemout"),
        ("<!-- not run: slow -->\n```python\nsb.run('ls', tiemout=1)\n```", "tiemout"),
        ("Use `redoubt sandbox join`.", "no command join"),
        ("Use `--tiemout 1`.", "--tiemout"),
        ("Use `make dmeo`.", "dmeo"),
        ("Use `sb.rewind()`.", "has no rewind"),
        ("# One\n[Here](#one), and [there](#two)", "#two"),
        ("[There](gone.md)", "gone.md"),
        ("<<<<<<< HEAD\nOurs\n=======\nTheirs\n>>>>>>> main", "conflict"),
    ],
)
def test_a_mistake_is_found(home, text, mistake):
    (home / "page.md").write_text(text + "\n")
    assert mistake in next(mistakes(Page.read(home / "page.md")))[1]


@pytest.mark.parametrize(
    "text",
    [
        "```sh\nfalse\ntrue\n```",
        "```console\n$ echo 1\n2\n```",
        "```python\nprint(1)\n```\n```output\n2\n```",
    ],
)
def test_a_wrong_example_fails(home, text):
    (home / "page.md").write_text(text + "\n")
    assert "AssertionError" in machine.follow(Page.read(home / "page.md"), home).stderr


def test_only_ids_times_and_dots_stand_for_other_text():
    assert matches("saved 3f9c2a71d0e4\n...\nend ...\n", "saved 000000000abc \na\nb\nend here")
    assert not matches("run 1\n", "run 2\n") and not matches("a\n", "a\nb\n")
