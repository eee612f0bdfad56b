#!/usr/bin/env python3
"""bubbleproc's interface, on Redoubt: subprocess calls that run in a sandbox.

    result = bubbleproc.run("make test", rw=["~/project"], capture_output=True)

This one file needs only Python 3.8 and the redoubt program. As a script it is the
bubbleproc command.
"""

from __future__ import annotations

import functools
import os
import shlex
import subprocess
import sys
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Callable

__version__ = "1.0.4"  # the release whose interface this has
__all__ = [
    "Sandbox",
    "SandboxError",
    "SandboxedPopen",
    "check_output",
    "create_aider_sandbox",
    "is_available",
    "is_patched",
    "patch_subprocess",
    "run",
    "unpatch_subprocess",
]

if TYPE_CHECKING:
    _Popen = subprocess.Popen[Any]
    _Path = str | os.PathLike[str]
else:
    _Popen = subprocess.Popen


def _names(prefixes: str, suffixes: str = "") -> list[str]:
    return [a + b for a in prefixes.split() for b in suffixes.split() or [""]]


_ALWAYS_PASSED = _names("PATH HOME USER SHELL TERM LANG LC_ALL LC_CTYPE TMPDIR")
_PATCH_PASSES = [
    *_names("ANTHROPIC OPENAI OPENROUTER GOOGLE AZURE_OPENAI", "_API_KEY"),
    *_names("GIT_AUTHOR GIT_COMMITTER", "_NAME _EMAIL"),
    *_names("COLORTERM TEMP TMP"),
]
_AIDER_PASSES = [
    *_PATCH_PASSES,
    *_names("GEMINI AZURE DEEPSEEK GROQ COHERE MISTRAL", "_API_KEY"),
    *_names("AZURE OLLAMA OPENAI", "_API_BASE"),
    *_names("AZURE OPENAI", "_API_VERSION"),
    *_names("AIDER_MODEL AIDER_DARK_MODE AIDER_AUTO_COMMITS OPENAI_API_TYPE CLICOLOR FORCE_COLOR"),
    *_names("GIT_SSH_COMMAND GIT_ASKPASS NO_COLOR PYTHONPATH VIRTUAL_ENV EDITOR VISUAL"),
]
# Popen's keywords. bubbleproc accepts others, and passes over them.
_POPEN_TAKES = _Popen.__init__.__code__.co_varnames[2:]
_SYSTEM = _names("/bin /boot /etc /lib /lib64 /lib32 /opt /root /sbin /sys /usr /var")


class SandboxError(Exception):
    """The sandbox could not be made, so the command did not run."""


def _program() -> str:
    chosen = os.environ.get("REDOUBT_BINARY")
    here = os.path.dirname(os.path.abspath(__file__))
    folders = [os.path.dirname(sys.executable or ""), *os.get_exec_path()]
    if os.path.basename(here) in ("site-packages", "dist-packages"):
        folders.insert(0, os.path.join(here, "../../../bin"))
    elif here.endswith("/python-compat/src"):
        folders.insert(0, os.path.join(here, "../../bin"))
    found = [os.path.join(folder, "redoubt") for folder in folders if os.path.isabs(folder)]
    for path in [chosen] if chosen else found:
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return os.path.abspath(path)
    raise SandboxError(
        f"cannot find the redoubt program{f' at {chosen}' if chosen else ''}\n"
        "hint: in a clone of Redoubt run `pip install ./python`, or set REDOUBT_BINARY"
    )


def _check_writable(path: str) -> None:
    # The command refuses the same. This is so that a Sandbox does as it is made.
    target = os.path.realpath(path)
    own = os.access(target, os.W_OK) and os.stat(target).st_uid == os.geteuid() != 0
    for name in (os.path.abspath(path), target):
        system = name == "/" or "/" + name.split("/")[1] in _SYSTEM
        if system and not (own and name.startswith(("/var/", "/opt/"))):
            raise SandboxError(
                f"Security violation: Write access to '{name}' is forbidden (system path)"
            )


def _listed(values: Iterable[Any] | os.PathLike[str] | None) -> list[str]:
    if isinstance(values, (str, bytes, os.PathLike)):
        values = [values]  # and not its characters, of which "/" would grant everything
    return [os.fsdecode(value) for value in values or ()]


