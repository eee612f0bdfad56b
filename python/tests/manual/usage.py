"""Checks code without running it: commands against their --help, and Python against the SDK."""

import ast
import dis
import functools
import inspect
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

import redoubt
from redoubt import _program

REPOSITORY = Path(__file__).resolve().parents[3]
PROGRAMS = ("redoubt", "pb", "srt", "bubbleproc")
# Commands that --help does not list, and flags of other programs that the pages mention.
UNLISTED = {("redoubt", "bridge")}
FOREIGN_FLAGS = {"--no-sandbox", "--security-opt", "--network", "--rm"}


@dataclass
class Help:
    commands: list
    flags: dict  # whether each takes a value
    examples: list


@functools.cache
def help_of(*command):
    program = Path(_program.find()).with_name(command[0])
    text = subprocess.check_output([program, *command[1:], "--help"], text=True)
    commands, flags, examples, heading = [], {"--help": False}, [], ""
    for line in text.splitlines():
        if line[:1].strip():
            heading = line
        elif heading == "Examples:":
            examples += [line.strip()] if line else []
        elif flag := re.match(r" +(?:(-\w),? )?(--[\w-]+)?( ?\S)?", line):
            names = [name for name in flag.group(1, 2) if name]
            flags.update(dict.fromkeys(names, bool(flag[3])))
            if not names and heading != "Usage:" and (listed := re.match(r"  ([a-z]+) ", line)):
                commands.append(listed[1])
    return Help(commands, flags, examples)


def every_command(*command):
    yield command
    for name in help_of(*command).commands:
        if name not in ("help", "completion"):
            yield from every_command(*command, name)


@functools.cache
def _every_flag():
    commands = [*(c for program in PROGRAMS for c in every_command(program)), *UNLISTED]
    flags = {flag for command in commands for flag in help_of(*command).flags}
    return flags | FOREIGN_FLAGS | {"--sandbox-config", "--containers"}


def shell_mistakes(code):
    """Yields what is wrong with each use of our programs, and of make, in shell code."""
    for line in code.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            words = list(lexer)
        except ValueError:  # a quotation that goes on in the next line
            words = line.split()
        simple = []
        for word in [*words, ";"]:
            if word.strip("();<>|&") or not word:
                simple.append(word)
            else:
                yield from _command_mistakes(simple)
                simple = []


def _command_mistakes(words):
    if words[:1] == ["make"]:
        targets = re.findall(r"^([\w-]+):", (REPOSITORY / "Makefile").read_text(), re.M)
        for word in words[1:]:
            if re.fullmatch(r"[a-z][\w-]*", word) and word not in targets:
                yield f"the Makefile has no target {word}"
    # Another program's arguments may hold one of ours, as in: claude mcp add NAME -- redoubt mcp
    starts = [0, *(i + 1 for i, word in enumerate(words[:-1]) if word in ("--", "sudo"))]
    for start in starts if words else []:
        if (program := words[start].removeprefix("bin/")) in PROGRAMS:
            yield from _argument_mistakes((program,), words[start + 1 :])


def _argument_mistakes(command, words):
    words = iter(words)
    for word in words:
        known = help_of(*command)
        flag, equals, _ = word.partition("=")
        if word == "--":
            return
        elif re.match(r"--?[a-zA-Z]", word):
            if flag not in known.flags and command not in UNLISTED:
                yield f"{' '.join(command)} has no flag {flag}"
            elif known.flags.get(flag) and not equals:
                next(words, None)
        elif word in known.commands or (*command, word) in UNLISTED:
            command += (word,)
        elif known.commands and word.islower():
            yield f"{' '.join(command)} has no command {word}"
            return


def span_mistakes(span):
    """The same for code within a sentence, which may also be flags alone."""
    if span.startswith("--"):
        for flag in re.findall(r"(?<!\S)--[a-z][\w-]*", span.split(" -- ")[0]):
            if flag not in _every_flag():
                yield f"no command has a flag {flag}"
    elif span.endswith("\\n"):
        return  # a file's first line
    elif re.match(r"(sb|py|client)\.\w+", span) and not span.split(".")[1][0].isupper():
        owner, name = re.match(r"(\w+)\.(\w+)", span).groups()
        if name not in _attributes(_NAMES[owner]):
            yield f"{_NAMES[owner].__name__} has no {name}"
    else:
        yield from shell_mistakes(span)


_NAMES = {"sb": redoubt.GatewaySandbox, "py": redoubt.Session, "client": redoubt.Client}


@functools.cache
def _attributes(kind):
    """Also those that its methods give to an instance."""
    methods = [m for base in kind.__mro__ for m in vars(base).values() if inspect.isfunction(m)]
    steps = (step for method in methods for step in dis.get_instructions(inspect.unwrap(method)))
    return {*dir(kind), *(step.argval for step in steps if step.opname == "STORE_ATTR")}


def python_mistakes(code):
    """Yields the calls of the SDK, and of the sandboxes in `with` blocks, that it would refuse."""
    nodes = list(ast.walk(ast.parse(code)))
    sandboxes = {"sb"} | {
        node.optional_vars.id
        for node in nodes
        if isinstance(node, ast.withitem)
        and re.match(r"Sandbox\(|\w+\.fork\(", ast.unparse(node.context_expr))
        and node.optional_vars
    }
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        owner, _, name = ast.unparse(call.func).rpartition(".")
        try:
            if owner in sandboxes:
                function, first = getattr(redoubt.Sandbox, name), [None]
            elif owner == "redoubt" or (not owner and name in redoubt.__all__):
                function, first = getattr(redoubt, name), []
            else:
                continue
            keywords = {keyword.arg: None for keyword in call.keywords if keyword.arg}
            inspect.signature(function).bind(*first, *call.args, **keywords)
        except (AttributeError, TypeError) as refusal:
            yield f"{ast.unparse(call.func)}: {refusal}"
