"""Finds a C compiler, the system's or else Zig's, and links a package's shared library with it."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

from ...codegen.target import LINUX, MACOS, WINDOWS, Platform, host_platform
from .systems import SYSTEMS, is_host


class BuildError(RuntimeError):
    """A build that cannot go on for a reason outside the model, such as a missing C compiler."""


def find_compiler(architecture: str, platform: Platform | None = None) -> list[str]:
    """The command of a C compiler for "x86_64" or "aarch64", by default on this machine's operating system."""
    platform = platform or host_platform()
    native = is_host(architecture, platform)
    if named := shlex.split(os.environ.get("CC", "") if native and platform != WINDOWS else ""):
        if not shutil.which(named[0]):
            raise BuildError(f"CC names {named[0]}, which is not a program here")
        return named
    has_zig = find_spec("ziglang")
    usual = "cc" if native else f"{architecture}-linux-gnu-gcc"
    # On a Mac without Xcode's tools, cc is a program that only offers to install them.
    takes_usual = platform == LINUX or (platform == MACOS and native and not has_zig)
    if takes_usual and shutil.which(usual):
        return [usual]
    if has_zig:
        return [sys.executable, "-m", "ziglang", "cc", "-target", f"{architecture}-{SYSTEMS[platform].zig_name}"]
    advice = f"install {usual}, or pip install ziglang" if takes_usual else "pip install ziglang"
    raise BuildError(f"linking for {SYSTEMS[platform].name}-{architecture} needs a C compiler: {advice}")


def link(
    compiler: Sequence[str],
    platform: Platform,
    prefix: str,
    objects: Iterable[bytes],
    exports: Iterable[str],
) -> dict[str, bytes]:
    """A shared library that shows only `exports`, and on Windows its import library, by their file names."""
    system = SYSTEMS[platform]
    outputs = [name.format(prefix) for name in (system.library, *system.companions)]
    with tempfile.TemporaryDirectory(prefix="forno-link-") as folder:
        inputs = {f"{number}.o": code for number, code in enumerate(objects)}
        for file, content in (inputs | {"exports.def": system.export_list(list(exports)).encode()}).items():
            Path(folder, file).write_bytes(content)
        options = ["-Os", "-shared", "-o", outputs[0], *(each.format(*outputs) for each in system.link_options)]
        command = [*compiler, *options, *inputs, *(f"-l{name}" for name in system.libraries)]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise BuildError(f"{shlex.join(compiler)} failed:\n{result.stderr.strip()[-2000:]}")
        return {name: Path(folder, name).read_bytes() for name in outputs}
