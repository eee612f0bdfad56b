"""Builds the Go programs into the wheel, where they are the commands themselves.

A source distribution carries the Go module, under go/, so that a wheel can be built from it.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

MODULE = "github.com/redoubt-sandbox/redoubt"
# With the Go client at the module's root, all that the programs import or embed.
SOURCES = ("go.mod", "go.sum", "LICENSE", "app", "cmd", "internal", "python/app.go")
EMBEDDED = "python/src/redoubt/app.py"
PROGRAMS = ("redoubt", "redoubtd")

# The programs are static, so they suit every C library and every Python.
PLATFORMS = {
    ("linux", "amd64"): "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    ("linux", "arm64"): "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
}


def refuse(message: str, hint: str) -> SystemExit:
    """Ends the build with no traceback, which would only bury the cause."""
    return SystemExit(f"error: {message}\nhint: {hint}")


class GoProgram(BuildHookInterface[Any]):
    _scratch: tempfile.TemporaryDirectory[str] | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        module = self._module()
        self._scratch = tempfile.TemporaryDirectory()
        built = Path(self._scratch.name)
        if self.target_name == "sdist":
            client = [p.name for p in module.glob("*.go") if not p.name.endswith("_test.go")]
            included = {str(module / name): f"go/{name}" for name in (*SOURCES, *client)}
            # A copy, since hatchling would take the file itself out of the package.
            included[str(shutil.copy(module / EMBEDDED, built))] = f"go/{EMBEDDED}"
            build_data["force_include"].update(included)
            return
        build_data["tag"] = f"py3-none-{self._compile(module, built)}"
        build_data["pure_python"] = False
        build_data["shared_scripts"].update({str(built / name): name for name in PROGRAMS})
        build_data["extra_metadata"][str(module / "LICENSE")] = "LICENSE"
        if notices := os.environ.get("REDOUBT_NOTICES"):  # a release's, from packaging/dist
            build_data["extra_metadata"][notices] = "NOTICES"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._scratch:
            self._scratch.cleanup()

    def _module(self) -> Path:
        for folder in (Path(self.root, "go"), Path(self.root).parent):
            if (folder / "cmd/redoubt").is_dir():
                return folder
        raise refuse(
            f"Redoubt's Go source is not beside {self.root}",
            "build in a whole clone; pip before 21.3 copies this folder away, so upgrade it",
        )

    def _compile(self, module: Path, built: Path) -> str:
        """Writes the programs into a folder, and returns the platform that they are for."""
        go = shutil.which("go")
        if go is None:
            raise refuse(
                "building Redoubt from source needs Go 1.26 or later, and there is no go on PATH",
                "install Go, or install a wheel that `make wheel` built elsewhere",
            )
        env = {**os.environ, "CGO_ENABLED": "0", "GOWORK": "off"}
        target = subprocess.check_output([go, "env", "GOOS", "GOARCH"], env=env, text=True).split()
        platform = PLATFORMS.get((target[0], target[1]))
        if platform is None:
            raise refuse(
                f"Redoubt cannot run sandboxes on {'/'.join(target)}", "use Linux on amd64 or arm64"
            )
        stamp = env.get("REDOUBT_VERSION", self.metadata.version)  # a release adds its commit
        flags = f"-s -w -X {MODULE}/internal/cli.buildVersion={stamp}"
        build = [go, "build", "-trimpath", "-buildvcs=false", "-ldflags", flags, "-o", f"{built}/"]
        packages = [f"./cmd/{name}" for name in PROGRAMS]
        if subprocess.run([*build, *packages], cwd=module, env=env).returncode:
            raise refuse(
                "go build failed, as it says above",
                "it needs Go 1.26 or later, and a way to fetch the modules in go.mod",
            )
        return platform