@dataclass
class Sandbox:
    """What commands may reach. Each call gets a new sandbox, in which nothing else is visible."""

    ro: list[_Path] = field(default_factory=list)
    rw: list[_Path] = field(default_factory=list)
    network: bool = False
    gpu: bool = False
    share_home: bool = False
    env: dict[str, str] = field(default_factory=dict)
    env_passthrough: list[str] = field(default_factory=list)
    allow_secrets: list[str] = field(default_factory=list)
    timeout: float | None = None
    cwd: _Path | None = None
    #: Files that make the host run code and may be written anyway, such as ".git/config".
    unprotect: list[_Path] = field(default_factory=list)

    def __post_init__(self) -> None:
        for path in _listed(self.rw):
            _check_writable(os.path.expanduser(path))

    def _flags(self) -> list[str]:
        lists = {
            "ro": _listed(self.ro),
            "rw": _listed(self.rw),
            "env-passthrough": _ALWAYS_PASSED + _listed(self.env_passthrough),
            "allow-secret": _listed(self.allow_secrets),
            "unprotect": _listed(self.unprotect),
            "cwd": _listed(self.cwd or None),
        }
        switches = {"network": self.network, "gpu": self.gpu, "share-home": self.share_home}
        flags = [f"--{name}={value}" for name, values in lists.items() for value in values]
        return flags + [f"--{name}" for name, on in switches.items() if on]

    def Popen(self, command: str, **options: Any) -> SandboxedPopen:
        """Starts a command. The options are subprocess.Popen's."""
        return SandboxedPopen(command, sandbox=self, **options)

    def run(
        self,
        command: str,
        *,
        capture_output: bool = False,
        text: bool = True,
        check: bool = False,
        timeout: float | None = None,
        input: str | bytes | None = None,
        **options: Any,
    ) -> subprocess.CompletedProcess[Any]:
        """Runs a command to its end. Other options are subprocess.Popen's."""
        if capture_output:
            if options.get("stdout") is not None or options.get("stderr") is not None:
                raise ValueError("stdout and stderr cannot be used with capture_output")
            options.update(stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        if input is not None:
            options["stdin"] = subprocess.PIPE
        options.setdefault("universal_newlines", text)
        with self.Popen(command, **options) as process:
            if process.stdin and isinstance(input, bytes) and hasattr(process.stdin, "encoding"):
                process.stdin.reconfigure(errors="surrogateescape")  # type: ignore[attr-defined]
                input = input.decode(process.stdin.encoding, "surrogateescape")
            try:
                output = process.communicate(input, self.timeout if timeout is None else timeout)
            except BaseException:
                process.kill()
                process.wait()
                raise
        result = subprocess.CompletedProcess(command, process.returncode, *output)
        if check:
            result.check_returncode()
        return result

    def check_output(self, command: str, *, text: bool = True, **options: Any) -> Any:
        """Returns a command's stdout, or raises CalledProcessError."""
        options.setdefault("stderr", subprocess.PIPE)
        return self.run(command, stdout=subprocess.PIPE, text=text, check=True, **options).stdout


class SandboxedPopen(_Popen):
    """A live subprocess.Popen whose command is confined. Signals reach the command.

    Without `sandbox`, it has the one that patch_subprocess set, or else one that grants nothing.
    """

    def __init__(self, args: Any, *, sandbox: Sandbox | None = None, **options: Any) -> None:
        self._child_created = False  # for Popen.__del__, should this raise
        sandbox = sandbox or _patch.sandbox or Sandbox()
        sandbox = replace(sandbox, cwd=options.pop("cwd", None) or sandbox.cwd)
        if options.pop("pass_fds", None):
            raise SandboxError("a sandbox is given only stdin, stdout and stderr, not pass_fds")
        options = {name: value for name, value in options.items() if name in _POPEN_TAKES}
        words, program = _listed(args), options.pop("executable", None)
        if options.pop("shell", True):
            words = ["/bin/sh", "-c", "--", words[0] if len(words) == 1 else shlex.join(words)]
        words[:1] = _listed(program) or words[:1]
        added = {**(sandbox.env or {}), **_additions(options.pop("env", None) or {})}
        env = {k: v for k, v in os.environ.items() if not k.startswith("BUBBLEPROC_SET_")}
        for i, (name, value) in enumerate(added.items()):
            env[f"BUBBLEPROC_SET_{i}"] = f"{name}={value}"

        hearing, telling = _status_pipe()
        with open(hearing, "rb") as status:
            try:
                flags = [*sandbox._flags(), "--argv", f"--status-fd={telling}"]
                options.update(executable=_program(), env=env, pass_fds=[telling], close_fds=True)
                _Popen.__init__(self, ["bubbleproc", *flags, "--", *words], **options)
            finally:
                os.close(telling)
            try:
                if refusal := status.read():
                    raise SandboxError(refusal.decode(errors="replace"))
            except BaseException:
                with self:
                    self.kill()
                raise
        self.args = args


def _status_pipe() -> tuple[int, int]:
    # In a process without stdio, the end that is passed on would be taken for one of them.
    import fcntl

    hearing, telling = os.pipe()
    try:
        return hearing, fcntl.fcntl(telling, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(telling)


def _additions(env: Mapping[Any, Any]) -> dict[str, str]:
    """Returns what a caller added to its own environment: a whole copy would pass every secret."""
    given = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
    return {name: value for name, value in given.items() if os.environ.get(name) != value}


def _split(options: dict[str, Any]) -> Sandbox:
    """Takes the sandbox's keywords out of options."""
    given = {each.name: options.pop(each.name, None) for each in fields(Sandbox)}
    return Sandbox(**{name: value for name, value in given.items() if value is not None})


def run(command: str, **options: Any) -> subprocess.CompletedProcess[Any]:
    """Runs one command. The options are those of Sandbox and of Sandbox.run."""
    return _split(options).run(command, **options)


def check_output(command: str, **options: Any) -> Any:
    """Returns one command's stdout. The options are those of Sandbox and of its check_output."""
    return _split(options).check_output(command, **options)


def create_aider_sandbox(
    project_dir: _Path,
    *,
    network: bool = True,
    allow_gpg: bool = False,
    allow_ssh: bool = False,
    **options: Any,
) -> Sandbox:
    """Returns a sandbox that can write the project, read your home, and use your models' keys."""
    sandbox = _split({"share_home": True, **options})
    secrets = [name for name, on in ((".gnupg", allow_gpg), (".ssh", allow_ssh)) if on]
    return replace(
        sandbox,
        rw=[project_dir, *_listed(sandbox.rw)],
        network=network,
        allow_secrets=secrets + _listed(sandbox.allow_secrets),
        env_passthrough=_AIDER_PASSES + _listed(sandbox.env_passthrough),
    )


def is_available() -> bool:
    """Reports whether this machine can run a command in a sandbox."""
    try:
        return Sandbox().run("true", stdin=subprocess.DEVNULL).returncode == 0
    except (SandboxError, OSError):
        return False


class _Patch:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.sandbox: Sandbox | None = None
        self.everything = False
        self.originals: dict[str, Any] = {}


_patch = _Patch()


class _PatchedPopen(SandboxedPopen):
    """subprocess.Popen while it is patched. All else in that module starts processes by it."""

    def __init__(self, args: Any, *positional: Any, **options: Any) -> None:
        options.update(zip(_POPEN_TAKES, positional))
        sandbox, shell = _patch.sandbox, options.setdefault("shell", False)
        exempt = (options.get("env") or {}).get("BUBBLEPROC_DISABLE")
        if sandbox and (shell or _patch.everything) and not exempt:
            super().__init__(args, sandbox=sandbox, **options)
        else:
            _Popen.__init__(self, args, **options)


def _stand_in(function: Callable[..., Any]) -> Callable[..., Any]:
    # It adds nothing, but programs tell by these whether the module is patched.
    return functools.wraps(function)(lambda *args, **options: function(*args, **options))


def patch_subprocess(
    *,
    share_home: bool = True,
    env_passthrough: list[str] | None = None,
    everything: bool = False,
    **options: Any,
) -> None:
    """Confines subprocess calls that have shell=True, or with `everything` all of them.

    Other options are those of Sandbox. While it is patched, a second call does nothing.
    """
    passed = env_passthrough or _PATCH_PASSES
    sandbox = _split({"share_home": share_home, "env_passthrough": passed, **options})
    _program()
    with _patch.lock:
        if _patch.sandbox:
            return
        _patch.sandbox, _patch.everything = sandbox, everything
        for name in _names("Popen run call check_call check_output getoutput getstatusoutput"):
            original = _patch.originals[name] = getattr(subprocess, name)
            setattr(subprocess, name, _PatchedPopen if name == "Popen" else _stand_in(original))


def unpatch_subprocess() -> None:
    """Puts subprocess back as it was."""
    with _patch.lock:
        while _patch.originals:
            setattr(subprocess, *_patch.originals.popitem())
        _patch.sandbox = None


def is_patched() -> bool:
    """Reports whether patch_subprocess is in force."""
    return _patch.sandbox is not None


if __name__ == "__main__":
    try:
        os.execv(_program(), ["bubbleproc", "--script", *sys.argv[1:]])
    except (SandboxError, OSError) as error:
        sys.exit(f"Sandbox error: {error}")
