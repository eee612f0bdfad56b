"""Puts one script into the wheel under the name of each command.

A wheel cannot hold links, and an entry point would add Python's start to every call.
"""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COMMANDS = ("srt", "bubbleproc", "repl-box", "repl-box-client", "pb")


class Commands(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        for name in COMMANDS:
            copy = Path(shutil.copyfile(Path(self.root, "command"), Path(self._scratch.name, name)))
            copy.chmod(0o755)
            build_data["shared_scripts"][str(copy)] = name

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
