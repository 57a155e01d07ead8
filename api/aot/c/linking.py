"""Compiles a package's C and links it with the kernels, by the system's C compiler or else by Zig's."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

OLDEST_GLIBC = "2.28"  # Zig links for any version, and this is the oldest that NumPy's wheels run on
FLAGS = (
    *("-std=gnu11", "-Os", "-fPIC", "-fno-asynchronous-unwind-tables", "-shared", "-s", "-pthread"),
    "-Wl,-z,now",  # no symbol is looked up during a call
    "-Wl,-z,nodelete",  # the pool's workers never end, so their code must stay
    *("-Wl,-z,defs", "-Wl,-z,noexecstack", "-Wl,--as-needed"),
)


class BuildError(RuntimeError):
    """A build that cannot go on for a reason outside the model, such as a missing C compiler."""


def find_compiler(machine: str) -> list[str]:
    """The command of a C compiler for "x86_64" or "aarch64"."""
    if sys.platform != "linux":
        raise BuildError(f"packages are built on Linux only, and this is {sys.platform}")
    native = machine == platform.machine()
    named = shlex.split(os.environ.get("CC", "") if native else "")
    if named and not shutil.which(named[0]):
        raise BuildError(f"CC names {named[0]}, which is not a program here")
    usual = "cc" if native else f"{machine}-linux-gnu-gcc"
    if named or shutil.which(usual):
        return named or [usual]
    if find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "cc", "-target", f"{machine}-linux-gnu.{OLDEST_GLIBC}"]
    raise BuildError(f"linking for {machine} needs a C compiler: install {usual}, or pip install ziglang")


def link(compiler: Sequence[str], name: str, source: str, objects: Iterable[bytes], exports: Iterable[str]) -> bytes:
    """The shared library `name`, which shows only `exports`."""
    with tempfile.TemporaryDirectory(prefix="forno-link-") as folder:
        inputs = {"library.c": source.encode()} | {f"{number}.o": code for number, code in enumerate(objects)}
        script = f"{{ global: {'; '.join(exports)}; local: *; }};\n"
        for file, content in (inputs | {"exports.map": script.encode()}).items():
            Path(folder, file).write_bytes(content)
        options = [*FLAGS, f"-Wl,-soname,{name}", "-Wl,--version-script=exports.map", "-o", name]
        result = subprocess.run([*compiler, *options, *inputs, "-lm"], cwd=folder, capture_output=True, text=True)
        if result.returncode:
            raise BuildError(f"{shlex.join(compiler)} failed:\n{result.stderr.strip()[-2000:]}")
        return Path(folder, name).read_bytes()
